package faulttest

import (
	"context"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"
	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim"
	"github.com/volclaim/volclaim/internal/server/raftnode"
	"github.com/volclaim/volclaim/internal/sim/storagesim"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

var (
	rounds = flag.Int("rounds", 1, "how many clusters of each size TestHistories takes through every fault")
	seed   = flag.Uint64("seed", 1, "the seed of the first round, and of the kills")
)

const (
	clients         = 8
	snapshotEntries = 48
)

var contended = []string{"v0", "v1", "v2", "v3"}

// trial is one cluster under load.
type trial struct {
	*cluster
	history *history
	storage *storagesim.Storage
	random  *rand.Rand // picks the faults

	// calling is held shared during each client's turn, so that holding it alone pauses them.
	calling sync.RWMutex

	installs, lateCalls atomic.Int64
}

// Each fault ends by healing itself, and lasts for an amount of work, not of time.
var faults = map[string]func(*trial){
	"isolate the leader": func(tr *trial) { tr.splitWhile(isolating(tr.leader()), tr.progress) },
	"isolate a minority": func(tr *trial) { tr.splitWhile(isolating(tr.minority()...), tr.progress) },
	"deafen the leader": func(tr *trial) {
		leader := tr.leader()
		tr.splitWhile(func(_, to string) bool { return to == leader }, tr.progress)
	},
	"cut links at random": func(tr *trial) {
		cut := map[[2]string]bool{}
		for range 2 * len(tr.ids) {
			pair := tr.shuffled()
			cut[[2]string{pair[0], pair[1]}] = true
		}
		tr.splitWhile(func(from, to string) bool { return cut[[2]string{from, to}] }, tr.attempts)
	},
	"slow every link": func(tr *trial) {
		tr.throttle(50_000)
		defer tr.throttle(0)
		tr.progress()
	},
	"step the clocks": func(tr *trial) {
		ahead := tr.leader()
		tr.setClock(ahead, 24*time.Hour)
		tr.attempts()
		for _, id := range tr.others(ahead) {
			tr.setClock(id, -time.Hour)
		}
		tr.splitWhile(isolating(ahead), tr.progress)
		for _, id := range tr.ids {
			tr.setClock(id, 0)
		}
	},
	"restore": (*trial).restore,
	"hand over": func(tr *trial) {
		// It may lose a race with an election, which serves as well.
		_ = tr.server(tr.shuffled()[0]).TransferLeadership(within(tr.t, 5*election), "")
	},
	"restart the leader": func(tr *trial) { tr.stopWhile(tr.progress, tr.leader()) },
	"restart all":        func(tr *trial) { tr.stopWhile(func() {}, tr.shuffled()...) },
	"leave a minority behind": func(tr *trial) {
		for installs := tr.installs.Load(); tr.installs.Load() == installs; {
			behind := tr.minority()
			tr.stopWhile(func() { tr.awaitOutcomes(10*snapshotEntries, accepted) }, behind...)
			tr.read(behind[0])
		}
	},
}

// restore puts back a fresh backup, while a deposed leader is cut off with entries that never commit.
// The clients pause and the watcher is stopped first, so the history and storage must see no change.
func (tr *trial) restore() {
	deposed := tr.leader()
	tr.split(isolating(deposed))
	defer tr.split(nil)
	tr.progress()

	tr.calling.Lock()
	defer tr.calling.Unlock()
	survivor := tr.others(deposed)[0]
	tr.apply(survivor, structs.StartMaintenance{Decision: operator})
	tr.restoreOnLeader(tr.others(deposed), tr.backup(survivor))
	tr.resume(survivor)
}

func (tr *trial) shuffled() []string {
	ids := slices.Clone(tr.ids)
	tr.random.Shuffle(len(ids), func(i, j int) { ids[i], ids[j] = ids[j], ids[i] })
	return ids
}

func (tr *trial) minority() []string { return tr.shuffled()[:len(tr.ids)/2] }

func (tr *trial) splitWhile(cut partition, wait func()) {
	tr.split(cut)
	defer tr.split(nil)
	wait()
}

func (tr *trial) stopWhile(wait func(), ids ...string) {
	tr.stop(ids...)
	wait()
	tr.start(ids...)
}

// progress needs a quorum, and attempts does not.
func (tr *trial) progress() { tr.awaitOutcomes(150, accepted) }
func (tr *trial) attempts() { tr.awaitOutcomes(2*clients, accepted, failed, unknown) }

func (tr *trial) awaitOutcomes(n int, outcomes ...outcome) {
	goal := tr.history.count(outcomes...) + n
	eventually(tr.t, fmt.Sprint(n, outcomes), func() bool { return tr.history.count(outcomes...) >= goal })
}

// stubborn is a driver that takes a while, and that nobody can call off: its
// call lands even after its server was deposed. It does keep the host's duty not
// to land past the deadline.
func (tr *trial) stubborn(ctx context.Context, _ structs.Call, land func() error) error {
	time.Sleep(time.Duration(rand.ExpFloat64() * float64(2*time.Millisecond)))
	if deadline, _ := ctx.Deadline(); time.Now().After(deadline) {
		return context.DeadlineExceeded
	}
	if ctx.Err() != nil {
		tr.lateCalls.Add(1)
	}
	return land()
}

// installCounter tells a snapshot that the leader sent by its being ahead of all that the server has.
type installCounter struct {
	raft.SnapshotStore
	logs     func() raft.LogStore
	installs *atomic.Int64
}

func (s installCounter) Create(v raft.SnapshotVersion, index, term uint64, c raft.Configuration, at uint64, t raft.Transport) (raft.SnapshotSink, error) {
	last, _ := s.logs().LastIndex()
	if held, _ := s.List(); index > last && (len(held) == 0 || index > held[0].Index) {
		s.installs.Add(1)
	}
	return s.SnapshotStore.Create(v, index, term, c, at, t)
}

func (tr *trial) configure(cfg *volclaim.ServerConfig) {
	driver{tr.storage, tr.stubborn}.install(cfg)
	cfg.CallTimeout, cfg.SnapshotEntries = election, snapshotEntries
	var logs raft.LogStore
	hooks := raftnode.HooksOf(cfg)
	hooks.LogStore = func(s raft.LogStore) raft.LogStore { logs = s; return s }
	hooks.SnapshotStore = func(s raft.SnapshotStore) raft.SnapshotStore {
		return installCounter{s, func() raft.LogStore { return logs }, &tr.installs}
	}
}

// client calls until ctx ends. It often moves to another server, and always after an error.
func (tr *trial) client(ctx context.Context, name string, random *rand.Rand) {
	var server *volclaim.Server
	for serial := 0; ctx.Err() == nil; serial++ {
		for server == nil || random.IntN(20) == 0 {
			server = tr.server(tr.ids[random.IntN(len(tr.ids))])
			if ctx.Err() != nil {
				return
			}
		}
		in := request{Volume: contended[random.IntN(len(contended))], Place: fmt.Sprint(name, "-", serial), Node: nodes[random.IntN(len(nodes))]}
		if !tr.visit(ctx, server, in, random) {
			server = nil
		}
	}
}

// visit reads a volume, and then ends an allocation that has it, replaces one,
// or just claims. It reports whether the server answered.
func (tr *trial) visit(ctx context.Context, server *volclaim.Server, in request, random *rand.Rand) bool {
	tr.calling.RLock()
	defer tr.calling.RUnlock()
	ctx, cancel := context.WithTimeout(ctx, 2*election)
	defer cancel()
	seen, live := tr.history.read(ctx, server, in.Volume, volclaim.ReadOptions{})
	switch choice := random.IntN(10); {
	case seen.Outcome == failed:
		return false
	case choice < 3 && len(live) > 0:
		in = request{Volume: in.Volume, End: live[0]}
		tr.storage.EndAllocation(in.End)
	case choice < 4:
		in.Stop = seen.Holder
		fallthrough
	default:
		tr.storage.StartAllocation(in.Place, in.Node)
	}
	result := tr.history.write(ctx, tr.t, server, in)
	return result == accepted || result == inUse
}

// releaseAll ends every allocation. A claim whose outcome was unknown may still
// arrive, so it goes on until a pass finds none.
func (tr *trial) releaseAll() {
	for found := true; found; {
		found = false
		for _, volume := range contended {
			ctx, server := within(tr.t, patience), tr.server("s0")
			seen, live := tr.history.read(ctx, server, volume, volclaim.ReadOptions{})
			require.Equal(tr.t, accepted, seen.Outcome)
			for _, id := range live {
				found = true
				tr.storage.EndAllocation(id)
				tr.history.write(ctx, tr.t, server, request{Volume: volume, End: id})
			}
		}
	}
	for _, volume := range contended {
		tr.requireReleased("s0", tr.storage, volume)
	}
	_, err := tr.server("s0").Wait(within(tr.t, patience), func(s *state.Snapshot) bool {
		leftovers, err := s.Leftovers(state.Paging{})
		return err == nil && len(leftovers.Items) == 0
	})
	require.NoError(tr.t, err)
}

// doctored returns a history in which the first read after an acknowledged
// claim and its end still sees that claim. It stops there, as the search for an
// order that does not exist is exponential in the unknown outcomes.
func (h *history) doctored() *history {
	placed, ended := map[string]int64{}, map[string]porcupine.Operation{}
	for i, op := range h.operations {
		switch in := op.Input.(request); {
		case op.Output.(response).Outcome != accepted:
		case in.Place != "":
			placed[in.Place] = op.Return
		case in.End != "" && placed[in.End] != 0 && placed[in.End] < op.Call:
			ended[in.Volume] = op
		case in.reads() && ended[in.Volume].Return != 0 && ended[in.Volume].Return < op.Call:
			lie := &history{operations: slices.Clone(h.operations)}
			lie.operations[i].Output = response{accepted, ended[in.Volume].Input.(request).End}
			return lie
		}
	}
	return h
}

func runTrial(t *testing.T, size int, seed uint64, totals map[string]int) {
	tr := &trial{history: newHistory(), storage: storagesim.New(storagesim.Config{}), random: rand.New(rand.NewPCG(seed, 0))}
	tr.cluster = newCluster(t, size, tr.configure)
	tr.apply("s0", fleet(4*election, structs.SingleNodeWriter, contended...)...)

	var load sync.WaitGroup
	ctx, stop := context.WithCancel(t.Context())
	defer load.Wait()
	defer stop()
	for i := range uint64(clients) {
		load.Go(func() { tr.client(ctx, fmt.Sprint("c", i), rand.New(rand.NewPCG(seed, i+1))) })
	}
	names := slices.Sorted(maps.Keys(faults))
	for _, i := range tr.random.Perm(len(names)) {
		// Strike while storage is at work, and not while all waits for the last fault to settle.
		mounts := storagesim.Tally{Call: structs.CallMount}
		before := tr.storage.Calls(mounts)
		tr.progress()
		eventually(t, "a mount", func() bool { return tr.storage.Calls(mounts) > before })
		faults[names[i]](tr)
	}
	tr.progress()
	stop()
	load.Wait()

	tr.releaseAll()
	tr.agreed()
	require.NoError(t, tr.storage.Err())
	require.Equal(t, porcupine.Ok, tr.history.check())
	require.Equal(t, porcupine.Illegal, tr.history.doctored().check())

	totals["faults"] += len(names)
	totals["operations checked"] += len(tr.history.operations)
	totals["refused as in use"] += tr.history.count(inUse)
	totals["unknown outcomes"] += tr.history.count(unknown)
	totals["failed with no effect"] += tr.history.count(failed)
	totals["snapshot installs"] += int(tr.installs.Load())
	totals["storage calls"] += tr.storage.Calls(storagesim.Tally{})
	totals["calls that landed after their term"] += int(tr.lateCalls.Load())
}

func TestHistoriesAreLinearizableAndStorageIsNeverShared(t *testing.T) {
	t.Parallel()
	totals := map[string]int{}
	for round := range uint64(*rounds) {
		for _, size := range []int{3, 5} {
			t.Run(fmt.Sprintf("servers=%d,seed=%d", size, *seed+round), func(t *testing.T) { runTrial(t, size, *seed+round, totals) })
		}
	}
	for _, name := range slices.Sorted(maps.Keys(totals)) {
		t.Logf("%s: %d", name, totals[name])
	}
}
