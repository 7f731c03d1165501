package raftnode

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestClusterOfOneLeadsAtOnceAndReopens(t *testing.T) {
	// With this timeout it leads only if it does not wait for an election.
	slow := func(c *Config) { c.ElectionTimeout = time.Hour }
	first := ready(t, slow, in(filepath.Join(t.TempDir(), "new [dir] *")))
	require.Nil(t, first.network.listener)
	require.Empty(t, first.Address())
	response, err := first.Propose(testContext(t), []byte("one"))
	require.NoError(t, err)
	require.Equal(t, 1, response)
	first.snapshot(t)
	first.write(t, "two")
	require.NoError(t, first.Close())
	require.NoError(t, first.Close())

	again := ready(t, slow, in(first.dir))
	require.Equal(t, first.ID(), again.ID())
	require.Equal(t, []string{"one", "two"}, again.fsm.list())
	require.NoError(t, again.Close())
	require.Empty(t, first.logs.String()+again.logs.String())
}

func TestDirectoryHasOneOwner(t *testing.T) {
	owner := ready(t, as("a"))
	_, err := tryStart(t, in(owner.dir))
	require.ErrorIs(t, err, ErrDirInUse)
	require.ErrorIs(t, Recover(Config{Dir: owner.dir, FSM: new(listFSM)}, []Server{{}}), ErrDirInUse)
	require.NoError(t, owner.Close())

	_, err = tryStart(t, in(owner.dir), as("b"))
	require.ErrorContains(t, err, `belongs to server "a", not "b"`)
	ready(t, in(owner.dir), as("a"))
}

func TestEveryFaultOfAConfigIsNamed(t *testing.T) {
	_, err := Open(Config{ID: "a\x00", Bootstrap: true, Join: []string{"nowhere", "h:0"}, Advertise: ":1", ElectionTimeout: -1})
	for _, want := range []string{
		"Dir is empty", "FSM is nil", "control characters", "Bootstrap and Join", "not host:port",
		"needs a port", "names no host", "ElectionTimeout", "need Listen",
	} {
		require.ErrorContains(t, err, want)
	}
}

func TestOpenSweepsWhatACrashLeft(t *testing.T) {
	dir := t.TempDir()
	left := []string{filepath.Join(dir, "restore-1.tmp"), filepath.Join(dir, "snapshots", "1-2-3.tmp")}
	foreign := filepath.Join(dir, "notes.tmp")
	for _, path := range append(left, foreign) {
		require.NoError(t, os.MkdirAll(path, 0o700))
	}
	ready(t, in(dir))
	require.NoDirExists(t, left[0])
	require.NoDirExists(t, left[1])
	require.DirExists(t, foreign)
}

func TestProposeSaysWhatIsCertain(t *testing.T) {
	_, err := start(t, listening).Propose(testContext(t), nil)
	require.ErrorIs(t, err, ErrNotLeader)

	g := newGate()
	r := ready(t, on(g.fsm()))
	_, err = r.Propose(testContext(t), make([]byte, MaxRequest+1))
	require.ErrorIs(t, err, ErrTooLarge)

	ctx, cancel := context.WithCancel(t.Context())
	done := background(func() error { _, err := r.Propose(ctx, []byte("slow")); return err })
	receive(t, g.reached)
	cancel()
	err = receive(t, done)
	require.ErrorIs(t, err, ErrUnknownOutcome)
	require.ErrorIs(t, err, context.Canceled)

	_, err = r.Propose(ctx, []byte("never sent"))
	require.Equal(t, context.Canceled, err)
	g.open()
	r.requireState(t, "slow")

	require.NoError(t, r.Close())
	_, err = r.Propose(testContext(t), nil)
	require.Equal(t, ErrClosed, err)
}

// Raft never resolves the futures that are queued for the FSM at shutdown. TestMain finds a waiter that stays.
func TestCloseReleasesQueuedProposals(t *testing.T) {
	g := newGate()
	r := ready(t, on(g.fsm()))
	var results []<-chan error
	for range 20 {
		last := r.raft.LastIndex()
		results = append(results, background(func() error { _, err := r.Propose(context.Background(), []byte("x")); return err }))
		eventually(t, "queued", func() bool { return r.raft.AppliedIndex() > last })
	}
	closed := background(r.Close)
	for _, result := range results {
		err := receive(t, result)
		require.ErrorIs(t, err, ErrUnknownOutcome)
		require.NotErrorIs(t, err, ErrClosed)
	}
	eventually(t, "shutdown", func() bool { return r.raft.State() == raft.Shutdown })
	g.open()
	require.NoError(t, receive(t, closed))
}

