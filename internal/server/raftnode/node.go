package raftnode

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"

	"github.com/volclaim/volclaim/internal/server/raftnode/wire"
)

// Node is one raft server. Its methods are safe for concurrent use.
type Node struct {
	cfg       Config
	log       *logger
	store     *storage
	network   *network
	client    *client
	transport *transport
	ops       map[wire.Op]handler
	raft      *raft.Raft

	// ctx ends when the node is closed, fails or halts. Its cause is what calls then return.
	ctx    context.Context
	cancel context.CancelCauseFunc
	// raftStopped is closed once raft has shut down, which it does when the network is sealed.
	raftStopped chan struct{}
	failed      chan struct{}
	close       func() error

	leadership    leadership
	probeSlots    slots[string] // by server ID
	forwardSlots  slots[callKind]
	reconfiguring chan struct{} // a lock that can be given up on
	installing    sync.Mutex    // held during raft.Restore
	rejoining     atomic.Bool   // a wiped voter is asking to be replaced
	joinFailure   atomic.Pointer[error]

	mu      sync.Mutex
	failure error
	workers sync.WaitGroup // added to under mu, and only while ctx lasts
}

// Open starts the node of cfg.Dir. It returns once the FSM has the last snapshot;
// the log after it is applied when there is a leader. [Node.WaitReady] waits for that.
func Open(cfg Config) (_ *Node, err error) {
	cfg = cfg.withDefaults()
	listener := cfg.Listener
	defer func() {
		if err != nil && listener != nil {
			_ = listener.Close()
		}
	}()
	if err := cfg.validate(); err != nil {
		return nil, err
	}
	listener, err = cfg.listen()
	if err != nil {
		return nil, err
	}
	n, err := open(cfg, listener)
	if err != nil {
		return nil, fmt.Errorf("opening raft directory %q: %w", cfg.Dir, err)
	}
	return n, nil
}

func open(cfg Config, listener net.Listener) (*Node, error) {
	log := newLogger(cfg)
	store, err := openStorage(cfg, log)
	if err != nil {
		return nil, err
	}
	log.out = log.out.With("server", store.identity.server)
	n := &Node{
		cfg:           cfg,
		log:           log,
		store:         store,
		network:       newNetwork(cfg, listener, store, log),
		raftStopped:   make(chan struct{}),
		failed:        make(chan struct{}),
		reconfiguring: make(chan struct{}, 1),
	}
	n.ctx, n.cancel = context.WithCancelCause(context.Background())
	n.client = &client{network: n.network, idle: map[string][]*callConn{}}
	n.transport = newTransport(n.network)
	n.ops = n.handlers()
	n.close = sync.OnceValue(n.shutDown)
	store.failStop.onStop = func(cause error) {
		n.fail(cause)
		n.network.seal()
	}

	notifications := make(chan bool)
	if err := n.startRaft(notifications); err != nil {
		return nil, errors.Join(err, store.close())
	}
	go n.stopRaftWhenSealed()
	n.workers.Go(func() { n.watchElections(notifications) })
	if err := cmp.Or(store.failStop.err(), n.checkMembership(), n.electIfAlone()); err != nil {
		return nil, errors.Join(err, n.Close())
	}
	n.network.start(map[wire.Stream]func(net.Conn, wire.Hello){wire.Raft: n.serveRaft, wire.Calls: n.serveCalls})
	n.spawn(n.compact)
	n.spawn(n.askToJoin)
	n.greetMembers()
	return n, nil
}

func (n *Node) startRaft(notifications chan<- bool) error {
	config := n.cfg.raftConfig(n.ID(), n.log.forRaft())
	config.NotifyCh = notifications
	// Leave room for electIfAlone to lower them.
	config.HeartbeatTimeout++
	config.ElectionTimeout++
	s := n.store
	err := contain(func() (err error) {
		if n.cfg.Bootstrap {
			if err := s.bootstrap(raft.Server{ID: config.LocalID, Address: n.transport.LocalAddr()}, n.cfg.FirstEntry); err != nil {
				return err
			}
		}
		n.raft, err = raft.NewRaft(config, s.machine, s.logs, s.stable, s.snapshots, n.transport)
		return err
	})
	if err != nil {
		return errors.Join(cmp.Or(s.failStop.err(), err), n.transport.Close())
	}
	return nil
}

