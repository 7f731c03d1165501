package volclaim_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/volclaim/volclaim"
	"github.com/volclaim/volclaim/fsm"
	"github.com/volclaim/volclaim/internal/server/raftnode"
	"github.com/volclaim/volclaim/internal/sim/storagesim"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

func TestReopeningBringsEverythingBack(t *testing.T) {
	for name, entries := range map[string]uint64{"from the log": 0, "from a snapshot": 2} {
		t.Run(name, func(t *testing.T) {
			site := newSite(t)
			first := site.open(func(cfg *volclaim.ServerConfig) { cfg.SnapshotEntries = entries })
			first.apply(world()...)
			first.apply(place("a1", "n1"))
			mounts := first.mounted("a1")
			require.Equal(t, []string{mounts[0].Path}, site.storage.Mounts(disk))
			eventually(t, "a snapshot is written", func() bool {
				found, _ := filepath.Glob(filepath.Join(first.cfg.Dir, "snapshots", "*[0-9]"))
				return entries == 0 || len(found) > 0
			})
			require.NoError(t, first.Close())

			site.storage.ResetCalls()
			second := site.open(like(first))
			require.Equal(t, first.Self(), second.Self())
			require.Equal(t, mounts, second.mounted("a1"))
			require.Zero(t, site.storage.Calls(storagesim.Tally{}))

			second.apply(structs.DeleteAllocation{ID: "a1"})
			second.awaitFree()
			require.Empty(t, site.storage.Attached(disk))
		})
	}
}

// The watcher of a new term needs no event to finish what the last one left.
func TestReopeningFinishesARelease(t *testing.T) {
	site := newSite(t)
	first := site.open()
	first.apply(append(world(), place("a1", "n1"))...)
	first.mounted("a1")
	site.storage.Fail(storagesim.Fault{Tally: storagesim.Tally{Call: structs.CallDetach}, How: storagesim.Hang, Times: 1})
	first.apply(structs.DeleteAllocation{ID: "a1"})
	eventually(t, "the detach hangs", func() bool { return site.storage.Calls(storagesim.Tally{Call: structs.CallDetach}) > 0 })
	require.NoError(t, first.Close())

	site.open(like(first)).awaitFree()
	require.Empty(t, site.storage.Attached(disk))
}

// stallingWriter holds up whoever logs, until resume is closed.
type stallingWriter struct {
	stalled func()
	resume  <-chan struct{}
}

func (w stallingWriter) Write(p []byte) (int, error) {
	w.stalled()
	<-w.resume
	return len(p), nil
}

// Before a watcher's first entry, a write would have its intents taken for the
// last leader's, and a read would get the index of a restored backup.
func TestLeaderAnswersOnlyOnceItsWatcherBegins(t *testing.T) {
	site := newSite(t)
	site.storage.Fail(storagesim.Fault{Times: 1})
	stalled, resume := make(chan struct{}), make(chan struct{})
	release := sync.OnceFunc(func() { close(resume) })
	defer release()
	s := site.open(steady, func(cfg *volclaim.ServerConfig) {
		cfg.Logger = slog.New(slog.NewTextHandler(stallingWriter{sync.OnceFunc(func() { close(stalled) }), resume}, nil))
	})
	s.apply(append(world(), place("a1", "n1"))...)
	receive(t, stalled) // the next watcher has to wait for this one

	require.NoError(t, s.RestoreInMaintenance(bounded(t), bytes.NewReader(backup(t, s)), onCall))
	require.True(t, s.Leading())
	err := errorOf(s.Apply(briefly(t), volume("logs")))
	require.ErrorIs(t, err, context.DeadlineExceeded)
	require.NotErrorIs(t, err, volclaim.ErrUnknownOutcome)
	require.ErrorIs(t, errorOf(s.Read(briefly(t), volclaim.ReadOptions{})), context.DeadlineExceeded)
	release()
	require.False(t, has(s.read(), "logs"))
}

// A closing leader withdraws what it never began, so that need not settle.
func TestCloseSparesUntriedCallsTheSettleTime(t *testing.T) {
	site := newSite(t)
	site.storage.Fail(storagesim.Fault{How: storagesim.Hang, Times: 1})
	first := site.open()
	hung := place("hung", "n1")
	hung.Place[0].Volumes[0].ID = "logs"
	first.apply(append(world(), structs.SetPolicy{SettleTime: time.Hour}, volume("logs"), hung)...)
	eventually(t, "an attach hangs", func() bool { return site.storage.Calls(storagesim.Tally{}) > 0 })
	first.apply(place("a1", "n1")) // its attach queues behind that one
	require.NoError(t, first.Close())

	second := site.open(like(first))
	second.apply(structs.DeleteAllocation{ID: "a1"})
	second.awaitFree()
}

func TestEmptyArgumentsAreRefused(t *testing.T) {
	require.ErrorContains(t, newSite(t).open().Join(t.Context(), volclaim.Peer{}), "the server ID is empty")
	require.ErrorContains(t, volclaim.RecoverQuorumInMaintenance(volclaim.ServerConfig{}, onCall), "Dir is empty")
}