// await and serveRaft rest on what one version of raft does inside. Before you change
// this one, read the next one's future.go, net_transport.go and appendEntries.
func TestRaftIsOfTheVersionThatWasRead(t *testing.T) {
	version, err := exec.CommandContext(t.Context(), "go", "list", "-m", "-f", "{{.Version}}", "github.com/hashicorp/raft").Output()
	require.NoError(t, err)
	require.Equal(t, "v1.7.3\n", string(version))
}

func TestRaftFuturesHaveTheFieldThatEndsAWait(t *testing.T) {
	r := ready(t)
	for _, future := range []raft.Future{r.raft.Apply(nil, 0), r.raft.Barrier(0), r.raft.RemoveServer("x", 0, 0), r.raft.LeadershipTransfer()} {
		require.NotNil(t, shutdownField(reflect.TypeOf(future).Elem()), "%T", future)
	}
}

type plainFuture struct{ gate *gate }

func (f *plainFuture) Error() error {
	f.gate.pass()
	return nil
}

func TestAFutureWithoutThatFieldCanBeAbandonedToo(t *testing.T) {
	r, future := ready(t), &plainFuture{newGate()}
	require.ErrorIs(t, r.await(shortly(t), future), raft.ErrRaftShutdown)
	future.gate.open()
	require.NoError(t, r.await(testContext(t), future))
}

func TestProposeGetsOutOfAHungDisk(t *testing.T) {
	var disk faultyDisk
	r, g := ready(t, disk.option), newGate()
	disk.set("StoreLogs", func() error { g.pass(); return nil })
	first := background(func() error { _, err := r.Propose(testContext(t), []byte("first")); return err })
	receive(t, g.reached)
	_, err := r.Propose(shortly(t), []byte("second"))
	require.Equal(t, context.DeadlineExceeded, err)
	g.open()
	require.NoError(t, receive(t, first))
	r.requireState(t, "first")
}

type batchFSM struct {
	listFSM
	short atomic.Bool
}

func (f *batchFSM) ApplyBatch(entries []*raft.Log) []any {
	var responses []any
	for _, entry := range entries {
		if !f.short.Load() {
			responses = append(responses, "batched "+string(entry.Data))
		}
	}
	return responses
}

func TestBatchingFSM(t *testing.T) {
	fsm := new(batchFSM)
	r := ready(t, func(c *Config) { c.FSM = fsm })
	var callers sync.WaitGroup
	for _, entry := range numbered(50) {
		callers.Go(func() {
			response, err := r.Propose(testContext(t), []byte(entry))
			assert.NoError(t, err)
			assert.Equal(t, "batched "+entry, response)
		})
	}
	callers.Wait()

	fsm.short.Store(true) // Raft would panic.
	_, err := r.Propose(testContext(t), nil)
	require.ErrorIs(t, err, ErrUnknownOutcome)
	require.ErrorContains(t, r.Err(), "0 responses to 1 entries")
}

func TestAFewLargeEntriesAreCompacted(t *testing.T) {
	r := ready(t, func(c *Config) { c.SnapshotBytes = 4 << 10 })
	eventually(t, "compaction", func() bool {
		_, err := r.Propose(testContext(t), []byte(strings.Repeat("x", 2<<10)))
		first, indexErr := r.store.logs.FirstIndex()
		return errors.Join(err, indexErr) == nil && first > 5
	})
	require.EqualValues(t, 2, r.raft.ReloadableConfig().TrailingLogs)
}

// BenchmarkPropose compares Propose with the raft call beneath it. The log is in memory, so that fsync hides nothing.
func BenchmarkPropose(b *testing.B) {
	entry := make([]byte, 150)
	for name, propose := range map[string]func(context.Context, *rig) error{
		"raft": func(_ context.Context, r *rig) error { return r.raft.Apply(entry, 0).Error() },
		"node": func(ctx context.Context, r *rig) error { _, err := r.Propose(ctx, entry); return err },
	} {
		b.Run(name, func(b *testing.B) {
			r, ctx := ready(b, func(c *Config) {
				c.FSM = new(batchFSM)
				c.Hooks.LogStore = func(raft.LogStore) raft.LogStore { return raft.NewInmemStore() }
			}), testContext(b)
			b.ReportAllocs()
			for b.Loop() {
				if err := propose(ctx, r); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

func BenchmarkOpenUntilLeading(b *testing.B) {
	for b.Loop() {
		require.NoError(b, ready(b).Close())
	}
}

// BenchmarkProposeToThree has 64 callers per core commit to three servers, with fsync.
func BenchmarkProposeToThree(b *testing.B) {
	leader, _, _ := trio(b, func(c *Config) { c.FSM, c.ElectionTimeout = new(batchFSM), 5*time.Second })
	ctx, entry := testContext(b), make([]byte, 150)
	b.SetParallelism(64)
	b.ResetTimer()
	b.RunParallel(func(pb *testing.PB) {
		for pb.Next() {
			if _, err := leader.Propose(ctx, entry); err != nil {
				b.Error(err)
			}
		}
	})
}
