package volclaim

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/internal/server/pack"
	"github.com/volclaim/volclaim/internal/server/raftnode"
	"github.com/volclaim/volclaim/internal/server/seam"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

// The errors of an engine, beside [*structs.Refusal] and [state.ErrHalted].
var (
	// ErrUnknownOutcome says that a write may have been committed, or may yet
	// be. Repeat it to find out. After any other error it was not.
	ErrUnknownOutcome = raftnode.ErrUnknownOutcome

	// ErrNotLeader says that the call needs the leader, and changed nothing.
	ErrNotLeader = raftnode.ErrNotLeader

	// ErrClosed says that the engine was closed, or that its server has failed.
	// In that case the error also wraps the cause.
	ErrClosed = raftnode.ErrClosed
)

// Config is what every engine takes. The zero value is valid, and so is a nil
// driver: a call to it fails, and the claim's explanation says why.
type Config struct {
	// The drivers and the fencer are called on the leader only. The node
	// driver has to carry each call to the node that it names.
	ControllerDriver structs.ControllerDriver
	NodeDriver       structs.NodeDriver
	Fencer           structs.Fencer

	// CallTimeout bounds a driver's call. The default is 2 minutes, and it is
	// never more than two thirds of the plugin's settle time. Copies have longer, and a
	// plugin can have a timeout of its own: see [structs.SetCallTimeout].
	CallTimeout time.Duration

	// AuditInterval is how often the leader compares storage with the records, if
	// the controller driver is a [structs.Auditor]. The default is 10 minutes.
	AuditInterval time.Duration

	// Logger defaults to [slog.Default]. A healthy engine logs at debug level only.
	Logger *slog.Logger

	engineSeams //nolint:unused // package seam reaches it through a promoted method
}

// engineSeams lets the test kit and this module's fault tests reach under an engine.
type engineSeams = seam.Seams //nolint:unused // see the field

// Engine is what a host reads and writes through, whoever runs raft. It comes
// embedded in a [Server] or a [Guest], and is safe for concurrent use.
type Engine struct {
	cfg   Config
	hooks seam.Hooks
	store *state.Store
	log   replicatedLog

	packer pack.Packer

	leadership atomic.Pointer[Leadership] // the latest, which may be over; never nil
	leadLock   chan struct{}              // full while a call of lead runs, so that there is one watcher

	ctx   context.Context // ends on close
	stop  context.CancelCauseFunc
	calls sync.RWMutex // held shared by each call in progress
}

// replicatedLog is what an engine needs of raft, be it ours or the host's.
type replicatedLog interface {
	// found gives a new cluster its first state, and leaves any other alone. Its error never leaves an outcome unknown.
	found(ctx context.Context) error

	// propose commits an entry. It is meant for the leader.
	propose(ctx context.Context, entry []byte) ([]state.Outcome, error)

	// submit commits commands, encoded as batch, from a server that may not lead.
	submit(ctx context.Context, commands []structs.Command, batch []byte) (state.Outcome, error)

	// verify confirms on the leader that its store has all that the cluster had
	// committed. Its error never leaves an outcome unknown.
	verify(ctx context.Context) error

	// readIndex returns an index at which the store has every acknowledged write.
	readIndex(ctx context.Context) (uint64, error)

	// requestLeadership asks the leader to hand over to this server.
	requestLeadership(ctx context.Context) error
}

func newEngine(store *state.Store, log replicatedLog, cfg Config) (*Engine, error) {
	if cfg.CallTimeout < 0 {
		return nil, fmt.Errorf("the call timeout %v is negative", cfg.CallTimeout)
	}
	if cfg.AuditInterval < 0 {
		return nil, fmt.Errorf("the audit interval %v is negative", cfg.AuditInterval)
	}
	cfg.Logger = cmp.Or(cfg.Logger, slog.Default())
	e := &Engine{
		cfg: cfg, hooks: seam.Of(&cfg), store: store, log: log, leadLock: make(chan struct{}, 1),
		packer: pack.Packer{Propose: log.propose, Unknown: ErrUnknownOutcome},
	}
	e.ctx, e.stop = context.WithCancelCause(context.Background())
	e.leadership.Store(&Leadership{next: make(chan struct{})})
	return e, nil
}

// now reads the wall clock.
func (e *Engine) now() time.Time { return e.hooks.Now() }

// enter begins a call. Its context also ends when the engine closes, with that
// as its cause. leave takes the call's error, and puts such a cause into it.
func (e *Engine) enter(parent context.Context) (ctx context.Context, leave func(*error)) {
	ctx, cancel := context.WithCancelCause(parent)
	counted := e.calls.TryRLock() // fails only while closing
	if !counted || e.ctx.Err() != nil {
		cancel(context.Cause(e.ctx))
	}
	unhook := context.AfterFunc(e.ctx, func() { cancel(context.Cause(e.ctx)) })
	return ctx, func(err *error) {
		cause := context.Cause(ctx)
		endedByClose := cause != nil && parent.Err() == nil && errors.Is(*err, context.Canceled)
		if endedByClose && errors.Is(*err, ErrUnknownOutcome) {
			*err = fmt.Errorf("%w: %s", ErrUnknownOutcome, cause.Error()) // as text, since ErrClosed would say that it had no effect
		} else if endedByClose {
			*err = cause
		}
		unhook()
		cancel(nil)
		if counted {
			e.calls.RUnlock()
		}
	}
}

// snapshot returns the newest local state, unless the engine has halted or closed.
func (e *Engine) snapshot() (*state.Snapshot, error) {
	snap, err := e.store.Snapshot()
	if err == nil && e.ctx.Err() != nil {
		return nil, context.Cause(e.ctx)
	}
	return snap, err
}

// close ends every call in progress, and waits for them. Those who watch a
// snapshot are woken, and learn of it at their next read.
func (e *Engine) close() {
	e.stop(ErrClosed)
	if snap, err := e.store.Snapshot(); err == nil {
		_, storeEnds := e.log.(*ownLog)
		tables.Of(snap).Notifier.WakeAll(storeEnds)
	}
	e.calls.Lock()
	defer e.calls.Unlock()
	e.packer.Wait()
}
