package raftnode

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"sync"

	"github.com/volclaim/volclaim/internal/server/raftnode/wire"
)

// The calls between servers. Their values are part of the protocol.
const (
	// Any server answers these.
	opStatus    wire.Op = 1
	opRelayJoin wire.Op = 2
	// Only the leader answers these.
	opHandle    wire.Op = 3
	opMembers   wire.Op = 4
	opJoin      wire.Op = 5
	opRemove    wire.Op = 6
	opTransfer  wire.Op = 7
	opReadIndex wire.Op = 8
)

type handler func(ctx context.Context, request []byte) ([]byte, error)

func (n *Node) handlers() map[wire.Op]handler {
	return map[wire.Op]handler{
		opStatus:    typed(n.serveStatus),
		opRelayJoin: typed(n.serveRelayJoin),
		opHandle:    n.asLeader(n.serveHandle),
		opMembers:   n.asLeader(typed(n.serveMembers)),
		opJoin:      n.asLeader(typed(n.serveJoin)),
		opRemove:    n.asLeader(typed(n.serveRemove)),
		opTransfer:  n.asLeader(typed(n.serveTransfer)),
		opReadIndex: n.asLeader(typed(n.serveReadIndex)),
	}
}

// nothing is the request or the response of a call that has none.
type nothing struct{}

// message lists what the node's own calls carry, as JSON.
type message interface {
	nothing | uint64 | string | Server | status | transfer | []Member
}

func encode[M message](m M) []byte {
	data, _ := json.Marshal(m) // No message has a value that JSON lacks.
	return data
}

func typed[In, Out message](serve func(context.Context, In) (Out, error)) handler {
	return func(ctx context.Context, request []byte) ([]byte, error) {
		var in In
		if err := json.Unmarshal(request, &in); err != nil {
			return nil, fmt.Errorf("malformed request: %w", err)
		}
		out, err := serve(ctx, in)
		return encode(out), err
	}
}

// asLeader runs serve only on an established leader, with a context that also ends when the node stops.
func (n *Node) asLeader(serve handler) handler {
	return func(caller context.Context, request []byte) ([]byte, error) {
		if _, err := n.leadingTerm(caller); err != nil {
			return nil, err
		}
		ctx, cancel := n.bind(caller)
		defer cancel()
		response, err := serve(ctx, request)
		if errors.Is(err, context.Canceled) && n.ctx.Err() != nil {
			return nil, unknownOutcome(context.Cause(n.ctx))
		}
		return response, err
	}
}

func (n *Node) serveHandle(ctx context.Context, request []byte) (response []byte, err error) {
	if n.cfg.Handle == nil {
		return nil, errors.New("the leader has no Config.Handle")
	}
	crash := contain(func() error {
		response, err = n.cfg.Handle(ctx, request)
		return nil
	})
	if crash != nil {
		n.log.failure("handle", "a request failed", errorAttrs(crash)...)
		return nil, fmt.Errorf("the leader's handler failed: %w", unknownOutcome(crash))
	}
	if err == nil && len(response) > MaxRequest {
		return nil, fmt.Errorf("the request was executed, but its response has %d bytes, and the limit is %d", len(response), MaxRequest)
	}
	return response, err
}

// serveCalls answers the calls on one connection. It reads on while a handler
// works, so that the handler's context ends when the caller hangs up.
func (n *Node) serveCalls(raw net.Conn, _ wire.Hello) {
	conn := newCallConn(raw)
	var working sync.WaitGroup
	defer working.Wait()
	ctx, cancel := context.WithCancel(n.network.ctx)
	defer cancel()
	for {
		offer, err := wire.ReadOffer(conn.r)
		if err != nil && !errors.Is(err, ErrTooLarge) {
			return
		}
		working.Wait()
		serve := n.ops[offer.Op]
		if err == nil && serve == nil {
			err = fmt.Errorf("this server does not know call %d", offer.Op)
		}
		if conn.reply(nil, err) != nil {
			return
		}
		if err != nil {
			continue
		}
		callCtx, done := ctx, func() {}
		if offer.Timeout > 0 {
			callCtx, done = context.WithTimeout(ctx, offer.Timeout)
		}
		request, err := wire.ReadBody(conn.r, offer.Size)
		if err != nil {
			done()
			return
		}
		working.Go(func() {
			defer done()
			if conn.reply(serve(callCtx, request)) != nil {
				_ = conn.Close()
			}
		})
	}
}

const (
	// statusOther is the status of an error that travels as text alone.
	statusOther wire.Status = 1

	// statusLeftBehind answers the greeting of a server that a recovery has left out.
	statusLeftBehind wire.Status = 7
)

// errorStatuses lists the errors that keep their identity between servers; the first match counts.
// To the caller, a callee that has stopped is one more server that does not lead.
var errorStatuses = []struct {
	status         wire.Status
	sent, received error
}{
	{2, ErrUnknownOutcome, ErrUnknownOutcome},
	{3, ErrNotLeader, ErrNotLeader},
	{3, ErrClosed, ErrNotLeader},
	{4, ErrTooLarge, ErrTooLarge},
	{5, context.DeadlineExceeded, context.DeadlineExceeded},
	{6, context.Canceled, context.Canceled},
	{statusLeftBehind, errLeftBehind, errLeftBehind},
}

func replyOf(response []byte, err error) wire.Reply {
	if err == nil {
		return wire.Reply{Body: response}
	}
	reply := wire.Reply{Status: statusOther, Body: []byte(err.Error())}
	for _, e := range errorStatuses {
		if errors.Is(err, e.sent) {
			reply.Status = e.status
			break
		}
	}
	return reply
}

func resultOf(reply wire.Reply) ([]byte, error) {
	if reply.Status == wire.OK {
		return reply.Body, nil
	}
	err := &remoteError{text: string(reply.Body)}
	for _, e := range errorStatuses {
		if e.status == reply.Status {
			err.kind = e.received
		}
	}
	return nil, err
}

// remoteError is an error that another server returned.
type remoteError struct {
	text string
	kind error // one of errorStatuses, or nil
}

func (e *remoteError) Error() string { return e.text }
func (e *remoteError) Unwrap() error { return e.kind }
