package admin

import (
	"context"
	"encoding/json"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/volclaim/volclaim"
	"github.com/volclaim/volclaim/fsm"
	"github.com/volclaim/volclaim/internal/admin/api"
	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/internal/sim/storagesim"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var quiet = slog.New(slog.DiscardHandler)

func asAdmin(*http.Request) (string, error) { return "on-call", nil }

// fixture is a guest on a log in memory, with the plugin "disks" on the nodes n1 to n3.
type fixture struct {
	t       testing.TB
	guest   *volclaim.Guest
	storage *storagesim.Storage
	handler http.Handler

	// cutOff has the host's raft fail, as on a server that reaches no quorum.
	cutOff atomic.Bool
}

// newIdleFixture returns a fixture whose watcher does not run.
func newIdleFixture(t testing.TB) *fixture {
	f := &fixture{t: t, storage: storagesim.New(storagesim.Config{})}
	machine := fsm.New()
	var mu sync.Mutex
	var index uint64
	barrier := func(context.Context) error {
		if f.cutOff.Load() {
			return volclaim.ErrNotLeader
		}
		return nil
	}
	var err error
	f.guest, err = volclaim.NewGuest(volclaim.GuestConfig{
		Config: volclaim.Config{ControllerDriver: f.storage, NodeDriver: f.storage, Logger: quiet},
		FSM:    machine, Barrier: barrier,
		Propose: func(ctx context.Context, entry []byte) ([]state.Outcome, error) {
			if err := barrier(ctx); err != nil {
				return nil, err
			}
			mu.Lock()
			defer mu.Unlock()
			index++
			return machine.ApplyAt(index, entry)
		},
	})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, f.guest.Close()) })
	f.serve(asAdmin)

	plugin := structs.Plugin{ID: "disks", Attach: true, Stage: true, Features: structs.PluginFeatures{Create: true, Snapshot: true}}
	f.storage.SetPlugin(plugin)
	f.apply(structs.RaiseFormat{Level: structs.FormatLevel})
	f.apply(structs.UpsertPlugin(plugin), structs.UpsertController{Plugin: "disks", ID: "c1", Healthy: true})
	f.addNodes("n1", "n2", "n3")
	return f
}

func newFixture(t *testing.T) *fixture {
	f := newIdleFixture(t)
	var watcher sync.WaitGroup
	watcher.Go(func() { _ = f.guest.Lead(t.Context()) })
	t.Cleanup(watcher.Wait)
	// A watcher doubts the calls for any claim that it finds on taking over, and waits them out.
	f.wait(func(s *state.Snapshot) bool { return tables.Of(s).Epoch != 0 })
	return f
}

func (f *fixture) serve(authorize func(*http.Request) (string, error)) {
	f.serveWith(Config{Authorize: authorize})
}

func (f *fixture) apply(commands ...structs.Command) uint64 {
	f.t.Helper()
	result, err := f.guest.Apply(f.t.Context(), commands...)
	require.NoError(f.t, err)
	return result.Index
}

func (f *fixture) wait(done func(*state.Snapshot) bool) {
	f.t.Helper()
	ctx, cancel := context.WithTimeout(f.t.Context(), time.Minute)
	defer cancel()
	if _, err := f.guest.Wait(ctx, done); err != nil {
		require.NoError(f.t, err, f.get("v1/claims").Body.String())
	}
}

func (f *fixture) waitMounted(allocation string) {
	f.t.Helper()
	f.wait(func(s *state.Snapshot) bool { _, err := s.Mounts(allocation); return err == nil })
}

func (f *fixture) addNodes(ids ...string) {
	for _, id := range ids {
		f.storage.NodeReady(id, "i-"+id)
		f.apply(structs.UpsertNode{ID: id}, structs.UpsertNodePlugin{Plugin: "disks", Node: id, ExternalNodeID: "i-" + id, Healthy: true})
	}
}

// register adds a volume whose flags, context and secret reference all have the word "hush".
func (f *fixture) register(id string) {
	f.storage.SetVolume(structs.VolumeKey{ID: id}.Canonical(), storagesim.Disk{Plugin: "disks", ExternalID: "vol-" + id})
	f.apply(structs.Register{
		ID: id, Plugin: "disks", ExternalID: "vol-" + id,
		MountFlags: structs.MountFlags{"password=hush"}, Context: map[string]string{"key": "hush"}, SecretRef: "hush",
	})
}

func place(allocation, node, volume string) structs.Plan {
	return structs.Plan{Place: []structs.Placement{{
		Allocation: structs.Allocation{ID: allocation, Job: "job-" + volume, Node: node}, Volumes: []structs.VolumeRequest{{ID: volume}},
	}}}
}

// mount registers each volume, and mounts it on a node for the allocation "VOLUME-1".
func (f *fixture) mount(node string, volumes ...string) {
	for _, id := range volumes {
		f.register(id)
		f.apply(place(id+"-1", node, id))
		f.waitMounted(id + "-1")
	}
}

// strand mounts volumes on a node that then dies. For each, "VOLUME-2" waits on n2.
func (f *fixture) strand(node string, volumes ...string) {
	f.mount(node, volumes...)
	f.storage.NodeFenced(node) // It is off, which only an operator can tell volclaim.
	f.apply(structs.UpsertNode{ID: node, Down: true})
	for _, id := range volumes {
		f.apply(structs.DeleteAllocation{ID: id + "-1"}, place(id+"-2", "n2", id))
	}
}

func (f *fixture) do(r *http.Request) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	f.handler.ServeHTTP(w, r)
	return w
}

// get requests an address that is relative to the front page, as a link is.
func (f *fixture) get(link string) *httptest.ResponseRecorder {
	return f.do(httptest.NewRequest(http.MethodGet, "/"+strings.TrimPrefix(link, "./"), nil))
}

func (f *fixture) post(path, body string) *httptest.ResponseRecorder {
	return f.do(httptest.NewRequest(http.MethodPost, "/"+path, strings.NewReader(body)))
}

func request(t testing.TB, why string, asOf uint64, command structs.Command) string {
	body, err := json.Marshal(api.Request{Commands: []structs.CommandJSON{{Command: command}}, Why: why, AsOf: asOf})
	require.NoError(t, err)
	return string(body)
}

func decode[T any](t testing.TB, w *httptest.ResponseRecorder, status int) (value T) {
	t.Helper()
	require.Equal(t, status, w.Code, w.Body.String())
	require.Equal(t, "application/json", w.Header().Get("Content-Type"))
	require.NoError(t, json.Unmarshal(w.Body.Bytes(), &value))
	return value
}

func read[T any](f *fixture, link string) T {
	f.t.Helper()
	return decode[T](f.t, f.get(link), http.StatusOK)
}

func refused(t testing.TB, w *httptest.ResponseRecorder, status int, reason structs.Reason) api.Error {
	t.Helper()
	failure := decode[api.Error](t, w, status)
	require.Equal(t, reason, failure.Reason, failure.Message)
	return failure
}
