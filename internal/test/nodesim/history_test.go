package nodesim

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

var (
	histories = flag.Int("histories", 25, "how many histories to play")
	firstSeed = flag.Uint64("seed", 1, "the seed of the first history")
	only      = flag.String("faults", "", "draw only from these faults, separated by commas")
	diaries   = flag.String("diaries", "", "write what happened in each history that fails to a file in this directory")
)

const (
	// The faults of a history begin within stormTime.
	maxFaults = 4
	stormTime = 45 * time.Second

	// patience is what volclaim gets for each of its last two tasks. It covers the longest backoff.
	patience = 12 * time.Minute
)

// A history runs fastest on one core. On several, Go 1.26's race detector also crashes
// when two goroutines on a fake clock read timers that are already due.
func TestMain(m *testing.M) {
	runtime.GOMAXPROCS(1)
	m.Run()
}

func TestHistories(t *testing.T) {
	table := faults
	if *only != "" {
		names := strings.Split(*only, ",")
		table = slices.DeleteFunc(slices.Clone(faults), func(f fault) bool { return !slices.Contains(names, f.name) })
		require.Len(t, table, len(names), "-faults names one that does not exist")
	}
	var total tally
	for seed := *firstSeed; seed < *firstSeed+uint64(*histories); seed++ {
		var w *world
		synctest.Test(t, func(*testing.T) { w = play(seed, table) })
		if *histories == 1 {
			t.Log("\n" + w.diary.text.String())
		}
		if w.breach != "" {
			t.Errorf("-seed %d: %s: %s; after %v", seed, w.breach, w.verdict, w.struck)
		}
		if w.breach != "" && *diaries != "" {
			require.NoError(t, os.WriteFile(filepath.Join(*diaries, fmt.Sprint(seed, ".txt")), []byte(w.diary.text.String()), 0o600))
		}
		total.add(w)
	}
	t.Logf("%d histories: %+v", *histories, total)
}

type tally struct {
	Faults, Writers, Resets int
	Time                    time.Duration
}

func (t *tally) add(w *world) {
	t.Faults += len(w.struck)
	t.Writers += w.writersStarted
	t.Resets += w.resets
	t.Time += w.lasted.Round(time.Second)
}

// play runs one history, and returns what is left of its world.
func play(seed uint64, table []fault) *world {
	w := &world{random: rand.New(rand.NewPCG(seed, 0)), began: time.Now()}
	w.ctx, w.end = context.WithCancel(context.Background())
	if *histories == 1 || *diaries != "" {
		w.diary = &diary{history: w.ctx, began: w.began}
	}
	w.mu.Lock()
	w.build()
	if w.await(time.Minute, w.allJobsWrite) {
		w.storm(rand.New(rand.NewPCG(seed, 1)), table)
	}
	w.host.settled = true
	w.note("the faults are over")
	w.expect(stuck, w.idleJobs)
	w.windDown()
	w.lasted = time.Since(w.began)
	w.end()
	w.mu.Unlock()
	w.actors.Wait()
	time.Sleep(time.Minute) // for the last of gRPC's timers
	return w
}

// build draws a fleet, and starts everything.
func (w *world) build() {
	w.network.cuts, w.host.allocations = map[route]int{}, map[string]*allocation{}
	w.storage = storage{attaches: !w.oneIn(4), stages: !w.oneIn(4), stagesBeneath: w.oneIn(4), disks: map[string]*disk{}}
	w.note("storage: %+v", w.storage)
	for i := range 3 {
		s := &server{address: fmt.Sprintf("s%d:7462", i+1)}
		w.cluster.servers = append(w.cluster.servers, s)
		w.startServer(s)
	}
	for i := range 3 {
		m := &machine{
			world: w, node: fmt.Sprint("n", i+1), externalID: fmt.Sprint("m", i+1),
			selfFences: w.oneIn(2), hasController: i < 2, mountRoot: "/volumes",
		}
		m.hasStop = m.selfFences || w.oneIn(2)
		m.blind = !m.hasStop && w.oneIn(3)
		m.getNewRootDisk()
		if w.oneIn(2) {
			m.hardwareID = w.name("hardware")
		}
		w.note("%s: self-fencing %v, stop %v, blind %v, hardware ID %q", m, m.selfFences, m.hasStop, m.blind, m.hardwareID)
		w.machines = append(w.machines, m)
	}
	for _, volume := range []string{"a", "b"} {
		w.host.jobs = append(w.host.jobs, &job{volume: volume, inContainer: w.oneIn(2)})
	}
	w.elect(pick(w, w.cluster.servers))
	w.await(time.Minute, func() bool {
		return w.apply(structs.SetPolicy{SettleTime: settleTime}) == nil
	})
	for _, m := range w.machines {
		m.powerOn()
	}
	for _, j := range w.host.jobs {
		w.every(time.Second, func() { w.tend(j) })
	}
	w.every(time.Second, w.reportEnds)
	w.every(3*time.Second, w.operate)
	w.every(writeInterval, func() {
		w.writeAll()
		for _, m := range w.machines {
			m.noteTrouble()
			m.crashOnErrors()
		}
	})
}

