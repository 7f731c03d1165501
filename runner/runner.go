//go:build linux

package runner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/volclaim/volclaim/agent"
	"github.com/volclaim/volclaim/structs"
)

// ErrClosed says that the runner was closed. The task's processes are left as they are.
var ErrClosed = errors.New("the runner is closed")

// StoppedError says that the agent has stopped a task. [Runner.Run] may be called again: it then
// waits until the allocation's volumes are mounted, or says why they never will be.
type StoppedError struct{ Cause agent.StopCause }

func (e *StoppedError) Error() string { return "the agent has stopped the task: " + string(e.Cause) }

// ExitError says that a task's program has failed.
type ExitError struct {
	// Code is its exit status, or 128 plus the number of the signal that ended it.
	Code int
}

func (e *ExitError) Error() string { return fmt.Sprint("the program has exited with status ", e.Code) }

// Config describes a runner.
type Config struct {
	// Dir holds a small file for each task. It is created if it is missing.
	Dir string

	// Grace is how long a program has between SIGTERM and SIGKILL, when the context
	// of [Runner.Run] ends. The default is 10 seconds.
	Grace time.Duration

	// Logger is told why a task of [Runner.Follow] has failed. It defaults to [slog.Default].
	Logger *slog.Logger
}

// Task is a program to run for an allocation.
//
// It runs as the owner that the allocation's claims name, or else as this process's user. Its working
// directory is the first of its volumes that is a file system. VOLCLAIM_VOLUME_0, VOLCLAIM_VOLUME_1
// and so on have the paths of all of them, in the order of their names.
type Task struct {
	Allocation string

	// Args are the program and its arguments.
	Args []string

	// Env has variables as NAME=VALUE. Of this process's own, the program gets only PATH.
	Env []string

	// Output gets what the program writes, which is otherwise discarded. It is a
	// file so that the program can outlive this process.
	Output *os.File
}

// Mounter is the part of an [agent.Agent] that a runner needs.
type Mounter interface {
	WaitMounted(ctx context.Context, allocation string) ([]structs.Mount, error)
}

// Runner runs the tasks of one node. It is safe for concurrent use.
type Runner struct {
	cfg   Config
	ctx   context.Context // ends on close
	close context.CancelFunc

	mu    sync.Mutex
	turns map[record]*turn
}

// turn is one call of Run or Stop, which has an allocation to itself while it lasts.
type turn struct {
	stopping bool
	stopped  context.Context // ends, with a *StoppedError, when the agent asks for a stop
	stop     context.CancelCauseFunc

	done  chan struct{}
	clean bool // no process is left; set before done is closed
}

// Open returns a runner that knows the tasks which an earlier one has left in cfg.Dir. Call it before starting the agent.
func Open(cfg Config) (*Runner, error) {
	if cfg.Dir == "" || cfg.Grace < 0 {
		return nil, errors.New("a runner needs a Dir, and a Grace that is not negative")
	}
	if err := os.MkdirAll(cfg.Dir, 0o700); err != nil {
		return nil, err
	}
	cfg.Grace, cfg.Logger = cmp.Or(cfg.Grace, 10*time.Second), cmp.Or(cfg.Logger, slog.Default())
	r := &Runner{cfg: cfg, turns: map[record]*turn{}}
	r.ctx, r.close = context.WithCancel(context.Background())
	return r, nil
}

// Run waits for the allocation's volumes, starts the task, and returns once it has no process left. When
// the program ends, any other process of the task is killed. If an earlier runner has started
// the allocation's task, Run starts no second one, and tells how that one ends.
//
// It returns nil if the program has succeeded, and otherwise an [*ExitError], a [*StoppedError], the error of
// WaitMounted, or [ErrClosed]. To stop the task, end ctx: the error is then the context's.
func (r *Runner) Run(ctx context.Context, mounter Mounter, task Task) error {
	return r.run(ctx, job{
		allocation: task.Allocation, mounter: mounter,
		task:    func(context.Context) (Task, error) { return task, nil },
		running: func() {},
		ended:   func(error) error { return nil },
	})
}

// job is what the runner does for one allocation.
type job struct {
	allocation string
	mounter    Mounter

	// task is asked only if there is none from an earlier runner.
	task    func(context.Context) (Task, error)
	running func()

	// ended is told the outcome once no process is left. If it fails, the record stays, and with it the outcome.
	ended func(outcome error) error
}

