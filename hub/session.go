package hub

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/volclaim/volclaim/internal/agents/link"
	"github.com/volclaim/volclaim/internal/agents/verb"
	"github.com/volclaim/volclaim/structs"
)

const (
	// outboxSize bounds what waits to be sent to an agent that does not read.
	outboxSize = 64

	// callTimeout is for a call whose context has no deadline.
	callTimeout = time.Minute
)

// session is the connection of one agent. Nothing that waits for it holds a lock
// that another session needs.
type session struct {
	epoch  *epoch
	stream link.HubStream
	hello  link.Hello
	ctx    context.Context
	end    context.CancelCauseFunc

	outbox    chan outgoing
	syncAsked chan struct{}

	// synced is the state that the last sync began with, if that left nothing to do and no other has begun.
	synced atomic.Pointer[syncBasis]

	// refusedPlugins is what the last sync found. Only a sync uses it.
	refusedPlugins map[string]string

	mu      sync.Mutex
	lastID  uint64
	replies map[uint64]chan<- *link.Reply

	// The agent's clock showed stamp no later than stampedAt.
	stamp     link.Stamp
	stampedAt time.Time
}

// outgoing is a message in the outbox.
type outgoing struct {
	message link.FromHub

	// taken is set for a call, by whoever comes first: the sender, or a caller who
	// gives up and then knows that the call will never be sent.
	taken *atomic.Bool
}

func newSession(e *epoch, stream link.HubStream, hello link.Hello, received time.Time) *session {
	s := &session{
		epoch: e, stream: stream, hello: hello, stamp: hello.Sent, stampedAt: received,
		outbox: make(chan outgoing, outboxSize), syncAsked: make(chan struct{}, 1), replies: map[uint64]chan<- *link.Reply{},
	}
	s.ctx, s.end = context.WithCancelCause(stream.Context())
	return s
}

func (s *session) send() {
	for {
		select {
		case out := <-s.outbox:
			if out.taken != nil && out.taken.Swap(true) {
				continue
			}
			snap, err := s.epoch.snapshot()
			if err == nil {
				out.message.Position = positionOf(snap)
				err = s.stream.Send(&out.message)
			}
			if err != nil {
				s.end(err)
			}
		case <-s.ctx.Done():
			return
		}
	}
}

func (s *session) receive() {
	for s.ctx.Err() == nil {
		message, err := s.stream.Recv()
		if err == nil && message.Heartbeat != nil {
			err = s.answer(*message.Heartbeat)
		}
		if err != nil {
			s.end(err)
		} else if message.Reply != nil {
			s.deliver(message.Reply)
		}
	}
}

func (s *session) answer(heartbeat link.Heartbeat) error {
	s.mu.Lock()
	s.stamp, s.stampedAt = heartbeat.Sent, time.Now()
	s.mu.Unlock()
	if heartbeat.Changed {
		s.askForSync()
	}
	// The answer is a lease, which a deposed leader must not grant: the next one has begun to count.
	if s.hello.SelfFenceTime != 0 {
		if err := s.epoch.verify(s.ctx); err != nil {
			return fmt.Errorf("%w: %w", errNotLeading, err)
		}
	}
	s.epoch.noteHeard(s.hello.Node)
	select {
	case s.outbox <- outgoing{message: link.FromHub{Ack: &link.Ack{Sent: heartbeat.Sent}}}:
	case <-s.ctx.Done():
	}
	return nil
}

func (s *session) deliver(reply *link.Reply) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if caller := s.replies[reply.ID]; caller != nil {
		delete(s.replies, reply.ID)
		caller <- reply
	}
}

// unsent marks the error of a call that no agent has got, or will get.
func unsent(format string, args ...any) error {
	e := structs.NewDriverError(structs.ErrNoEffect)
	e.Message = fmt.Sprintf(format, args...)
	return e
}

// ask is [session.call] for a caller that knows its verb.
func ask[Request, Result any](
	ctx context.Context, s *session, v verb.Verb[Request, Result], request Request, settleTime time.Duration,
) (result Result, _ error) {
	err := s.call(ctx, v.Call(request, &result), settleTime)
	return result, err
}

// call makes a call on the agent. settleTime is zero for one that reaches no plugin.
func (s *session) call(ctx context.Context, call verb.Call, settleTime time.Duration) error {
	body, err := json.Marshal(call.Request)
	if err != nil || len(body) > link.MaxBody {
		return unsent("the request of %d bytes cannot be sent: %v", len(body), err)
	}
	if _, limited := ctx.Deadline(); !limited {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, callTimeout)
		defer cancel()
	}
	reply, err := s.exchange(ctx, &link.Call{Verb: call.Verb, Request: body, Epoch: s.epoch.number, SettleTime: settleTime})
	if err != nil {
		return err
	}
	if reply.Error != nil {
		return reply.Error
	}
	if err := json.Unmarshal(reply.Result, call.Result); err != nil {
		return fmt.Errorf("the answer of node %q cannot be read: %w", s.hello.Node, err)
	}
	return nil
}

// exchange sends a call, and waits for its reply. ctx has a deadline.
func (s *session) exchange(ctx context.Context, call *link.Call) (*link.Reply, error) {
	replied := make(chan *link.Reply, 1)
	if err := s.register(ctx, call, replied); err != nil {
		return nil, err
	}
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.replies, call.ID)
	}()

	var taken atomic.Bool
	outbox := s.outbox
	for ctx.Err() == nil && s.ctx.Err() == nil {
		select {
		case outbox <- outgoing{message: link.FromHub{Call: call}, taken: &taken}:
			outbox = nil
		case reply := <-replied:
			return reply, nil
		case <-ctx.Done():
		case <-s.ctx.Done():
		}
	}
	cause := errors.Join(ctx.Err(), context.Cause(s.ctx))
	if !taken.Swap(true) {
		return nil, unsent("the call was not sent to node %q: %v", s.hello.Node, cause)
	}
	return nil, fmt.Errorf("node %q has not answered: %w", s.hello.Node, cause)
}

// register gives a call its ID and its deadline.
func (s *session) register(ctx context.Context, call *link.Call, replied chan<- *link.Reply) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.replies) >= link.MaxCalls {
		return unsent("node %q has %d calls under way, which is the limit", s.hello.Node, link.MaxCalls)
	}
	s.lastID++
	deadline, _ := ctx.Deadline()
	call.ID, call.Deadline = s.lastID, s.stamp+link.Stamp(deadline.Sub(s.stampedAt))
	s.replies[call.ID] = replied
	return nil
}
