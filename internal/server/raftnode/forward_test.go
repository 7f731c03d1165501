package raftnode

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/internal/server/raftnode/wire"
)

func handling(handle handler) option { return func(c *Config) { c.Handle = handle } }

func TestForwardingReusesItsConnection(t *testing.T) {
	var links switchboard
	a := ready(t, as("a"), founding)
	b := ready(t, joining(a), links.option)
	before := links.dials.Load()
	for _, entry := range numbered(30) {
		response, err := b.OnLeader(testContext(t), []byte(entry))
		require.NoError(t, err)
		require.Equal(t, "a", string(response))
	}
	require.Less(t, links.dials.Load()-before, int64(5))
	b.requireState(t, numbered(30)...)
}

// The follower's pooled connection is dead, but it learns so before it sends the request.
func TestAWriteAfterTheLeadersDeathIsRetried(t *testing.T) {
	a, b, c := trio(t)
	b.write(t, "before")
	require.NoError(t, a.Close())
	b.write(t, "after")
	c.requireState(t, "before", "after")
}

func TestHandleSeesTheSameLocallyAndForwarded(t *testing.T) {
	var refusals atomic.Int32
	entered, ended := make(chan struct{}, 1), make(chan struct{}, 1)
	a, b, _ := trio(t, handling(func(ctx context.Context, request []byte) ([]byte, error) {
		switch string(request) {
		case "deadline":
			deadline, _ := ctx.Deadline()
			return deadline.MarshalBinary()
		case "not yet":
			if refusals.Add(1)%3 != 0 {
				return nil, fmt.Errorf("wrapped: %w", ErrNotLeader)
			}
			return nil, nil
		case "unknown":
			return nil, ErrUnknownOutcome
		case "panic":
			panic("oops")
		case "block":
			entered <- struct{}{}
			<-ctx.Done()
			ended <- struct{}{}
			return nil, ctx.Err()
		}
		return nil, errors.New("plain failure")
	}))
	for _, r := range []*rig{a, b} {
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Hour)
		response, err := r.OnLeader(ctx, []byte("deadline"))
		require.NoError(t, err)
		var got time.Time
		require.NoError(t, got.UnmarshalBinary(response))
		want, _ := ctx.Deadline()
		require.WithinDuration(t, want, got, patience)

		_, err = r.OnLeader(ctx, []byte("not yet"))
		require.NoError(t, err)
		_, err = r.OnLeader(ctx, []byte("unknown"))
		require.ErrorIs(t, err, ErrUnknownOutcome)
		_, err = r.OnLeader(ctx, []byte("panic"))
		require.ErrorIs(t, err, ErrUnknownOutcome)
		_, err = r.OnLeader(ctx, nil)
		require.EqualError(t, err, "plain failure")

		done := background(func() error { _, err := r.OnLeader(ctx, []byte("block")); return err })
		receive(t, entered)
		cancel()
		require.ErrorIs(t, receive(t, done), context.Canceled)
		receive(t, ended)
	}
}

func TestALeaderLostInMidRequest(t *testing.T) {
	for name, lose := range map[string]func(*switchboard, *rig){
		"killed":  func(_ *switchboard, r *rig) { _ = r.Close() },
		"cut off": func(links *switchboard, r *rig) { links.isolate(r) },
	} {
		t.Run(name, func(t *testing.T) {
			var links switchboard
			var calls atomic.Int32
			a, b, _ := trio(t, links.option, handling(func(ctx context.Context, _ []byte) ([]byte, error) {
				if calls.Add(1) <= 2 {
					<-ctx.Done()
				}
				return nil, ctx.Err()
			}))
			write := background(func() error { _, err := b.OnLeader(testContext(t), nil); return err })
			read := background(func() error { _, err := b.ReadOnLeader(testContext(t), nil); return err })
			eventually(t, "both arrive", func() bool { return calls.Load() == 2 })
			lose(&links, a)
			err := receive(t, write)
			require.ErrorIs(t, err, ErrUnknownOutcome)
			require.NotErrorIs(t, err, context.DeadlineExceeded)
			require.NoError(t, receive(t, read))
			require.EqualValues(t, 3, calls.Load())
		})
	}
}

func TestWaitingForALeader(t *testing.T) {
	r := start(t, listening)
	_, err := r.OnLeader(shortly(t), nil)
	require.ErrorIs(t, err, context.DeadlineExceeded)
	require.NotErrorIs(t, err, ErrUnknownOutcome)

	waiting := background(func() error { _, err := r.OnLeader(context.Background(), nil); return err })
	require.NoError(t, r.Close())
	require.ErrorIs(t, receive(t, waiting), ErrClosed)
}

func TestRequestLimit(t *testing.T) {
	a := ready(t, founding, handling(func(_ context.Context, request []byte) ([]byte, error) {
		return fmt.Append(nil, len(request)), nil
	}))
	b, request := start(t, listening), make([]byte, MaxRequest+1)
	_, err := b.OnLeader(testContext(t), request)
	require.ErrorIs(t, err, ErrTooLarge)
	// The callee does not count on the caller's check.
	_, err = b.client.call(testContext(t), a.Address(), opHandle, request)
	require.ErrorIs(t, err, ErrTooLarge)

	response, err := b.client.call(testContext(t), a.Address(), opHandle, request[1:])
	require.NoError(t, err)
	require.Equal(t, fmt.Sprint(MaxRequest), string(response))
}

// scriptedConn reads a script, and keeps what is written.
type scriptedConn struct {
	net.Conn
	script  io.Reader
	written bytes.Buffer
}

func (c *scriptedConn) Read(p []byte) (int, error)  { return c.script.Read(p) }
func (c *scriptedConn) Write(p []byte) (int, error) { return c.written.Write(p) }

// Whatever arrives, the server answers in well-formed replies and goes on leading.
func FuzzServeCalls(f *testing.F) {
	for op := range wire.Op(10) {
		for _, request := range []string{`{}`, `7`, `"x"`, `{"ID":"x","Address":"127.0.0.1:1"}`} {
			var b bytes.Buffer
			require.NoError(f, wire.Offer{Op: op, Size: uint32(len(request))}.Write(&b))
			f.Add(append(b.Bytes(), request...))
		}
	}
	r := ready(f, func(c *Config) {
		c.FSM = new(batchFSM)
		c.Hooks.Dial = func(context.Context, string) (net.Conn, error) { return nil, errors.New("no network") }
	})
	f.Fuzz(func(t *testing.T, input []byte) {
		conn := &scriptedConn{script: bytes.NewReader(input)}
		r.serveCalls(conn, wire.Hello{})
		for conn.written.Len() > 0 {
			_, err := wire.ReadReply(&conn.written)
			require.NoError(t, err)
		}
		require.True(t, r.Leading())
	})
}
