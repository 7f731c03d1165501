package admin

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/internal/admin/api"
	"github.com/volclaim/volclaim/structs"
)

const token = "0123456789abcdef"

func (f *fixture) serveWith(cfg Config) {
	cfg.Guest, cfg.Logger = f.guest, cmp.Or(cfg.Logger, quiet)
	var err error
	f.handler, err = NewHandler(cfg)
	require.NoError(f.t, err)
}

func TestWhoMayReadAndWhoMayChange(t *testing.T) {
	f := newIdleFixture(t)
	f.register("db")
	before := f.index()
	pause, form := request(t, "", 0, structs.Pause{ID: "db"}), decideURL(`{"type":"Pause","command":{"id":"db"}}`, before)
	answering := func(name string, err error) Config {
		return Config{Authorize: func(*http.Request) (string, error) { return name, err }}
	}
	for name, test := range map[string]struct {
		cfg    Config
		reads  bool
		reason structs.Reason
	}{
		"no authorizer":  {Config{}, true, api.ReasonReadOnly},
		"a reader":       {answering("guest", fmt.Errorf("not on call: %w", ErrReadOnly)), true, api.ReasonReadOnly},
		"a refusal":      {answering("guest", errors.New("unknown")), false, api.ReasonForbidden},
		"no name":        {answering("", nil), false, api.ReasonForbidden},
		"a blank name":   {answering(" ", nil), true, structs.ReasonInvalid},
		"volclaim's own": {answering("Policy", nil), true, structs.ReasonInvalid},
		"no token":       {Config{Token: token}, false, api.ReasonUnauthorized},
	} {
		f.serveWith(test.cfg)
		status := (&api.Error{Reason: test.reason}).Status()
		for _, w := range []*httptest.ResponseRecorder{
			f.post("v1/commands", pause), f.post("v1/preview", pause), f.post("v1/restore?why=x", ""), f.get("v1/backup"),
			f.post("v1/members/remove?id=s1&why=x", ""), f.post("v1/members/transfer", ""),
		} {
			refused(t, w, status, test.reason)
		}
		assert.Equal(t, status, f.get(form).Code, name)
		assert.Equal(t, status, f.post(form, "").Code, name)
		assert.Equal(t, status, f.post("remove-server?id=s1", "").Code, name)
		for _, link := range []string{"v1/volumes", "volumes", "search?q=d"} {
			assert.Equal(t, test.reads, strings.Contains(f.get(link).Body.String(), "db"), "%s: %s", name, link)
		}
		if !test.reads {
			refused(t, f.get("metrics"), status, test.reason)
			refused(t, f.get("v1/events"), status, test.reason)
		}
		assert.Equal(t, http.StatusOK, f.get("readyz").Code, name)
	}
	f.serve(asAdmin)
	require.Equal(t, before, f.index())
}

func TestAServerThatIsCutOffIsHealthyAndNotReady(t *testing.T) {
	f := newIdleFixture(t)
	f.cutOff.Store(true)
	require.Equal(t, http.StatusOK, f.get("healthz").Code)
	require.Equal(t, http.StatusServiceUnavailable, f.get("readyz").Code)
	require.NoError(t, f.guest.Close())
	require.Equal(t, http.StatusServiceUnavailable, f.get("healthz").Code)
}

func TestAForeignHostIsRefusedOnLoopback(t *testing.T) {
	f := newIdleFixture(t)
	f.serveWith(Config{Hosts: []string{"proxy.test"}})
	server := httptest.NewServer(f.handler)
	defer server.Close()
	for host, want := range map[string]int{
		"localhost:1": http.StatusOK, "[::1]:1": http.StatusOK, "Proxy.test:1": http.StatusOK,
		"other.test:1": http.StatusForbidden, "127.0.0.1.other.test": http.StatusForbidden,
	} {
		r, err := http.NewRequestWithContext(t.Context(), http.MethodGet, server.URL+"/v1/status", nil)
		require.NoError(t, err)
		r.Host = host
		answer, err := server.Client().Do(r)
		require.NoError(t, err)
		require.NoError(t, answer.Body.Close())
		assert.Equal(t, want, answer.StatusCode, host)
	}
}

