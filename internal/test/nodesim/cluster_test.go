package nodesim

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/volclaim/volclaim"
	"github.com/volclaim/volclaim/fsm"
	"github.com/volclaim/volclaim/hub"
	"github.com/volclaim/volclaim/internal/server/seam"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

const (
	settleTime    = 30 * time.Second
	auditInterval = 15 * time.Second
)

// cluster is three servers, each a guest with its hub, and what raft would do for them.
// Only the leader applies entries. The next one gets its state as a snapshot.
type cluster struct {
	servers []*server
	leader  *server // the one that has a quorum, or nil

	committed *state.Snapshot // nil while the log is empty
	index     uint64

	clockStep atomic.Int64 // how far the servers' wall clocks are ahead
}

type server struct {
	address string
	process *serverProcess // nil while it is down
}

type serverProcess struct {
	fsm      *fsm.FSM
	guest    *volclaim.Guest
	listener *listener
	stop     context.CancelFunc
	stepDown context.CancelFunc // nil unless it believes that it leads
}

func (c *cluster) serverAt(address string) *server {
	return c.servers[slices.IndexFunc(c.servers, func(s *server) bool { return s.address == address })]
}

func (c *cluster) now() time.Time { return time.Now().Add(time.Duration(c.clockStep.Load())) }

func (w *world) startServer(s *server) {
	logger := w.logger().With("server", s.address)
	h := must(hub.New(hub.Config{InsecureAllowPlaintext: true, Logger: logger}))
	p := &serverProcess{fsm: fsm.New(), listener: newListener()}
	config := volclaim.GuestConfig{
		Config: volclaim.Config{ControllerDriver: h, NodeDriver: h, AuditInterval: auditInterval, Logger: logger},
		FSM:    p.fsm,
		Propose: func(ctx context.Context, entry []byte) ([]state.Outcome, error) {
			defer w.enter()()
			return w.propose(ctx, p, entry)
		},
		Barrier: func(ctx context.Context) error {
			defer w.enter()()
			return w.reachQuorum(ctx, p)
		},
	}
	seam.Set(&config.Config, seam.Hooks{Now: w.cluster.now})
	p.guest = must(volclaim.NewGuest(config))
	ctx, stop := context.WithCancel(w.ctx)
	p.stop, s.process = stop, p
	w.actors.Go(func() {
		_ = h.Serve(ctx, p.guest.Engine, p.listener)
		_ = p.guest.Close()
	})
}

func (w *world) crashServer(s *server) {
	if w.cluster.leader == s {
		w.cluster.leader = nil
	}
	s.process.resign()
	s.process.stop()
	s.process = nil
}

func (p *serverProcess) resign() {
	if p.stepDown != nil {
		p.stepDown()
		p.stepDown = nil
	}
}

func (w *world) elect(s *server) {
	w.note("%s leads", s.address)
	c, p := &w.cluster, s.process
	p.resign()
	if c.committed != nil {
		p.fsm.Install(copyOf(c.committed))
	}
	ctx, stepDown := context.WithCancel(w.ctx)
	c.leader, p.stepDown = s, stepDown
	w.actors.Go(func() { _ = p.guest.Lead(ctx) })
}

// reachQuorum keeps a deposed leader waiting until it learns that it is one.
func (w *world) reachQuorum(ctx context.Context, p *serverProcess) error {
	for w.cluster.leader == nil || w.cluster.leader.process != p {
		if p.stepDown == nil || !w.sleepWithin(ctx, 100*time.Millisecond) {
			return volclaim.ErrNotLeader
		}
	}
	return nil
}

func (w *world) propose(ctx context.Context, p *serverProcess, entry []byte) ([]state.Outcome, error) {
	w.linger(time.Millisecond, 20*time.Millisecond)
	if err := w.reachQuorum(ctx, p); err != nil {
		return nil, err
	}
	c := &w.cluster
	c.index++
	outcomes, err := p.fsm.ApplyAt(c.index, entry)
	if err != nil {
		w.fail(badState, "%v", err)
		return nil, err
	}
	c.committed = must(p.fsm.Store().Snapshot())
	w.noteEntry(entry, outcomes)
	w.linger(time.Millisecond, 5*time.Millisecond)
	if p.stepDown == nil {
		return nil, errors.New("leadership was lost while the entry was committed")
	}
	return outcomes, nil
}

// install replaces the state, as a restore of raft does. The log goes on after both.
func (w *world) install(snap *state.Snapshot) {
	c := &w.cluster
	c.committed, c.index = snap, max(c.index, snap.Index())+1
	c.leader.process.fsm.Install(copyOf(snap))
}

// records returns what a read through the leader would, or nil if there is none.
func (w *world) records() *state.Snapshot {
	if w.cluster.leader == nil || w.cluster.committed == nil {
		return nil
	}
	return w.cluster.committed.At(w.cluster.now())
}

// apply sends commands to the leader once.
func (w *world) apply(commands ...structs.Command) (err error) {
	if w.cluster.leader == nil {
		return volclaim.ErrNotLeader
	}
	guest := w.cluster.leader.process.guest
	ctx, cancel := context.WithTimeout(w.ctx, 2*time.Second)
	defer cancel()
	w.outside(func() { _, err = guest.Apply(ctx, commands...) })
	return err
}

func copyOf(snap *state.Snapshot) *state.Snapshot {
	var stream bytes.Buffer
	if err := fsm.WriteSnapshot(&stream, snap); err != nil {
		panic(err)
	}
	return must(fsm.ReadSnapshot(&stream))
}

// must is for calls that fail only if the simulation misuses them.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
