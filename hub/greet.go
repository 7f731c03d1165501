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

var errNotLeading = link.ErrNotLeading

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

// checkExpiry refuses a certificate that has expired since the handshake, which may be long past.
func checkExpiry(ctx context.Context) error {
	caller, _ := peer.FromContext(ctx)
	secured, _ := caller.AuthInfo.(credentials.TLSInfo)
	if chain := secured.State.PeerCertificates; len(chain) > 0 && time.Now().After(chain[0].NotAfter) {
		return errors.New("the agent's certificate has expired")
	}
	return nil
}

// serveSession serves one agent until either side gives up. Its error is shown in the agent's log.
func (h *Hub) serveSession(engine *volclaim.Engine, stream link.HubStream) error {
	hello, err := h.awaitHello(stream)
	if err != nil {
		return err
	}
	received := time.Now()
	if err := h.authorize(stream.Context(), hello.Node); err != nil {
		return err
	}
	if err := checkExpiry(stream.Context()); err != nil {
		return err
	}
	e, next := h.current()
	if e == nil && hello.Stranded {
		h.considerLeading(stream.Context(), engine, hello)
	}
	if e == nil {
		// Agents that asked again and again would slow down the election that they wait for.
		select {
		case <-next:
		case <-stream.Context().Done():
		case <-time.After(min(link.MaxRedial, h.heartbeat())):
		}
		e, _ = h.current()
	}
	if e == nil {
		return errNotLeading
	}
	s := newSession(e, stream, *hello, received)
	defer s.end(nil)
	unhook := context.AfterFunc(e.ctx, func() { s.end(errNotLeading) })
	defer unhook()

	defer e.remove(s)
	if err := s.welcome(); err != nil {
		if why, refused := errors.AsType[link.Refusal](err); refused {
			e.noteRefusal(s.ctx, hello, why)
		}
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
	if hello.Version < link.Version1 || hello.Version > link.Version {
		return nil, link.Refusal(fmt.Sprintf("the agent speaks version %d of the protocol, and this server only versions %d to %d",
			hello.Version, link.Version1, link.Version))
	}
	return hello, errors.Join(
		structs.ArmNode{ID: hello.Node, BootID: hello.BootID, SelfFenceTime: hello.SelfFenceTime}.Validate(),
		structs.SetNodeStatus{ID: hello.Node, BootID: hello.BootID, Identity: hello.Identity}.Validate(),
	)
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

// welcome accepts the session, if this server still leads and the agent is the node's.
func (s *session) welcome() error {
	e, hello := s.epoch, &s.hello
	if err := e.verify(s.ctx); err != nil {
		return fmt.Errorf("%w: %w", errNotLeading, err)
	}
	snap, err := e.snapshot()
	if err != nil {
		return err
	}
	if err := checkCluster(snap, hello.Cluster); err != nil {
		return err
	}
	record := query.LivenessOf(snap, hello.Node)
	if err := e.add(s, record); err != nil {
		return err
	}
	// Before its mounts are looked at: the records would have them stopped for being unknown.
	wentBack := hello.Seen != (link.Position{}) && !positionOf(snap).Follows(hello.Seen)
	if wentBack || hello.Seen.RestoreIndex != query.RestoredIndex(snap) {
		if err := s.noteLostIndexes(snap); err != nil {
			return err
		}
	}
	if wentBack {
		if err := s.distrustRecords(snap); err != nil {
			return err
		}
	}
	// A promise that this agent would not keep goes off the record before it gets a lease.
	armed := record.BootID == hello.BootID && record.SelfFenceTime != 0
	if armed && (record.SelfFenceTime != hello.SelfFenceTime || hello.NewJournal) {
		if err := e.apply(s.ctx, structs.ArmNode{ID: hello.Node, BootID: hello.BootID}); err != nil {
			return err
		}
	}
	welcome := &link.Welcome{Cluster: snap.Cluster(), Epoch: e.number, Heartbeat: e.hub.heartbeat(), NextSerial: query.Serial(snap) + 1}
	if _, inMaintenance := snap.Maintenance(); record.ID == "" && !inMaintenance && !wentBack {
		welcome.NextSerial = link.FirstSerial
	}
	welcome.OtherAgent = hasOtherDirectory(hello, record)
	e.noteHeard(hello.Node)
	s.outbox <- outgoing{message: link.FromHub{Welcome: welcome}}
	return nil
}
