package hub

import (
	"context"
	"errors"
	"fmt"
	"time"

	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/peer"

	"github.com/volclaim/volclaim"
	"github.com/volclaim/volclaim/internal/agents/link"
	"github.com/volclaim/volclaim/internal/core/query"
	"github.com/volclaim/volclaim/internal/server/role"
	"github.com/volclaim/volclaim/structs"
)

// mountsPoll is the longest that a query for mounts is held back. The agent then
// asks again, so that it has a recent obstacle to show when its caller gives up.
const mountsPoll = 2 * time.Second

var errNotLeading = errors.New("this server does not lead")

// authorize refuses a caller whose certificate is not that of the node.
func (h *Hub) authorize(ctx context.Context, node string) error {
	if h.cfg.TLS == nil {
		return nil
	}
	caller, _ := peer.FromContext(ctx) // gRPC always sets it
	secured, _ := caller.AuthInfo.(credentials.TLSInfo)
	holder, err := role.OfPeer(secured.State)
	if err == nil && holder != (role.Role{Kind: role.Node, Name: node}) {
		return fmt.Errorf("the certificate is that of %s, and cannot speak for node %.200q", holder, node)
	}
	return err
}

// serveSession serves one agent until either side gives up. Its error is shown in the agent's log.
func (h *Hub) serveSession(stream link.HubStream) error {
	hello, err := h.awaitHello(stream)
	if err != nil {
		return err
	}
	received := time.Now()
	if err := h.authorize(stream.Context(), hello.Node); err != nil {
		return err
	}
	e, _ := h.current()
	if e == nil {
		return errNotLeading
	}
	s := newSession(e, stream, *hello, received)
	defer s.end(nil)
	unhook := context.AfterFunc(e.ctx, func() { s.end(errNotLeading) })
	defer unhook()

	if err := e.add(s); err != nil {
		return err
	}
	defer e.remove(s)
	if err := s.welcome(); err != nil {
		return err
	}
	// Neither is waited for: each may be blocked on the stream, which ends only when this returns.
	go s.receive()
	go s.send()
	s.keepInSync()
	return context.Cause(s.ctx)
}

func (h *Hub) awaitHello(stream link.HubStream) (*link.Hello, error) {
	first := make(chan *link.Hello, 1)
	go func() {
		message, err := stream.Recv()
		if err == nil {
			first <- message.Hello
		}
		close(first)
	}()
	var hello *link.Hello
	select {
	case hello = <-first:
	case <-time.After(h.cfg.DownAfter):
	}
	if hello == nil {
		return nil, errors.New("a session must begin with a hello")
	}
	if hello.Version != link.Version {
		return nil, fmt.Errorf("the agent speaks version %d of the protocol, and this server only version %d", hello.Version, link.Version)
	}
	return hello, structs.ArmNode{ID: hello.Node, BootID: hello.BootID, SelfFenceTime: hello.SelfFenceTime}.Validate()
}

// add makes s the node's session, in place of an earlier one.
func (e *epoch) add(s *session) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	n := e.node(s.hello.Node)
	if old := n.session; old != nil {
		// Taking this for a reboot would mount the first machine's volumes on the second.
		if old.hello.BootID != s.hello.BootID && time.Since(n.heard) < e.hub.quietAfter() {
			return fmt.Errorf("an agent with another boot ID is in touch as node %q: do two machines have that ID?", s.hello.Node)
		}
		old.end(errors.New("the node has opened another session"))
	}
	n.session, n.admitted, n.heard = s, false, time.Now()
	return nil
}

func (e *epoch) remove(s *session) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if n := e.nodes[s.hello.Node]; n != nil && n.session == s {
		n.session, n.admitted = nil, false
	}
}

// admit lets storage calls through to s.
func (e *epoch) admit(s *session) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if n := e.node(s.hello.Node); n.session == s && !n.admitted {
		n.admitted = true
		close(n.changed)
		n.changed = make(chan struct{})
	}
}

// noteHeard comes before every answer that may grant a lease.
func (e *epoch) noteHeard(node string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.node(node).heard = time.Now()
}

// welcome accepts the session, if this server still leads.
func (s *session) welcome() error {
	e, hello := s.epoch, s.hello
	if err := e.verify(s.ctx); err != nil {
		return fmt.Errorf("%w: %w", errNotLeading, err)
	}
	snap, err := e.snapshot()
	if err != nil {
		return err
	}
	// A promise that this agent would not keep goes off the record before it gets a lease.
	record := query.LivenessOf(snap, hello.Node)
	armed := record.BootID == hello.BootID && record.SelfFenceTime != 0
	if armed && (record.SelfFenceTime != hello.SelfFenceTime || hello.NewJournal) {
		if err := e.apply(s.ctx, structs.ArmNode{ID: hello.Node, BootID: hello.BootID}); err != nil {
			return err
		}
	}
	e.noteHeard(hello.Node)
	s.outbox <- outgoing{message: link.FromHub{Welcome: &link.Welcome{
		Epoch: e.number, Heartbeat: e.hub.heartbeat(), NextSerial: query.NextSerial(snap),
	}}}
	return nil
}

// serveMounts tells an agent of the mounts of an allocation on its node.
func (h *Hub) serveMounts(ctx context.Context, q link.MountsQuery) (link.MountsAnswer, error) {
	if err := h.authorize(ctx, q.Node); err != nil {
		return link.MountsAnswer{}, err
	}
	e, _ := h.current()
	if e == nil {
		return link.MountsAnswer{}, errNotLeading
	}
	if q.Wait {
		poll, cancel := context.WithTimeout(ctx, mountsPoll)
		_, _ = e.engine.WaitMounted(poll, volclaim.MountQuery{Allocation: q.Allocation, ReadOptions: volclaim.ReadOptions{Local: true}})
		cancel() // whatever came of it is read again below
	}
	// The first answer must know of an allocation that was placed through a later leader.
	snap, err := e.engine.Read(ctx, volclaim.ReadOptions{Local: q.Wait})
	if err != nil {
		return link.MountsAnswer{}, err
	}
	if allocation, _ := snap.Allocation(q.Allocation); allocation.Node != q.Node {
		return link.MountsAnswer{Never: fmt.Sprintf("it is not placed on node %q", q.Node)}, nil
	}
	mounts, err := snap.Mounts(q.Allocation)
	if notMounted, ok := errors.AsType[*structs.NotMountedError](err); ok {
		return link.MountsAnswer{Pending: notMounted.Claim, Never: notMounted.Cause}, nil
	}
	return link.MountsAnswer{Mounts: mounts}, err
}
