package replay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/hashicorp/raft"

	"github.com/volclaim/volclaim/fsm"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

// Config says how to read a source. The zero value reads one that is all volclaim's.
type Config struct {
	// UnwrapEntry returns the bytes that the host's FSM passes to
	// [fsm.FSM.ApplyAt] for one of its command entries, or nil if it passes none.
	UnwrapEntry func(*raft.Log) ([]byte, error)

	// UnwrapSnapshot is given one of the host's snapshots, and returns a reader
	// that begins at volclaim's section. A snapshot without one, for which it
	// returns nil or a reader at its end, stands for the empty state.
	UnwrapSnapshot func(io.Reader) (io.Reader, error)

	// Unapplied makes [Replay.Next] also stop at the entries that cannot be
	// applied, because raft has discarded what came before them. Those steps
	// have commands, but no outcomes, no events and a nil State.
	Unapplied bool

	// Progress, if set, is called often: with the task "snapshot" and bytes
	// while one is read, and with "log" and indexes for each entry.
	Progress func(task string, done, total uint64)
}

// Step is one point of a replay: an entry, or a snapshot.
type Step struct {
	// Index and Term are raft's. A backup has no term.
	Index, Term uint64

	// Snapshot says that State was read from a snapshot. It has the index of
	// the step before it, unless it stands in for entries that are gone.
	Snapshot bool

	// Batches are the entry's commands, and Outcomes has one for each. Entries
	// of raft's own, or of the host's alone, have none.
	Batches  []state.Batch
	Outcomes []state.Outcome

	// Events are the changes of claims that the entry caused.
	Events []structs.ClaimEvent

	// Renames are the disks that it put under other names, by a rename, a swap or the end of a rollback.
	Renames []structs.VolumeEvent

	// State is the state after the step. It outlives the replay.
	State *state.Snapshot
}

// Digest returns the [fsm.Digest] of the step's state, which reads every row,
// or "" if it has none.
func (s Step) Digest() string {
	if s.State == nil {
		return ""
	}
	return fsm.Digest(s.State)
}

// Replay is a position in a log, at first the empty state before index 1. It is
// not safe for concurrent use. After an error it stays at the last good step,
// from where [Replay.Seek] can go back, or on to a later snapshot.
type Replay struct {
	cfg         Config
	logs        logReader
	first, last uint64     // of the log; zero if it is empty
	snapshots   []snapshot // oldest first
	release     func() error

	at      Step
	passed  int      // how many snapshots lie behind
	machine *fsm.FSM // holds at.State; nil among unapplied entries
}

// logReader is the half of [raft.LogStore] that does not write.
type logReader interface {
	FirstIndex() (uint64, error)
	LastIndex() (uint64, error)
	GetLog(index uint64, log *raft.Log) error
}

// New replays any log store, and the snapshots that go with it. Either may be
// nil. They are only read, stay open, and must not change meanwhile.
func New(logs raft.LogStore, snapshots raft.SnapshotStore, cfg Config) (*Replay, error) {
	stored, err := listStore(snapshots)
	if err != nil {
		return nil, err
	}
	return newReplay(logs, stored, cfg)
}

func newReplay(logs logReader, snapshots []snapshot, cfg Config) (*Replay, error) {
	slices.SortStableFunc(snapshots, func(a, b snapshot) int { return cmp.Compare(a.index, b.index) })
	r := &Replay{cfg: cfg, logs: logs, snapshots: snapshots}
	r.rewind()
	if logs == nil {
		return r, nil
	}
	var err error
	r.first, err = logs.FirstIndex()
	if err == nil {
		r.last, err = logs.LastIndex()
	}
	if err != nil {
		return nil, fmt.Errorf("finding the ends of the log: %w", err)
	}
	return r, nil
}

func (r *Replay) rewind() {
	r.machine, r.passed = fsm.New(), 0
	empty, _ := r.machine.Store().Snapshot() // a new FSM has not halted
	r.at = Step{State: empty}
}

// Close lets go of the directory, so that a server can open it again.
func (r *Replay) Close() error {
	if r.release == nil {
		return nil
	}
	return r.release()
}

// FirstIndex returns the index of the oldest entry that raft has not discarded, or
// zero if the source has only snapshots.
func (r *Replay) FirstIndex() uint64 { return r.first }

// LastIndex returns the index of the last step.
func (r *Replay) LastIndex() uint64 { return max(r.last, r.CommittedIndex()) }

