package raftnode

import (
	"context"
	"flag"
	"fmt"
	"io"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const megabyte = 1_000_000

var largest = flag.Bool("largest", false, "send an entry of the greatest size over the slow link, not one of 12 MB")

func forMinutes(t *testing.T, minutes int) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), time.Duration(minutes)*time.Minute)
	t.Cleanup(cancel)
	return ctx
}

// sizeFSM keeps only the sizes of its entries.
type sizeFSM struct{ listFSM }

func (f *sizeFSM) Apply(entry *raft.Log) any {
	return f.listFSM.Apply(&raft.Log{Data: fmt.Append(nil, len(entry.Data))})
}

func keepingSizes(c *Config) { c.FSM, c.SnapshotBytes = new(sizeFSM), 1<<30 }

func (r *rig) sizes(t *testing.T) []string {
	require.NoError(t, r.awaitCurrent(forMinutes(t, 10)))
	return r.cfg.FSM.(*sizeFSM).list()
}

func TestALargeEntryCommitsOnASlowLink(t *testing.T) {
	onMemNet(t, func(t *testing.T, m *memNet) {
		size := 12 * megabyte
		if *largest {
			size = MaxRequest
		}
		a, b, c := trio(t, m.option, keepingSizes)
		term := a.raft.CurrentTerm()
		m.set(func() { m.rate = megabyte })
		_, err := b.OnLeader(forMinutes(t, 10), make([]byte, size))
		require.NoError(t, err)
		b.write(t, "later")
		require.Equal(t, []string{fmt.Sprint(size), "5"}, c.sizes(t))
		require.Equal(t, term, c.raft.CurrentTerm(), "the heartbeats got through")
	})
}

func TestAServerJoinsBehindLargeEntries(t *testing.T) {
	for name, degrade := range map[string]func(*memNet){
		"over a slow link":            func(m *memNet) { m.rate = megabyte },
		"over connections that break": func(m *memNet) { m.quota = 3 * megabyte },
	} {
		t.Run(name, func(t *testing.T) {
			onMemNet(t, func(t *testing.T, m *memNet) {
				a := ready(t, as("a"), founding, m.option, keepingSizes)
				a.write(t, slices.Repeat([]string{strings.Repeat("x", megabyte/2)}, 24)...)
				m.set(func() { degrade(m) })
				b := start(t, as("b"), joining(a), m.option, keepingSizes)
				require.NoError(t, b.WaitReady(forMinutes(t, 1)))
				b.write(t, "later")
				require.Len(t, b.sizes(t), 25)
			})
		})
	}
}

// allocatedBy returns how many bytes the whole process allocates during f.
func allocatedBy(f func()) int {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	return int(after.TotalAlloc - before.TotalAlloc)
}

func TestALargeEntryCostsASmallMultipleOfItsSize(t *testing.T) {
	onMemNet(t, func(t *testing.T, m *memNet) {
		const size = 30 * megabyte
		a := ready(t, as("a"), founding, m.option, keepingSizes)
		b := ready(t, as("b"), joining(a), m.option, keepingSizes)
		entry := make([]byte, size)
		requireMultiple := func(what string, limit int, f func()) {
			multiple := allocatedBy(f) / size
			t.Logf("%s allocates %d times the entry", what, multiple)
			assert.LessOrEqual(t, multiple, limit, what)
		}
		readBack := func(r *rig) func() {
			return func() {
				var read raft.Log
				require.NoError(t, r.store.logs.GetLog(a.raft.LastIndex(), &read))
				require.Len(t, read.Data, size)
			}
		}
		requireMultiple("committing on two servers", 15, func() {
			_, err := a.Propose(testContext(t), entry)
			require.NoError(t, err)
		})
		require.NoError(t, a.store.logs.DeleteRange(0, 0)) // which empties the cache
		requireMultiple("reading it from the disk", 2, readBack(a))
		require.NoError(t, b.Close())
		requireMultiple("opening the directory again", 5, func() { start(t, in(b.dir), as("b"), m.option, keepingSizes) })
	})
}

