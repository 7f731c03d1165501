package raftnode

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"sync"
	"time"

	"github.com/hashicorp/raft"

	"github.com/volclaim/volclaim/internal/server/raftnode/wire"
)

// enqueueSlice is how long a caller waits for raft's main loop before it looks at its context again.
const enqueueSlice = 100 * time.Millisecond

// Propose commits entry, and returns the FSM's response once this node has applied it.
// It is never forwarded. The node keeps entry, so the caller must not change it afterwards.
//
// After [ErrUnknownOutcome] the entry may have been committed, or may yet be. After any other
// error it certainly was not: [ErrNotLeader], [ErrClosed], [ErrTooLarge] or the context's.
func (n *Node) Propose(ctx context.Context, entry []byte) (any, error) {
	if err := wire.CheckSize(int64(len(entry))); err != nil {
		return nil, fmt.Errorf("the entry is %w", err)
	}
	if _, err := n.leadingTerm(ctx); err != nil {
		return nil, err
	}
	future, err := submit(ctx, n, func() raft.ApplyFuture { return n.raft.Apply(entry, enqueueSlice) })
	if err != nil {
		return nil, err
	}
	response := future.Response()
	if _, lost := response.(notApplied); lost {
		return nil, unknownOutcome(n.store.failStop.err())
	}
	return response, nil
}

// submit hands work to raft's main loop and awaits it. start must give up after enqueueSlice.
func submit[F raft.Future](ctx context.Context, n *Node, start func() F) (future F, err error) {
	for {
		if err := n.interrupted(ctx); err != nil {
			return future, err
		}
		future = start()
		if err := n.await(ctx, future); !errors.Is(err, raft.ErrEnqueueTimeout) {
			return future, n.classify(ctx, err)
		}
	}
}

// classify turns the error of a raft future into ours.
func (n *Node) classify(ctx context.Context, err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, raft.ErrNotLeader), errors.Is(err, raft.ErrLeadershipTransferInProgress):
		return ErrNotLeader
	}
	if cause := n.interrupted(ctx); cause != nil {
		err = cause
	}
	return unknownOutcome(err)
}

// await waits for future until ctx ends or the node stops.
func (n *Node) await(ctx context.Context, future raft.Future) error { return Await(future, ctx, n.ctx) }

// Await waits for future until one of the contexts ends, which gives [raft.ErrRaftShutdown].
//
// A future that is queued at shutdown is never resolved, so a goroutine that waited for it would stay
// for ever. But futures have an exported field, ShutdownCh, that ends the wait; raft
// leaves it nil in those that it hands out. Setting it also saves a goroutine per call.
//
// That takes reflection, as the futures' types are not exported. Nor can they all be resolved before the shutdown:
// a leader that is cut off resolves none until its lease ends. A test pins the version of raft that this was read in.
func Await(future raft.Future, until ...context.Context) error {
	value := reflect.ValueOf(future)
	if value.Kind() != reflect.Pointer {
		return future.Error() // Raft refused the work, and the future is just that error.
	}
	abandon := make(chan struct{})
	giveUp := sync.OnceFunc(func() { close(abandon) })
	for _, ctx := range until {
		if ctx.Done() != nil {
			defer context.AfterFunc(ctx, giveUp)()
		}
	}
	if field := shutdownField(value.Type().Elem()); field != nil {
		value.Elem().FieldByIndex(field).Set(reflect.ValueOf(abandon))
		return future.Error()
	}
	// The host builds with a raft that lacks the field. The caller still gets out.
	done := make(chan error, 1)
	go func() { done <- future.Error() }()
	select {
	case err := <-done:
		return err
	case <-abandon:
		return raft.ErrRaftShutdown
	}
}

// shutdownFields caches shutdownField, which takes longer than all the rest of await.
var shutdownFields sync.Map // reflect.Type → []int

// shutdownField returns where a type of future has its ShutdownCh, or nil.
func shutdownField(future reflect.Type) []int {
	if index, ok := shutdownFields.Load(future); ok {
		return index.([]int)
	}
	var index []int
	if future.Kind() == reflect.Struct {
		if field, ok := future.FieldByName("ShutdownCh"); ok && field.Type == reflect.TypeFor[chan struct{}]() {
			index = field.Index
		}
	}
	shutdownFields.Store(future, index)
	return index
}
