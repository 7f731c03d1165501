package volclaim

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

// ReadOptions says how new a read must be. The zero value is linearizable: the
// read sees every write that was acknowledged before it began.
type ReadOptions struct {
	// Local reads this server's state without asking the leader. That may be
	// of any age, and after a restart older than what the server showed before.
	Local bool

	// MinIndex waits until the state has reached this index. With Local, the
	// index of a write's result gives a read of that write, and one more than
	// the index of a snapshot blocks until there is something new. A guest's
	// state reaches only the indexes of entries that hold volclaim's commands.
	MinIndex uint64
}

// Read returns a snapshot to query, or to schedule on.
func (e *Engine) Read(ctx context.Context, options ReadOptions) (_ *state.Snapshot, err error) {
	ctx, leave := e.enter(ctx)
	defer leave(&err)
	return e.read(ctx, options)
}

func (e *Engine) read(ctx context.Context, options ReadOptions) (*state.Snapshot, error) {
	if _, err := e.snapshot(); err != nil {
		return nil, err
	}
	if !options.Local {
		index, err := e.log.readIndex(ctx)
		if err != nil {
			return nil, err
		}
		options.MinIndex = max(options.MinIndex, index)
	}
	snap, err := e.store.Wait(ctx, func(s *state.Snapshot) bool { return s.Index() >= options.MinIndex })
	if err != nil {
		return nil, err
	}
	return snap.At(time.Now()), nil
}

// Wait blocks until done is true of the state, and returns that state. It asks
// about a linearizable read first, and then after each change.
func (e *Engine) Wait(ctx context.Context, done func(*state.Snapshot) bool) (_ *state.Snapshot, err error) {
	ctx, leave := e.enter(ctx)
	defer leave(&err)
	if _, err := e.read(ctx, ReadOptions{}); err != nil {
		return nil, err
	}
	var last *state.Snapshot
	if _, err = e.store.Wait(ctx, func(s *state.Snapshot) bool { last = s.At(time.Now()); return done(last) }); err != nil {
		return nil, err
	}
	return last, nil
}

// MountQuery names the allocation whose mounts are wanted.
type MountQuery struct {
	Allocation string
	ReadOptions
}

// WaitMounted blocks until all of an allocation's volumes are mounted, and
// returns them by volume. An agent calls it before it starts the allocation, and
// again after a reboot, once it has reported its new boot ID.
//
// If they never will be, or ctx ends first, the error is a
// [*structs.NotMountedError] that carries the obstacle. If ctx ends before there
// is a state as new as the query asks, the error is that of [Engine.Read].
func (e *Engine) WaitMounted(ctx context.Context, query MountQuery) (_ []structs.Mount, err error) {
	ctx, leave := e.enter(ctx)
	defer leave(&err)
	snap, err := e.read(ctx, query.ReadOptions)
	for err == nil {
		ended := ctx.Err()
		mounts, failure := snap.At(time.Now()).Mounts(query.Allocation)
		pending, ok := errors.AsType[*structs.NotMountedError](failure)
		if !ok || pending.Claim == nil {
			return mounts, failure
		}
		if pending.Err = ended; ended != nil {
			return nil, pending
		}
		select {
		case <-tables.Of(snap).Watch(ctx, tables.AllocationTopic(query.Allocation)):
		case <-ctx.Done():
		}
		snap, err = e.store.Snapshot()
	}
	return nil, err
}

// WaitFree blocks until a volume has no claim left, past ones included, or is
// not registered. If ctx ends first, the error explains the claims that remain.
func (e *Engine) WaitFree(ctx context.Context, query FreeQuery) (err error) {
	ctx, leave := e.enter(ctx)
	defer leave(&err)
	key := query.Volume.Canonical()
	if key.ID == "" { // it is not registered, but nobody meant to ask that
		return &structs.Refusal{Reason: structs.ReasonInvalid, Message: "invalid query: Volume.ID is empty"}
	}
	snap, err := e.read(ctx, query.ReadOptions)
	for err == nil && tables.Of(snap).ClaimsOfVolume(key).First() != nil {
		if ctx.Err() != nil {
			view, _ := snap.At(time.Now()).Volume(key)
			return fmt.Errorf("%w: %s", ctx.Err(), strings.TrimSpace(view.String()))
		}
		select {
		case <-tables.Of(snap).Watch(ctx, tables.VolumeTopic(key)):
		case <-ctx.Done():
		}
		snap, err = e.store.Snapshot()
	}
	return err
}

// FreeQuery names the volume to wait for.
type FreeQuery struct {
	Volume structs.VolumeKey
	ReadOptions
}

// EventQuery says where a stream of events resumes.
type EventQuery struct {
	// After is the index of the last event seen, or of a snapshot.
	After uint64
}

// Events returns the next claim events, in order, and blocks until there are
// some. If they are no longer held, the error is [state.ErrGap]: read a snapshot
// and go on from its index. See [state.Store.Events].
func (e *Engine) Events(ctx context.Context, query EventQuery) (_ []structs.ClaimEvent, err error) {
	ctx, leave := e.enter(ctx)
	defer leave(&err)
	if _, err := e.snapshot(); err != nil {
		return nil, err
	}
	return e.store.Events(ctx, query.After)
}
