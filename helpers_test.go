package volclaim_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/volclaim/volclaim"
	"github.com/volclaim/volclaim/fsm"
	"github.com/volclaim/volclaim/internal/server/raftnode"
	"github.com/volclaim/volclaim/internal/sim/storagesim"
	"github.com/volclaim/volclaim/internal/test/testlog"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// patience bounds a wait that is expected to end.
const patience = 30 * time.Second

func bounded(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return ctx
}

// briefly is for a call that is expected to block until its context ends.
func briefly(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	t.Cleanup(cancel)
	return ctx
}

func eventually(t *testing.T, what string, condition func() bool) {
	t.Helper()
	require.Eventually(t, condition, patience, 2*time.Millisecond, what)
}

func background(f func() error) <-chan error {
	done := make(chan error, 1)
	go func() { done <- f() }()
	return done
}

func receive[T any](t *testing.T, c <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-c:
	case <-time.After(patience):
		require.FailNow(t, "nothing arrived")
	}
	return value
}

func errorOf[T any](_ T, err error) error { return err }

var (
	db    = structs.VolumeKey{Namespace: "default", ID: "db"}
	disk  = storagesim.Disk{Plugin: "ebs", ExternalID: "disk-db"}
	local = volclaim.ReadOptions{Local: true}
)

func volume(id string) structs.Register {
	return structs.Register{ID: id, Plugin: "ebs", ExternalID: "disk-" + id}
}

// world is two nodes and the volume db. A call that an election cuts short
// settles soon.
func world() []structs.Command {
	commands := []structs.Command{
		structs.SetPolicy{SettleTime: 3 * time.Second},
		structs.UpsertPlugin{ID: "ebs", Attach: true, Stage: true},
		structs.UpsertController{Plugin: "ebs", ID: "c1", Healthy: true},
		volume("db"),
	}
	for _, node := range []string{"n1", "n2"} {
		commands = append(commands, structs.UpsertNode{ID: node},
			structs.UpsertNodePlugin{Plugin: "ebs", Node: node, ExternalNodeID: "i-" + node, Healthy: true})
	}
	return commands
}

func place(allocation, node string) structs.Plan {
	return structs.Plan{Place: []structs.Placement{{
		Allocation: structs.Allocation{ID: allocation, Node: node},
		Volumes:    []structs.VolumeRequest{{ID: "db"}},
	}}}
}

// shorthands call an engine, and fail the test.
type shorthands struct {
	engine *volclaim.Engine
	t      *testing.T
}

// try repeats commands until their outcome is known, as a host would.
func (e shorthands) try(commands ...structs.Command) (structs.Result, error) {
	for ctx := bounded(e.t); ; {
		if result, err := e.engine.Apply(ctx, commands...); !errors.Is(err, volclaim.ErrUnknownOutcome) || ctx.Err() != nil {
			return result, err
		}
	}
}

func (e shorthands) apply(commands ...structs.Command) uint64 {
	e.t.Helper()
	result, err := e.try(commands...)
	require.NoError(e.t, err)
	return result.Index
}

func (e shorthands) read(options ...volclaim.ReadOptions) *state.Snapshot {
	e.t.Helper()
	snap, err := e.engine.Read(bounded(e.t), append(options, volclaim.ReadOptions{})[0])
	require.NoError(e.t, err)
	return snap
}

func (e shorthands) mounted(allocation string) []structs.Mount {
	e.t.Helper()
	mounts, err := e.engine.WaitMounted(bounded(e.t), volclaim.MountQuery{Allocation: allocation})
	require.NoError(e.t, err)
	return mounts
}

func (e shorthands) awaitFree() {
	e.t.Helper()
	require.NoError(e.t, e.engine.WaitFree(bounded(e.t), volclaim.FreeQuery{Volume: db}))
}

func has(snap *state.Snapshot, id string) bool {
	_, ok := snap.Volume(structs.VolumeKey{ID: id})
	return ok
}

// site is what the servers of one test share: storage, a log and a network.
type site struct {
	t       *testing.T
	storage *storagesim.Storage
	logs    testlog.Buffer
	level   slog.LevelVar

	mu       sync.Mutex
	isolated string // the address that is cut off
	links    []link
}