func TestDirectoryInUse(t *testing.T) {
	site := newSite(t)
	s := site.open()
	s.apply(world()...)

	_, err := volclaim.Open(s.cfg)
	require.ErrorIs(t, err, volclaim.ErrDirInUse)
	require.ErrorContains(t, err, s.cfg.Dir)
	require.ErrorIs(t, volclaim.RecoverQuorumInMaintenance(s.cfg, onCall), volclaim.ErrDirInUse)
	s.apply(volume("logs"))
}

func TestBadConfigClosesTheListener(t *testing.T) {
	file := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(file, nil, 0o600))
	for want, cfg := range map[string]volclaim.ServerConfig{
		"Dir is empty":       {},
		"not a directory":    {Dir: file},
		"is negative":        {Dir: t.TempDir(), Config: volclaim.Config{CallTimeout: -1}},
		"Bootstrap and Join": {Dir: t.TempDir(), Bootstrap: true, Join: []string{"no port"}},
	} {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		require.NoError(t, err)
		cfg.Listener = listener
		require.ErrorContains(t, errorOf(volclaim.Open(cfg)), want)
		require.ErrorIs(t, listener.Close(), net.ErrClosed, want)
	}
}

// waits are calls that block while a1's claim on db is not mounted.
func waits(ctx context.Context, e *volclaim.Engine) map[string]func() error {
	const far = 1 << 40
	return map[string]func() error{
		"Read": func() error { return errorOf(e.Read(ctx, volclaim.ReadOptions{Local: true, MinIndex: far})) },
		"Wait": func() error { return errorOf(e.Wait(ctx, func(*state.Snapshot) bool { return false })) },
		"WaitMounted": func() error {
			return errorOf(e.WaitMounted(ctx, volclaim.MountQuery{Allocation: "a1", ReadOptions: local}))
		},
		"WaitFree": func() error { return e.WaitFree(ctx, volclaim.FreeQuery{Volume: db, ReadOptions: local}) },
		"Events":   func() error { return errorOf(e.Events(ctx, volclaim.EventQuery{After: far})) },
	}
}

// requireStopEndsCalls wants every call to give an error, whether it was blocked
// when stop came or begins after it.
func requireStopEndsCalls(site *site, e shorthands, stop func(), want error) {
	t := site.t
	site.storage.Fail(storagesim.Fault{How: storagesim.Hang})
	e.apply(append(world(), place("a1", "n1"))...)
	eventually(t, "a driver hangs", func() bool { return site.storage.Calls(storagesim.Tally{}) > 0 })

	calls, blocked := waits(t.Context(), e.engine), map[string]<-chan error{}
	for name, call := range calls {
		blocked[name] = background(call)
	}
	for name, call := range waits(briefly(t), e.engine) {
		require.ErrorIs(t, call(), context.DeadlineExceeded, name)
	}
	stop()
	for name, done := range blocked {
		require.ErrorIs(t, receive(t, done), want, name)
	}

	calls["Apply"] = func() error { return errorOf(e.engine.Apply(t.Context(), volume("logs"))) }
	calls["a refused Apply"] = func() error { return errorOf(e.engine.Apply(t.Context(), place("a2", "n2"))) }
	calls["a local Read"] = func() error { return errorOf(e.engine.Read(t.Context(), local)) }
	calls["old Events"] = func() error { return errorOf(e.engine.Events(t.Context(), volclaim.EventQuery{})) }
	for name, call := range calls {
		err := call()
		require.ErrorIs(t, err, want, name)
		require.NotErrorIs(t, err, volclaim.ErrUnknownOutcome, name)
	}
}

func TestCloseLeavesNothingBehind(t *testing.T) {
	before := goleak.IgnoreCurrent()
	site := newSite(t)
	s := site.open(site.listening, founding)
	requireStopEndsCalls(site, s.shorthands, func() { require.NoError(t, s.Close()) }, volclaim.ErrClosed)

	ctx := t.Context()
	require.ErrorIs(t, errorOf(s.Members(ctx)), volclaim.ErrClosed)
	require.ErrorIs(t, s.WaitReady(ctx), volclaim.ErrClosed)
	require.ErrorIs(t, s.Backup(ctx, io.Discard), volclaim.ErrClosed)
	require.NoError(t, s.Err(), "closing is no failure")
	goleak.VerifyNone(t, before)
}

func TestCloseEndsTheWaitForALeader(t *testing.T) {
	site := newSite(t)
	s := site.open(site.listening) // nobody joins it
	write := background(func() error { return errorOf(s.Apply(t.Context(), volume("db"))) })
	var err error
	eventually(t, "the error says why", func() bool {
		_, err = s.Apply(briefly(t), volume("db"))
		return strings.Contains(fmt.Sprint(err), "no leader")
	})
	require.ErrorIs(t, err, context.DeadlineExceeded)
	require.NotErrorIs(t, err, volclaim.ErrUnknownOutcome)

	require.NoError(t, s.Close())
	require.ErrorIs(t, receive(t, write), volclaim.ErrClosed)
}

