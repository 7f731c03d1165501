package raftnode

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/volclaim/volclaim/internal/test/testlog"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	patience     = 60 * time.Second
	testElection = 300 * time.Millisecond
)

var errDiskFull = errors.New("no space left on device")

func testContext(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return ctx
}

// shortly returns a context for a call that is expected never to succeed.
func shortly(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), testElection)
	t.Cleanup(cancel)
	return ctx
}

func eventually(t testing.TB, what string, condition func() bool) {
	t.Helper()
	require.Eventually(t, condition, patience, 2*time.Millisecond, what)
}

func receive[T any](t testing.TB, c <-chan T) T {
	t.Helper()
	select {
	case v := <-c:
		return v
	case <-time.After(patience):
		require.FailNow(t, "nothing arrived")
		panic("unreachable")
	}
}

func background(f func() error) <-chan error {
	done := make(chan error, 1)
	go func() { done <- f() }()
	return done
}

// listFSM keeps its entries, and answers each with their count.
type listFSM struct {
	beforeApply   func(entry string)
	beforeRestore func() error

	mu      sync.Mutex
	entries []string
}

func (f *listFSM) Apply(entry *raft.Log) any {
	if f.beforeApply != nil {
		f.beforeApply(string(entry.Data))
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.entries = append(f.entries, string(entry.Data))
	return len(f.entries)
}

func (f *listFSM) list() []string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Clone(f.entries)
}

func (f *listFSM) Snapshot() (raft.FSMSnapshot, error) { return listSnapshot(f.list()), nil }

func (f *listFSM) Restore(r io.ReadCloser) error {
	if f.beforeRestore != nil {
		if err := f.beforeRestore(); err != nil {
			return err
		}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.entries = nil
	return json.NewDecoder(r).Decode(&f.entries)
}

type listSnapshot []string

// Persist is careless with errors, as an FSM may be.
func (s listSnapshot) Persist(sink raft.SnapshotSink) error {
	_ = json.NewEncoder(sink).Encode(s)
	_ = sink.Close()
	return nil
}

func (listSnapshot) Release() {}

// rig is a node with all that a test wants of it.
type rig struct {
	*Node
	fsm  *listFSM
	logs *testlog.Buffer
	dir  string
}

type option func(*Config)

func in(dir string) option { return func(c *Config) { c.Dir = dir } }
func as(id string) option  { return func(c *Config) { c.ID = id } }
func on(f *listFSM) option { return func(c *Config) { c.FSM = f } }
func listening(c *Config)  { c.Listen = "127.0.0.1:0" }
func founding(c *Config)   { c.Listen, c.Bootstrap = "127.0.0.1:0", true }
func joining(r *rig) option {
	return func(c *Config) { c.Listen, c.Join = "127.0.0.1:0", []string{r.Address()} }
}

func snapshotEvery(entries uint64) option { return func(c *Config) { c.SnapshotEntries = entries } }

// tryStart opens a node whose Handle proposes the request, unless an option says otherwise.
func tryStart(t testing.TB, options ...option) (*rig, error) {
	r, opened := &rig{logs: new(testlog.Buffer)}, make(chan struct{})
	defer close(opened)
	cfg := Config{
		Dir:             t.TempDir(),
		FSM:             new(listFSM),
		ElectionTimeout: testElection,
		Logger:          slog.New(slog.NewTextHandler(r.logs, nil)),
		Handle: func(ctx context.Context, request []byte) ([]byte, error) {
			<-opened
			_, err := r.Propose(ctx, request)
			return []byte(r.ID()), err
		},
	}
	for _, o := range options {
		o(&cfg)
	}
	r.fsm, _ = cfg.FSM.(*listFSM)
	r.dir = cfg.Dir
	var err error
	r.Node, err = Open(cfg)
	if err != nil {
		return nil, err
	}
	t.Cleanup(func() {
		require.NoError(t, r.Close())
		if t.Failed() {
			t.Log(r.logs)
		}
	})
	return r, nil
}

func start(t testing.TB, options ...option) *rig {
	t.Helper()
	r, err := tryStart(t, options...)
	require.NoError(t, err)
	return r
}

func ready(t testing.TB, options ...option) *rig {
	t.Helper()
	r := start(t, options...)
	require.NoError(t, r.WaitReady(testContext(t)))
	return r
}

// trio starts a cluster of three, which the first leads.
func trio(t testing.TB, options ...option) (a, b, c *rig) {
	t.Helper()
	a = ready(t, append([]option{as("a"), founding}, options...)...)
	b = ready(t, append([]option{as("b"), joining(a)}, options...)...)
	c = ready(t, append([]option{as("c"), joining(a)}, options...)...)
	require.NoError(t, a.TransferLeadership(testContext(t), "a"))
	return a, b, c
}

func (r *rig) write(t testing.TB, entries ...string) {
	t.Helper()
	for _, entry := range entries {
		_, err := r.OnLeader(testContext(t), []byte(entry))
		require.NoError(t, err)
	}
}

func (r *rig) requireState(t testing.TB, want ...string) {
	t.Helper()
	require.NoError(t, r.awaitCurrent(testContext(t)))
	require.Equal(t, want, r.fsm.list())
}

func (r *rig) snapshot(t testing.TB) {
	t.Helper()
	require.NoError(t, r.raft.Snapshot().Error())
}

func numbered(n int) []string {
	entries := make([]string, n)
	for i := range entries {
		entries[i] = fmt.Sprint("e", i)
	}
	return entries
}

// switchboard partitions a cluster: what is written on a link that is down vanishes.
type switchboard struct {
	down  atomic.Pointer[func(from, to string) bool] // by server ID, and by address
	dials atomic.Int64
}

func (s *switchboard) option(c *Config) {
	from := c.ID
	c.Hooks.Dial = func(ctx context.Context, to string) (net.Conn, error) {
		s.dials.Add(1)
		isDown := func() bool { down := s.down.Load(); return down != nil && (*down)(from, to) }
		if isDown() {
			return nil, errors.New("partitioned")
		}
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", to)
		return lossyConn{Conn: conn, isDown: isDown}, err
	}
}

// isolate cuts the given servers off from all others.
func (s *switchboard) isolate(side ...*rig) {
	down := func(from, to string) bool {
		return slices.ContainsFunc(side, func(r *rig) bool { return r.ID() == from }) !=
			slices.ContainsFunc(side, func(r *rig) bool { return r.Address() == to })
	}
	s.down.Store(&down)
}

type lossyConn struct {
	net.Conn
	isDown func() bool
}

func (c lossyConn) Write(p []byte) (int, error) {
	if c.isDown() {
		return len(p), nil
	}
	return c.Conn.Write(p)
}

// gate holds up whoever passes, until it is opened.
type gate struct {
	reached, opened chan struct{}
	reach, open     func()
}

func newGate() *gate {
	g := &gate{reached: make(chan struct{}), opened: make(chan struct{})}
	g.reach = sync.OnceFunc(func() { close(g.reached) })
	g.open = sync.OnceFunc(func() { close(g.opened) })
	return g
}

func (g *gate) pass() {
	g.reach()
	select {
	case <-g.opened:
	case <-time.After(2 * patience): // The test has failed, and wants to clean up.
	}
}

func (g *gate) fsm() *listFSM { return &listFSM{beforeApply: func(string) { g.pass() }} }