// checkMembership refuses a node that the other members in its log could not reach.
func (n *Node) checkMembership() error {
	if members := n.members(); len(members) > 1 && n.Address() == "" {
		return fmt.Errorf("it belongs to a cluster of %d servers, so it needs Listen", len(members))
	}
	return nil
}

// greetMembers lets a server learn that a recovery has left it out, before its first election.
func (n *Node) greetMembers() {
	for _, m := range n.members() {
		if m.ID != n.ID() {
			n.spawn(func() { _, _ = n.probe(n.ctx, m.Server, 0) })
		}
	}
}

// electIfAlone spares a sole voter the wait for an election timeout.
func (n *Node) electIfAlone() error {
	if voters := n.voters(); len(voters) != 1 || voters[0].ID != n.ID() {
		return nil
	}
	// A lower heartbeat timeout makes a follower check at once whether it has heard of a leader.
	settings := n.raft.ReloadableConfig()
	settings.HeartbeatTimeout, settings.ElectionTimeout = n.cfg.ElectionTimeout, n.cfg.ElectionTimeout
	return n.raft.ReloadConfig(settings)
}

// ID returns the ID of this server.
func (n *Node) ID() string { return n.store.identity.server }

// Address returns the address that other servers dial, or "" if the node does not listen.
func (n *Node) Address() string { return n.self().Address }

func (n *Node) self() Server {
	return serverOf(raft.ServerID(n.ID()), raft.ServerAddress(n.network.address))
}

// Failed returns a channel that is closed when the node fails or halts. Close does not close it.
func (n *Node) Failed() <-chan struct{} { return n.failed }

// Err returns nil, or [ErrFailed] with the reason why the node failed or halted.
// Such a node refuses every call, and must still be closed.
func (n *Node) Err() error {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.failure
}

// Halt says that the FSM can go no further. The node fails with cause, ends its term, and never leads or takes a
// snapshot again. It still votes and stores entries, so the cluster keeps its quorum.
// Halt does not block, and the FSM may call it.
func (n *Node) Halt(cause error) {
	n.store.machine.halted.Store(true)
	n.fail(fmt.Errorf("the FSM has halted: %w", cmp.Or(cause, errors.New("no reason given"))))
	n.network.mute()
}

func (n *Node) fail(cause error) {
	n.mu.Lock()
	first := n.ctx.Err() == nil
	if first {
		n.failure = fmt.Errorf("%w: %w", ErrFailed, cause)
		n.log.stopped.Store(true)
		n.cancel(stoppedError{n.failure})
	}
	n.mu.Unlock()
	if first {
		n.log.out.Error("the raft node has failed", errorAttrs(cause)...)
		close(n.failed)
	}
}

// Close stops the node at once: to its peers it looks like a crash. To spare them an
// election timeout, call [Node.TransferLeadership] first. Calls in progress return.
// Close waits for Config.Lead, for forwarded requests and for the FSM, so none of them
// may call it. It frees the directory, and may be called again.
func (n *Node) Close() error { return n.close() }

func (n *Node) shutDown() error {
	n.mu.Lock()
	n.log.stopped.Store(true)
	n.cancel(ErrClosed)
	n.mu.Unlock()
	n.network.seal()
	<-n.raftStopped
	n.workers.Wait()
	n.network.workers.Wait()
	return n.store.close()
}

func (n *Node) stopRaftWhenSealed() {
	defer close(n.raftStopped)
	<-n.network.ctx.Done()
	n.installing.Lock()
	defer n.installing.Unlock()
	_ = n.raft.Shutdown().Error() // It waits for raft's goroutines, and never fails.
}

// spawn runs f in a goroutine that Close waits for. Once the node has
// stopped it does nothing, so whoever waits for f must also watch n.ctx.
func (n *Node) spawn(f func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.ctx.Err() == nil {
		n.workers.Go(f)
	}
}

// interrupted returns why a call must stop, if it must: the node has stopped, or ctx has ended.
func (n *Node) interrupted(ctx context.Context) error {
	if n.ctx.Err() != nil {
		return context.Cause(n.ctx)
	}
	return ctx.Err()
}

// bind returns a context that also ends when the node stops.
func (n *Node) bind(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(n.ctx, cancel)
	return ctx, func() {
		stop()
		cancel()
	}
}

// sleep waits for d, unless the call is interrupted.
func (n *Node) sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	case <-n.ctx.Done():
	}
	return n.interrupted(ctx)
}
