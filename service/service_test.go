package service_test

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/volclaim/volclaim"
	"github.com/volclaim/volclaim/admin"
	"github.com/volclaim/volclaim/agent"
	"github.com/volclaim/volclaim/service"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func bounded(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	t.Cleanup(cancel)
	return ctx
}

func listen(t *testing.T) net.Listener {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	return listener
}

func config(t *testing.T) service.Config {
	return service.Config{Agents: listen(t), Server: volclaim.ServerConfig{
		Config: volclaim.Config{Logger: slog.New(slog.DiscardHandler)}, Dir: t.TempDir(), InsecureAllowPlaintext: true,
	}}
}

// run returns the server of a service, and a function that ends the service and gives the error of Run.
func run(t *testing.T, cfg service.Config) (*volclaim.Server, func() error) {
	ctx, cancel := context.WithCancel(t.Context())
	started, done := make(chan *volclaim.Server, 1), make(chan error, 1)
	cfg.Started = func(s *volclaim.Server) { started <- s }
	go func() { done <- service.Run(ctx, cfg) }()
	stop := sync.OnceValue(func() error {
		cancel()
		return <-done
	})
	select {
	case server := <-started:
		t.Cleanup(func() { require.NoError(t, stop()) })
		return server, stop
	case err := <-done:
		require.FailNow(t, "the service did not start", "%v", err)
		return nil, nil
	}
}

func TestItServesAgentsAndOperators(t *testing.T) {
	cfg := config(t)
	cfg.HTTP, cfg.Admin = listen(t), admin.Config{Token: "sixteen-bytes-or-more"}
	server, _ := run(t, cfg)

	a, err := agent.Start(agent.Config{
		Node: "n1", Servers: []string{cfg.Agents.Addr().String()}, InsecureAllowPlaintext: true,
		Dir: t.TempDir(), PluginDir: t.TempDir(), Logger: cfg.Server.Logger,
	})
	require.NoError(t, err)
	defer func() { require.NoError(t, a.Close()) }()
	_, err = server.Wait(bounded(t), func(snap *state.Snapshot) bool {
		node, _ := snap.Node("n1")
		return node.Status == structs.NodeReady
	})
	require.NoError(t, err)

	for token, want := range map[string]int{cfg.Admin.Token: http.StatusOK, "another": http.StatusUnauthorized} {
		request, err := http.NewRequestWithContext(bounded(t), http.MethodGet, "http://"+cfg.HTTP.Addr().String()+"/metrics", nil)
		require.NoError(t, err)
		request.Header.Set("Authorization", "Bearer "+token)
		request.Close = true
		response, err := new(http.Transport).RoundTrip(request)
		require.NoError(t, err)
		require.NoError(t, response.Body.Close())
		require.Equal(t, want, response.StatusCode)
	}
}

// The election timeout is longer than the test's patience, so only a handover brings another leader.
func TestTheLeadersWorkMovesOnAtShutdown(t *testing.T) {
	work := make(chan string, 10)
	member := func(id string, join ...string) service.Config {
		cfg := config(t)
		s := &cfg.Server
		s.ID, s.Listener, s.Join, s.Bootstrap, s.ElectionTimeout = id, listen(t), join, len(join) == 0, time.Minute
		cfg.Lead = func(ctx context.Context, server *volclaim.Server) error {
			work <- server.Self().ID + " begins"
			<-ctx.Done()
			work <- server.Self().ID + " ends"
			return ctx.Err()
		}
		return cfg
	}
	first, stop := run(t, member("s1"))
	second, _ := run(t, member("s2", first.Self().Address))
	third, _ := run(t, member("s3", first.Self().Address))
	require.NoError(t, errors.Join(second.WaitReady(bounded(t)), third.WaitReady(bounded(t))))
	require.Equal(t, "s1 begins", <-work)

	require.NoError(t, stop())
	require.NoError(t, second.WaitReady(bounded(t)))
	next := []string{<-work, <-work}
	slices.Sort(next)
	require.Regexp(t, "^s1 ends, s[23] begins$", strings.Join(next, ", "))
}

func TestWorkThatFailsIsTriedAgain(t *testing.T) {
	cfg, calls := config(t), make(chan int, 10)
	count := 0
	cfg.Lead = func(context.Context, *volclaim.Server) error {
		count++
		calls <- count
		if count == 1 {
			return errors.New("the plan was overtaken")
		}
		return nil
	}
	_, stop := run(t, cfg)
	require.Equal(t, []int{1, 2}, []int{<-calls, <-calls})
	require.NoError(t, stop())
	require.Empty(t, calls, "work that is done is not repeated")
}

func TestAPartThatFailsStopsTheRest(t *testing.T) {
	cfg := config(t)
	cfg.Started = func(*volclaim.Server) { require.NoError(t, cfg.Agents.Close()) }
	require.ErrorIs(t, service.Run(bounded(t), cfg), net.ErrClosed)

	reopened, err := volclaim.Open(cfg.Server)
	require.NoError(t, err, "the directory is free")
	require.NoError(t, reopened.Close())
}

func TestABadConfigurationFreesThePorts(t *testing.T) {
	for want, spoil := range map[string]func(*service.Config){
		"Admin.Token":            func(cfg *service.Config) { cfg.HTTP = listen(t) },
		"16 bytes":               func(cfg *service.Config) { cfg.HTTP, cfg.Admin.Token = listen(t), "short" },
		"InsecureAllowPlaintext": func(cfg *service.Config) { cfg.Server.InsecureAllowPlaintext = false },
		"Dir is empty":           func(cfg *service.Config) { cfg.Server.Dir = "" },
	} {
		cfg := config(t)
		spoil(&cfg)
		require.ErrorContains(t, service.Run(bounded(t), cfg), want)
		require.ErrorIs(t, cfg.Agents.Close(), net.ErrClosed, want)
	}
	require.ErrorContains(t, service.Run(t.Context(), service.Config{}), "Agents")
}