// Whenever Close strikes, a write that failed with a known outcome is not in
// the log, and one that succeeded is.
func TestCloseNeverHidesACommit(t *testing.T) {
	site := newSite(t)
	s := site.open()
	s.apply(world()...)
	const writers = 16
	var acknowledged atomic.Int64
	var done [writers]<-chan error
	var last [writers]int
	id := func(writer, n int) string { return fmt.Sprintf("v%d-%d", writer, n) }
	for w := range writers {
		done[w] = background(func() error {
			for ; ; last[w]++ {
				if _, err := s.Apply(t.Context(), volume(id(w, last[w]))); err != nil {
					return err
				}
				acknowledged.Add(1)
			}
		})
	}
	eventually(t, "writes flow", func() bool { return acknowledged.Load() > 100 })
	require.NoError(t, s.Close())

	snap := site.open(like(s)).read()
	for w := range writers {
		if err := receive(t, done[w]); !errors.Is(err, volclaim.ErrUnknownOutcome) {
			require.ErrorIs(t, err, volclaim.ErrClosed)
			require.False(t, has(snap, id(w, last[w])))
		}
		for n := range last[w] {
			require.True(t, has(snap, id(w, n)))
		}
	}
}

// tamperedLog lets a test see, change or fail the entries that a server stores.
type tamperedLog struct {
	raft.LogStore
	tamper *atomic.Pointer[func(*raft.Log) error]
}

func (l tamperedLog) StoreLogs(entries []*raft.Log) error {
	for _, entry := range entries {
		if tamper := l.tamper.Load(); tamper != nil && entry.Type == raft.LogCommand {
			if err := (*tamper)(entry); err != nil {
				return err
			}
		}
	}
	return l.LogStore.StoreLogs(entries)
}

func tampering() (_ option, set func(func(*raft.Log) error)) {
	tamper := new(atomic.Pointer[func(*raft.Log) error])
	return func(cfg *volclaim.ServerConfig) {
		raftnode.HooksOf(cfg).LogStore = func(store raft.LogStore) raft.LogStore { return tamperedLog{store, tamper} }
	}, func(f func(*raft.Log) error) { tamper.Store(&f) }
}

func garble(entry *raft.Log) error {
	entry.Data = []byte("not an entry")
	return nil
}

func TestFailureEndsEveryCall(t *testing.T) {
	errDisk := errors.New("the disk is gone")
	for name, c := range map[string]struct {
		tamper func(*raft.Log) error
		cause  error
	}{
		"a halted FSM":   {garble, state.ErrHalted},
		"a failing disk": {func(*raft.Log) error { return errDisk }, errDisk},
	} {
		t.Run(name, func(t *testing.T) {
			site := newSite(t)
			hook, tamper := tampering()
			s := site.open(hook)
			requireStopEndsCalls(site, s.shorthands, func() {
				tamper(c.tamper)
				_, err := s.Apply(bounded(t), volume("last"))
				receive(t, s.Failed())
				require.Error(t, err)
			}, c.cause)
			require.ErrorIs(t, s.Err(), c.cause)
			require.ErrorIs(t, s.Backup(bounded(t), io.Discard), c.cause)
			require.Contains(t, site.logs.String(), "level=ERROR")
		})
	}
}

// The entry is never skipped: the directory halts again until a release knows it.
func TestHaltOutlivesAReopen(t *testing.T) {
	site := newSite(t)
	hook, tamper := tampering()
	s := site.open(hook)
	s.apply(world()...)
	tamper(garble)
	require.ErrorIs(t, errorOf(s.Apply(bounded(t), volume("logs"))), volclaim.ErrUnknownOutcome)
	require.NoError(t, s.Close())

	again := site.open(like(s))
	receive(t, again.Failed())
	require.ErrorIs(t, again.Err(), fsm.ErrCorrupt)
	require.NoError(t, again.Close())
	require.ErrorContains(t, volclaim.RecoverQuorumInMaintenance(s.cfg, onCall), "has halted")
}

func TestMissingDriverIsExplained(t *testing.T) {
	s := newSite(t).open(func(cfg *volclaim.ServerConfig) { cfg.ControllerDriver = nil })
	s.apply(append(world(), place("a1", "n1"))...)
	require.Contains(t, awaitBlocker(s.shorthands, structs.ObstacleCallFailing).LastError, "no controller driver")
}

func TestCallTimeout(t *testing.T) {
	site := newSite(t)
	site.storage.Fail(storagesim.Fault{How: storagesim.Hang})
	s := site.open(func(cfg *volclaim.ServerConfig) { cfg.CallTimeout = 10 * time.Millisecond })
	s.apply(append(world(), structs.SetPolicy{SettleTime: time.Hour}, place("a1", "n1"))...)
	require.Contains(t, awaitBlocker(s.shorthands, structs.ObstacleCallFailing).LastError, "deadline exceeded")
}
