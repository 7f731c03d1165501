package volclaim

import (
	"context"
	"errors"
	"fmt"
	"strings"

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
	return e.waitUntil(ctx, tables.AnyTopic, func(s *state.Snapshot) bool { return s.Index() >= options.MinIndex })
}

// Wait blocks until done is true of the state, and returns that state. It asks
// about a linearizable read first, and then after each change.
//
// Every write wakes every caller of Wait. Where many wait at once, prefer
// [Engine.WaitMounted], [Engine.WaitFree] or [state.Snapshot.Changed].
func (e *Engine) Wait(ctx context.Context, done func(*state.Snapshot) bool) (_ *state.Snapshot, err error) {
	ctx, leave := e.enter(ctx)
	defer leave(&err)
	if _, err := e.read(ctx, ReadOptions{}); err != nil {
		return nil, err
	}
	return e.waitUntil(ctx, tables.AnyTopic, done)
}

// waitUntil returns the first local state for which done is true. It asks at
// once, and again after each change of a topic that names no record.
func (e *Engine) waitUntil(ctx context.Context, topic tables.Topic, done func(*state.Snapshot) bool) (*state.Snapshot, error) {
	for {
		snap, err := e.present()
		if err != nil || done(snap) {
			return snap, err
		}
		if err := e.await(ctx, snap, tables.Of(snap).Signal(topic)); err != nil {
			return nil, err
		}
	}
}

// present returns the newest local state, explained as of now.
func (e *Engine) present() (*state.Snapshot, error) {
	snap, err := e.snapshot()
	if err != nil {
		return nil, err
	}
	return snap.At(e.now()), nil
}

// await blocks until changed says that the state has moved on from seen, or ctx ends.
func (e *Engine) await(ctx context.Context, seen *state.Snapshot, changed <-chan struct{}) error {
	if e.hooks.Await != nil {
		return e.hooks.Await(ctx, seen)
	}
	select {
	case <-changed:
	case <-ctx.Done():
	}
	return ctx.Err()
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
	var ended error // once it is set, the newest state gets a last look
	for err == nil {
		mounts, failure := snap.Mounts(query.Allocation)
		pending, ok := errors.AsType[*structs.NotMountedError](failure)
		if !ok || pending.Claim == nil {
			return mounts, failure
		}
		if ended != nil {
			pending.Err = ended
			return nil, pending
		}
		ended = e.await(ctx, snap, tables.Of(snap).Watch(ctx, tables.AllocationTopic(query.Allocation)))
		snap, err = e.present()
	}
	return nil, err
}

// WaitFree blocks until a volume has no claim left, past ones included, or is
// not registered. If ctx ends first, the error explains the claims that remain.
func (e *Engine) WaitFree(ctx context.Context, query FreeQuery) (err error) {
	key := query.Volume.Canonical()
	if key.ID == "" { // it is not registered, but nobody meant to ask that
		return &structs.Refusal{Reason: structs.ReasonInvalid, Message: "invalid query: Volume.ID is empty"}
	}
	ctx, leave := e.enter(ctx)
	defer leave(&err)
	snap, err := e.read(ctx, query.ReadOptions)
	var ended error // once it is set, the newest state gets a last look
	for err == nil && tables.Of(snap).ClaimsOfVolume(key).First() != nil {
		if ended != nil {
			view, _ := snap.Volume(key)
			return fmt.Errorf("%w: %s", ended, strings.TrimSpace(view.String()))
		}
		ended = e.await(ctx, snap, tables.Of(snap).Watch(ctx, tables.VolumeTopic(key)))
		snap, err = e.present()
	}
	return err
}

// FreeQuery names the volume to wait for.
type FreeQuery struct {
	Volume structs.VolumeKey
	ReadOptions
}