// deposeWithATail cuts the leader off while it takes entries that will never commit, and returns the next leader.
func deposeWithATail(t *testing.T, m *memNet, entries int, old *rig, others ...*rig) *rig {
	m.isolate(old.ID())
	last := old.raft.LastIndex()
	var writers sync.WaitGroup
	for range entries {
		writers.Go(func() {
			_, err := old.Propose(testContext(t), []byte("never committed"))
			assert.ErrorIs(t, err, ErrUnknownOutcome)
		})
	}
	writers.Wait()
	require.EqualValues(t, entries, old.raft.LastIndex()-last)
	return leaderOf(t, others...)
}

func leaderOf(t *testing.T, rigs ...*rig) *rig {
	var i int
	eventually(t, "a leader", func() bool {
		i = slices.IndexFunc(rigs, (*rig).Leading)
		return i >= 0
	})
	return rigs[i]
}

func TestADeposedLeaderCatchesUpAfterARestore(t *testing.T) {
	onMemNet(t, func(t *testing.T, m *memNet) {
		a, b, c := trio(t, m.option)
		next := deposeWithATail(t, m, 50, a, b, c)
		require.NoError(t, next.restoreText(t, `["restored"]`))
		assert.Greater(t, next.store.snapshots.newestIndex(), a.raft.LastIndex(), "which a server of the first release needs")
		next.write(t, "after")
		m.isolate("")
		a.requireState(t, "restored", "after")
	})
}

// With no restore, the same befalls a tail that reaches past all the log that the next leader has kept.
func TestADeposedLeaderCatchesUpFromASnapshotWithinItsTail(t *testing.T) {
	for name, beyond := range map[string]uint64{"that ends at the snapshot": 0, "that goes on": 3, "that is compacted": 30} {
		t.Run(name, func(t *testing.T) {
			onMemNet(t, func(t *testing.T, m *memNet) {
				a, b, c := trio(t, m.option, func(c *Config) {
					if c.ID == "a" {
						c.SnapshotEntries = 20
					}
				})
				next := deposeWithATail(t, m, 40, a, b, c)
				var want []string
				for next.raft.LastIndex() < a.raft.LastIndex()-beyond {
					want = append(want, fmt.Sprint("e", len(want)))
					next.write(t, want[len(want)-1])
				}
				settings := next.raft.ReloadableConfig()
				settings.TrailingLogs = 1
				require.NoError(t, next.raft.ReloadConfig(settings))
				next.snapshot(t)
				next.write(t, "after")
				want = append(want, "after")
				m.isolate("")
				a.requireState(t, want...)

				// It passes on nothing of its tail.
				require.NoError(t, a.TransferLeadership(testContext(t), "a"))
				first, err := a.store.logs.FirstIndex()
				require.NoError(t, err)
				require.Greater(t, first, next.store.snapshots.newestIndex())
				ready(t, as("d"), joining(a), m.option).requireState(t, want...)
			})
		})
	}
}

// pausingSnapshots calls pause before each write to a snapshot.
type pausingSnapshots struct {
	raft.SnapshotStore
	pause func(data []byte)
}

type pausingSink struct {
	raft.SnapshotSink
	pause func(data []byte)
}

func (s pausingSnapshots) Create(v raft.SnapshotVersion, index, term uint64, c raft.Configuration, at uint64, t raft.Transport) (raft.SnapshotSink, error) {
	sink, err := s.SnapshotStore.Create(v, index, term, c, at, t)
	return pausingSink{sink, s.pause}, err
}

func (s pausingSink) Write(p []byte) (int, error) {
	s.pause(p)
	return s.SnapshotSink.Write(p)
}

// pausingAt holds up snapshots, by their server and how they begin.
func pausingAt(gates map[string]*gate) option {
	return func(c *Config) {
		c.Hooks.SnapshotStore = func(s raft.SnapshotStore) raft.SnapshotStore {
			return pausingSnapshots{s, func(data []byte) {
				for prefix, g := range gates {
					if strings.HasPrefix(c.ID+" "+string(data), prefix) {
						g.pass()
					}
				}
			}}
		}
	}
}