type link struct {
	net.Conn
	ends []string
}

func newSite(t *testing.T) *site {
	s := &site{t: t, storage: storagesim.New(storagesim.Config{})}
	t.Cleanup(func() { require.NoError(t, s.storage.Err()) })
	return s
}

func (s *site) config() volclaim.Config {
	return volclaim.Config{
		ControllerDriver: s.storage, NodeDriver: s.storage, Fencer: s.storage,
		Logger: slog.New(slog.NewTextHandler(&s.logs, &slog.HandlerOptions{Level: &s.level})),
	}
}

type server struct {
	*volclaim.Server
	shorthands
	cfg volclaim.ServerConfig
}

type option func(*volclaim.ServerConfig)

// open starts a cluster of one, unless the options say otherwise.
func (s *site) open(options ...option) *server {
	s.t.Helper()
	cfg := volclaim.ServerConfig{Config: s.config(), Dir: s.t.TempDir(), ElectionTimeout: 300 * time.Millisecond}
	for _, option := range options {
		option(&cfg)
	}
	opened, err := volclaim.Open(cfg)
	require.NoError(s.t, err)
	s.t.Cleanup(func() { require.NoError(s.t, opened.Close()) })
	return &server{Server: opened, shorthands: shorthands{opened.Engine, s.t}, cfg: cfg}
}

// like reopens a server's directory. The options after it may give it an address.
func like(old *server) option {
	return func(cfg *volclaim.ServerConfig) { cfg.Dir = old.cfg.Dir }
}

// listening gives a server a port on loopback, and a network that can be cut.
func (s *site) listening(cfg *volclaim.ServerConfig) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(s.t, err)
	cfg.Listener = listener
	raftnode.HooksOf(cfg).Dial = func(ctx context.Context, address string) (net.Conn, error) {
		s.mu.Lock()
		defer s.mu.Unlock()
		ends := []string{listener.Addr().String(), address}
		if slices.Contains(ends, s.isolated) {
			return nil, errors.New("partitioned")
		}
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
		if err == nil {
			s.links = append(s.links, link{conn, ends})
		}
		return conn, err
	}
}

// isolate cuts a server off, until another is or heal is called.
func (s *site) isolate(victim *server) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.isolated = victim.Self().Address
	for _, l := range s.links {
		if slices.Contains(l.ends, s.isolated) {
			_ = l.Close()
		}
	}
}

func (s *site) heal() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.isolated = ""
}

// kill closes a server, and keeps the others from dialling whatever gets its port.
func (s *site) kill(victim *server) {
	s.isolate(victim)
	require.NoError(s.t, victim.Close())
}

func founding(cfg *volclaim.ServerConfig) { cfg.Bootstrap = true }

func joining(sponsor *server) option {
	return func(cfg *volclaim.ServerConfig) { cfg.Join = []string{sponsor.Self().Address} }
}

// trio returns three voters that have the world.
func (s *site) trio(options ...option) (leader, second, third *server) {
	s.t.Helper()
	var all []*server
	for i := range 3 {
		role := founding
		if i > 0 {
			role = joining(all[0])
		}
		named := func(cfg *volclaim.ServerConfig) { cfg.ID = fmt.Sprint("s", i+1) }
		all = append(all, s.open(append([]option{s.listening, role, named}, options...)...))
		require.NoError(s.t, all[i].WaitReady(bounded(s.t)))
	}
	all[0].apply(world()...)
	require.NoError(s.t, all[0].TransferLeadership(bounded(s.t), "s1"))
	return all[0], all[1], all[2]
}

// steady keeps a loaded machine from causing an election.
func steady(cfg *volclaim.ServerConfig) { cfg.ElectionTimeout = 20 * time.Second }

func requireAgreement(t *testing.T, servers ...*server) {
	t.Helper()
	eventually(t, "the servers have one digest", func() bool {
		digests := map[string]bool{}
		for _, s := range servers {
			snap, err := s.Read(t.Context(), local)
			if err != nil {
				return false
			}
			digests[fsm.Digest(snap)] = true
		}
		return len(digests) == 1
	})
}