// CommittedIndex returns the index of the newest snapshot, or zero. The source
// does not record whether the entries after it were committed.
func (r *Replay) CommittedIndex() uint64 {
	if len(r.snapshots) == 0 {
		return 0
	}
	return r.snapshots[len(r.snapshots)-1].index
}

// Next moves on by one step, and returns [io.EOF] after the last. It visits each
// snapshot, and each entry that can be applied. Entries that are missing are an
// error only if no later snapshot makes up for them.
func (r *Replay) Next(ctx context.Context) (Step, error) {
	if err := ctx.Err(); err != nil {
		return Step{}, err
	}
	snapshotAhead := r.passed < len(r.snapshots)
	switch {
	case snapshotAhead && r.snapshots[r.passed].index <= r.at.Index:
		return r.restore(ctx, r.passed)
	case r.at.Index == r.LastIndex():
		return Step{}, io.EOF
	}
	step, err := r.enter(r.at.Index+1, r.machine)
	if !snapshotAhead || !errors.Is(err, ErrLogGap) {
		return step, err
	}
	if r.cfg.Unapplied {
		if index, ok := r.afterGap(r.snapshots[r.passed].index); ok {
			return r.enter(index, nil)
		}
	}
	return r.restore(ctx, r.passed)
}

// afterGap returns where the log resumes, if it does by the index of a snapshot.
// It searches backward, as a hole can be of any size.
func (r *Replay) afterGap(limit uint64) (index uint64, ok bool) {
	if r.at.Index+1 < r.first {
		return r.first, r.first <= limit
	}
	for index = limit; index > r.at.Index; index-- {
		if _, err := r.read(index); errors.Is(err, ErrLogGap) {
			break
		}
	}
	return index + 1, index < limit
}

// Seek runs to an index, forward or back, from the newest snapshot that is not
// later. The step that it returns always has a state.
func (r *Replay) Seek(ctx context.Context, index uint64) (Step, error) {
	if index > r.LastIndex() {
		return Step{}, errorAt(index, "the entry is %w, which ends at index %d", ErrLogGap, r.LastIndex())
	}
	behind := 0
	for behind < len(r.snapshots) && r.snapshots[behind].index <= index {
		behind++
	}
	switch {
	case r.machine != nil && r.passed == behind && r.at.Index <= index: // on the way there
	case behind == 0:
		r.rewind()
	default:
		if _, err := r.restore(ctx, behind-1); err != nil {
			return Step{}, err
		}
	}
	for r.at.Index < index {
		if err := ctx.Err(); err != nil {
			return Step{}, err
		}
		_, err := r.enter(r.at.Index+1, r.machine)
		if errors.Is(err, ErrLogGap) && behind < len(r.snapshots) {
			err = fmt.Errorf("the state at index %d is no longer known, and the next that is known is at index %d: %w",
				index, r.snapshots[behind].index, err)
		}
		if err != nil {
			return Step{}, err
		}
	}
	return r.at, nil
}

// Find moves on to the first later step for which match is true. It asks only
// about steps that have a state.
func (r *Replay) Find(ctx context.Context, match func(Step) bool) (Step, error) {
	for {
		step, err := r.Next(ctx)
		switch {
		case err == io.EOF: //nolint:errorlint // an unwrap function's io.EOF is not the end
			return Step{}, ErrNotFound
		case err != nil:
			return Step{}, err
		case step.State != nil && match(step):
			return step, nil
		}
	}
}

// Verify moves on to the first later step that breaks one of the store's
// invariants, or whose snapshot differs from what the log leads to, and returns
// an [*Error] for it. It reads every row at every step.
func (r *Replay) Verify(ctx context.Context) error {
	var fault error
	before := r.at
	step, err := r.Find(ctx, func(step Step) bool {
		fault, before = check(before, step), step
		return fault != nil
	})
	switch {
	case fault != nil:
		return &Error{Index: step.Index, Err: fault}
	case errors.Is(err, ErrNotFound):
		return nil
	}
	return err
}

func check(before, step Step) error {
	if step.State == before.State {
		return nil
	}
	if err := step.State.Verify(); err != nil {
		return fmt.Errorf("an invariant is broken: %w", err)
	}
	// An entry of another term at a snapshot's index is one that was never committed.
	if before.State != nil && before.Index == step.Index && before.Term == step.Term && before.Digest() != step.Digest() {
		return fmt.Errorf("the snapshot has digest %s, but the log leads to %s", step.Digest(), before.Digest())
	}
	return nil
}

func (r *Replay) progress(task string, done, total uint64) {
	if r.cfg.Progress != nil {
		r.cfg.Progress(task, done, total)
	}
}