// storm returns once all its faults are over. A job whose disk is made at its first claim arrives meanwhile.
func (w *world) storm(dice *rand.Rand, table []fault) {
	pending := 0
	at := func(act func()) {
		delay := time.Duration(dice.Int64N(int64(stormTime)))
		pending++
		w.spawn(func() {
			if w.sleep(delay) {
				act()
			}
			pending--
		})
	}
	var drawn []string
	for range 1 + dice.IntN(maxFaults) {
		f, m := table[dice.IntN(len(table))], w.machines[dice.IntN(len(w.fleet()))]
		if slices.ContainsFunc(drawn, func(other string) bool { return clash(f.name, other) }) {
			continue
		}
		drawn = append(drawn, f.name)
		at(func() {
			w.struck = append(w.struck, f.name)
			w.note("FAULT %s, on %s", f.name, m)
			f.strike(w, m)
			w.note("fault %s is over", f.name)
		})
	}
	late := &job{volume: "c", onFirstClaim: true, inContainer: w.oneIn(2)}
	w.host.jobs = append(w.host.jobs, late)
	arrive := late.idle.begin()
	w.every(time.Second, func() { w.tend(late) })
	at(arrive)
	w.await(time.Hour, func() bool { return pending == 0 })
}

func (w *world) allJobsWrite() bool { return len(w.idleJobs()) == 0 }

func (w *world) idleJobs() (idle []string) {
	for _, j := range w.host.jobs {
		if j.current == nil || time.Since(j.current.wroteAt) > writeInterval {
			idle = append(idle, "nothing writes to "+j.volume)
		}
	}
	return idle
}

// windDown ends the jobs and deletes their volumes. Nothing may be left.
func (w *world) windDown() {
	w.note("winding down")
	for _, j := range w.host.jobs {
		j.idle.begin()
		j.dataUnwanted = true
	}
	w.every(2*time.Second, func() {
		for _, j := range w.host.jobs {
			if records := w.records(); j.current == nil {
				if volume, exists := records.Volume(j.key()); exists && volume.Status != structs.VolumeDeleting {
					_ = w.apply(structs.DeleteVolume{Volume: j.key(), Registered: true, Decision: decisionOn(records)})
				}
			}
		}
	})
	w.expect(leaked, w.remains)
	if err := w.cluster.committed.Verify(); err != nil {
		w.fail(badState, "%v", err)
	}
}

// remains lists what is left in storage, on the machines and in the records.
func (w *world) remains() (left []string) {
	for _, id := range sortedKeys(w.storage.disks) {
		if d := w.storage.disks[id]; !d.deleted {
			left = append(left, "the disk "+id)
		}
	}
	for _, m := range w.fleet() {
		if m.boot == nil {
			left = append(left, m.node+" is off")
			continue
		}
		seals := slices.DeleteFunc(sortedKeys(m.sealed), m.mayHaveForgotten)
		found := map[string][]string{
			"mount": sortedKeys(m.boot.mounts), "hidden mount": sortedKeys(m.boot.hidden), "link": sortedKeys(m.boot.links), "seal": seals,
		}
		for kind, paths := range found {
			for _, path := range paths {
				left = append(left, fmt.Sprintf("the %s at %s on %s", kind, path, m))
			}
		}
		if m.boot.watchdog != nil {
			left = append(left, "the watchdog of "+m.node)
		}
	}
	if len(left) > 0 {
		return left
	}
	records := w.records()
	for _, volume := range must(records.Volumes(state.VolumeQuery{})).Items {
		left = append(left, "the record of "+volume.Volume.ID)
	}
	for _, leftover := range must(records.Leftovers(state.Paging{})).Items {
		left = append(left, "a leftover on "+leftover.Node)
	}
	return left
}

// mayHaveForgotten reports whether an empty, sealed directory may be left for want of the journal. Nothing then says
// who still writes to the path of a mount that has vanished, or where an earlier mount root was.
func (m *machine) mayHaveForgotten(path string) bool {
	return m.lostJournal && (slices.Contains(m.boot.vanished, path) || !strings.HasPrefix(path, m.mountRoot+"/"))
}

// expect waits until nothing is open, or fails the history with what is.
func (w *world) expect(kind breach, open func() []string) {
	if w.ctx.Err() != nil || w.await(patience, func() bool { return len(open()) == 0 }) || w.ctx.Err() != nil {
		return
	}
	w.noteRecords()
	w.fail(kind, "%s", strings.Join(open(), ", "))
}