func TestASnapshotThatARestoreSupersededFails(t *testing.T) {
	onMemNet(t, func(t *testing.T, m *memNet) {
		routine, installing := newGate(), newGate()
		a, b, c := trio(t, m.option, pausingAt(map[string]*gate{`a ["old`: routine, `b ["restored`: installing, `c ["restored`: installing}))
		a.write(t, "old")
		superseded := background(func() error { return a.raft.Snapshot().Error() })
		receive(t, routine.reached)
		restored := background(func() error { return a.restoreText(t, `["restored"]`) })
		receive(t, installing.reached)
		routine.open()
		assert.ErrorContains(t, receive(t, superseded), "superseded")
		installing.open()
		require.NoError(t, receive(t, restored))
		b.write(t, "after")
		for _, r := range []*rig{a, b, c} {
			r.requireState(t, "restored", "after")
		}
	})
}

// Raft would let it go on with the restored state, beside a cluster that has the old one.
func TestARestoreThatNoQuorumGotFailsItsServer(t *testing.T) {
	onMemNet(t, func(t *testing.T, m *memNet) {
		g := newGate()
		a, b, c := trio(t, m.option, pausingAt(map[string]*gate{`a ["restored`: g}))
		a.write(t, "old")
		restored := background(func() error { return a.restoreText(t, `["restored"]`) })
		receive(t, g.reached)
		m.isolate("a")
		g.open()
		require.ErrorIs(t, receive(t, restored), ErrUnknownOutcome)
		leaderOf(t, b, c).write(t, "after")
		m.isolate("")
		receive(t, a.Failed())
		require.ErrorContains(t, a.Err(), "again with an empty directory")
		c.requireState(t, "old", "after")
	})
}

func TestAFollowerOutlivesALeaderThatVanishesInMidSnapshot(t *testing.T) {
	onMemNet(t, func(t *testing.T, m *memNet) {
		a, b, c := trio(t, m.option, snapshotEvery(4))
		m.isolate("c")
		want := append(numbered(20), strings.Repeat("x", megabyte), "last")
		a.write(t, want...)
		a.snapshot(t)
		m.set(func() {
			m.isolated = ""
			m.onWrite = func(to string, sent int) {
				if to == "c" && sent > megabyte/2 {
					m.isolated, m.onWrite = "a", nil
				}
			}
		})
		leaderOf(t, b) // which needs c's vote
		c.requireState(t, want...)
	})
}

func TestForwardedCallsShareABoundedNumberOfConnections(t *testing.T) {
	onMemNet(t, func(t *testing.T, m *memNet) {
		const callers = 3000
		var served atomic.Int64
		g := newGate()
		a := ready(t, as("a"), founding, m.option, handling(func(_ context.Context, request []byte) ([]byte, error) {
			if len(request) > 0 {
				g.pass()
				served.Add(1)
			}
			return nil, nil
		}))
		b := ready(t, as("b"), joining(a), m.option)
		var writers sync.WaitGroup
		for range callers {
			writers.Go(func() {
				_, err := b.OnLeader(testContext(t), []byte("write"))
				assert.NoError(t, err)
			})
		}
		synctest.Wait()

		// Behind them, a write that gives up has had no effect, and other calls do not wait.
		_, err := b.OnLeader(shortly(t), []byte("write"))
		assert.ErrorIs(t, err, context.DeadlineExceeded)
		assert.NotErrorIs(t, err, ErrUnknownOutcome)
		_, err = b.ReadOnLeader(shortly(t), nil)
		assert.NoError(t, err)
		assert.NoError(t, b.Backup(shortly(t), io.Discard))

		g.open()
		writers.Wait()
		assert.EqualValues(t, callers, served.Load())
		m.set(func() { assert.Less(t, m.dials["b"], 140) })
	})
}