func TestSigningIn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newIdleFixture(t)
		f.serveWith(Config{Token: token})
		statusWith := func(cookie http.Cookie) int {
			r := httptest.NewRequest(http.MethodGet, "/nodes", nil)
			r.AddCookie(&cookie)
			return f.do(r).Code
		}
		require.Contains(t, f.get("node?id=n1").Body.String(), `name="next" value="node?id=n1"`)
		for _, fields := range []url.Values{{"name": {"ann"}, "token": {"wrong"}}, {"name": {" "}, "token": {token}}, {"name": {"policy"}, "token": {token}}} {
			w := f.submit("sign-in", fields)
			require.Equal(t, http.StatusUnauthorized, w.Code)
			require.Empty(t, w.Result().Cookies())
		}

		w := f.submit("sign-in", url.Values{"name": {"ann"}, "token": {token + "\n"}, "next": {"node?id=n1"}})
		next, key, _ := strings.Cut(w.Header().Get("Location"), "#key=")
		require.Equal(t, "./node?id=n1", next)
		cookie := *w.Result().Cookies()[0]
		require.NotContains(t, cookie.Value, token)
		require.Equal(t, http.StatusOK, statusWith(cookie))
		require.Equal(t, http.StatusUnauthorized, statusWith(http.Cookie{Name: cookie.Name, Value: "9" + cookie.Value}))

		// Other ports of the host get the cookie too, so by itself it changes nothing.
		send := func(method, address, key string) *httptest.ResponseRecorder {
			r := httptest.NewRequest(method, "/"+address, strings.NewReader(url.Values{"key": {key}}.Encode()))
			r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
			r.AddCookie(&cookie)
			return f.do(r)
		}
		drain := decideURL(`{"type":"DrainNode","command":{"id":"n1","draining":true}}`, 1)
		require.NotContains(t, send(http.MethodGet, drain, "").Body.String(), key)
		require.Equal(t, http.StatusUnauthorized, send(http.MethodGet, "v1/backup", "").Code)
		for _, address := range []string{drain, "backup", "remove-server?id=s1", "v1/commands", "v1/restore"} {
			require.Equal(t, http.StatusUnauthorized, send(http.MethodPost, address, "").Code, address)
		}
		for _, proof := range []string{key, token} {
			require.Equal(t, http.StatusSeeOther, send(http.MethodPost, drain, proof).Code)
			require.Equal(t, "application/octet-stream", send(http.MethodPost, "backup", proof).Header().Get("Content-Type"))
		}

		time.Sleep(sessionLength)
		require.Equal(t, http.StatusUnauthorized, statusWith(cookie))

		lapsed := f.submit(decideURL(`{"type":"StartMaintenance","command":{}}`, 1), url.Values{"why": {"a new switch"}})
		require.Contains(t, lapsed.Body.String(), `name="why" value="a new switch"`)
	})
}

func TestARequestWritesOneShortLineOfLog(t *testing.T) {
	f := newIdleFixture(t)
	var log strings.Builder
	f.serveWith(Config{Authorize: asAdmin, Logger: slog.New(slog.NewTextHandler(&log, nil))})
	many := api.Request{Why: strings.Repeat("x", structs.MaxTextBytes)}
	many.Commands = slices.Repeat([]structs.CommandJSON{{Command: structs.Pause{ID: strings.Repeat("y", 400)}}}, 5000)
	body, err := json.Marshal(many)
	require.NoError(t, err)
	require.NotEqual(t, http.StatusOK, f.post("v1/commands", string(body)).Code)
	require.Contains(t, log.String(), "count=5000")
	require.Less(t, log.Len(), 16<<10)
}

// pipes is a listener whose connections are in memory, so that its deadlines follow a fake clock.
type pipes chan net.Conn

func (p pipes) Addr() net.Addr { return &net.UnixAddr{} }
func (p pipes) Close() error   { close(p); return nil }
func (p pipes) Accept() (net.Conn, error) {
	if conn, open := <-p; open {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func TestBodiesThatStallAreBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, listener := newIdleFixture(t), make(pipes)
		server := &http.Server{Handler: f.handler}
		go func() { _ = server.Serve(listener) }()
		var sent, answered atomic.Int64
		for range 100 {
			client, conn := net.Pipe()
			listener <- conn
			go func() {
				fmt.Fprint(client, "POST /v1/commands HTTP/1.1\r\nHost: localhost\r\nContent-Length: 4000000\r\n\r\n")
				if _, err := client.Write(make([]byte, 100_000)); err == nil {
					sent.Add(1)
				}
			}()
			go func() {
				_, _ = io.Copy(io.Discard, client)
				answered.Add(1)
			}()
		}
		synctest.Wait()
		require.EqualValues(t, maxBodies, sent.Load())
		time.Sleep(3*bodyTimeout + time.Second)
		require.EqualValues(t, 100, answered.Load())
		require.NoError(t, server.Close())
	})
}