func (r *Runner) run(ctx context.Context, j job) error {
	// The turn is taken before the mounts are asked for, so that no stop can miss the start.
	rec := r.recordOf(j.allocation)
	t, mine := r.takeTurn(rec, false)
	for ; !mine; t, mine = r.takeTurn(rec, false) {
		if !t.stopping {
			return fmt.Errorf("allocation %q is being run already", j.allocation)
		}
		if err := t.await(ctx); err != nil {
			return err
		}
	}
	defer r.endTurn(rec, t)

	outcome := r.attend(ctx, t, rec, j)
	if r.ctx.Err() != nil {
		return ErrClosed
	}
	if err := rec.kill(r.ctx); err != nil {
		return err
	}
	t.clean = true
	if err := j.ended(outcome); err != nil {
		return err
	}
	return cmp.Or(rec.remove(), outcome)
}

// attend returns once the task's program has ended or must be killed.
func (r *Runner) attend(ctx context.Context, t *turn, rec record, j job) error {
	// The agent's stops have no grace: the volume may be another's soon, or a watchdog be counting.
	urgent, endUrgent := either(t.stopped, r.ctx)
	defer endUrgent()
	wanted, endWanted := either(ctx, urgent)
	defer endWanted()

	if !rec.isRunning() && errors.Is(rec.outcome(), errNoOutcome) {
		if err := rec.clear(urgent); err != nil {
			return err
		}
		if err := j.start(wanted, rec); err != nil {
			return cmp.Or(context.Cause(wanted), err)
		}
	}
	j.running()
	if rec.awaitEnd(wanted) {
		return rec.outcome()
	}
	if urgent.Err() == nil {
		grace, cancel := context.WithTimeout(urgent, r.cfg.Grace)
		defer cancel()
		rec.terminate()
		rec.awaitEnd(grace)
	}
	return context.Cause(wanted)
}

func (j job) start(ctx context.Context, rec record) error {
	task, err := j.task(ctx)
	if err != nil {
		return err
	}
	if j.allocation == "" || len(task.Args) == 0 {
		return errors.New("a task needs an Allocation and Args")
	}
	mounts, err := j.mounter.WaitMounted(ctx, j.allocation)
	if err := cmp.Or(ctx.Err(), err); err != nil {
		return err
	}
	return rec.start(task, mounts)
}

// Stop kills an allocation's processes, and cancels a start that is under way. It fits [agent.Config.Stop].
func (r *Runner) Stop(ctx context.Context, request agent.StopRequest) error {
	return r.stop(ctx, r.recordOf(request.Allocation), request.Cause)
}

func (r *Runner) stop(ctx context.Context, rec record, cause agent.StopCause) error {
	for {
		t, mine := r.takeTurn(rec, true)
		if mine {
			defer r.endTurn(rec, t)
			// A program that has ended by itself keeps its record, so that it is not taken for one that is still to start.
			if cause != agent.StopOver && !rec.isRunning() {
				return rec.kill(ctx)
			}
			return rec.clear(ctx)
		}
		t.stop(&StoppedError{cause})
		if err := t.await(ctx); err != nil || t.clean {
			return err
		}
	}
}

// Close makes each call of Run return, and leaves the tasks running for the next runner. Stop still works.
func (r *Runner) Close() error {
	r.close()
	r.mu.Lock()
	turns := slices.Collect(maps.Values(r.turns))
	r.mu.Unlock()
	for _, t := range turns {
		if !t.stopping {
			<-t.done
		}
	}
	return nil
}

// takeTurn begins a turn, or else returns the one that is under way.
func (r *Runner) takeTurn(rec record, stopping bool) (t *turn, mine bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if t := r.turns[rec]; t != nil {
		return t, false
	}
	t = &turn{stopping: stopping, done: make(chan struct{})}
	t.stopped, t.stop = context.WithCancelCause(context.Background())
	r.turns[rec] = t
	return t, true
}

func (r *Runner) endTurn(rec record, t *turn) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.turns, rec)
	close(t.done)
}

func (t *turn) await(ctx context.Context) error {
	select {
	case <-t.done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// either returns a context that ends with the first of two, and has its cause.
func either(a, b context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(a)
	unhook := context.AfterFunc(b, func() { cancel(context.Cause(b)) })
	return ctx, func() {
		unhook()
		cancel(nil)
	}
}
