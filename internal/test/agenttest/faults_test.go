package agenttest

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/volclaim/volclaim"
	"github.com/volclaim/volclaim/structs"
)

var (
	rounds = flag.Int("rounds", 1, "how many times TestFaults goes through its faults")
	seed   = flag.Uint64("seed", 1, "fixes the order of TestFaults' faults, and their victims")
)

// fleet is a host that keeps one writer on each volume. It is as rash as a host may
// be: it gives an allocation up for lost as soon as its node is down.
type fleet struct {
	*cluster
	machines []*machine
	random   *rand.Rand

	mu     sync.Mutex
	jobs   []*job
	placed int
}

type job struct {
	volume     string
	allocation string // empty before the first
	machine    *machine
	task       *task
	moveTo     *machine // set while it is to be moved
}

func (f *fleet) schedule(ctx context.Context) {
	for ctx.Err() == nil {
		if leader := f.leading(); leader != nil {
			for _, j := range f.jobs {
				f.reconcile(ctx, leader, j)
			}
		}
		time.Sleep(20 * time.Millisecond)
	}
}

func (f *fleet) reconcile(ctx context.Context, leader *server, j *job) {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	snap, err := leader.Read(ctx, volclaim.ReadOptions{})
	if err != nil {
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	ready := func(m *machine) bool {
		node, _ := snap.Node(m.id)
		return node.Status == structs.NodeReady
	}
	_, err = snap.Mounts(j.allocation)
	notMounted, _ := errors.AsType[*structs.NotMountedError](err)
	over := notMounted != nil && notMounted.Claim == nil
	if !over && j.moveTo == nil && ready(j.machine) {
		j.task = j.machine.run(j.allocation)
		return
	}
	if old, known := snap.Allocation(j.allocation); known && !old.Status.Ended() {
		_, _ = leader.Apply(ctx, lost(j.allocation)) // the next look shows whether it worked
		return
	}
	f.placed++
	next := cmp.Or(j.moveTo, f.machines[f.placed%len(f.machines)])
	allocation := fmt.Sprint(j.volume, "-", f.placed)
	// A plan of unknown outcome may yet commit, and would then keep the volume: so repeat it until it is known.
	_, err = leader.Apply(ctx, placement(allocation, next.id, j.volume))
	for errors.Is(err, volclaim.ErrUnknownOutcome) && f.t.Context().Err() == nil {
		err = f.repeat(placement(allocation, next.id, j.volume))
	}
	j.allocation, j.machine, j.task, j.moveTo = allocation, next, nil, nil
}

func (f *fleet) repeat(command structs.Command) error {
	ctx, cancel := context.WithTimeout(f.t.Context(), time.Second)
	defer cancel()
	err := volclaim.ErrUnknownOutcome
	if leader := f.leading(); leader != nil {
		_, err = leader.Apply(ctx, command)
	}
	if _, refused := errors.AsType[*structs.Refusal](err); err == nil || refused {
		return nil
	}
	<-ctx.Done()
	return volclaim.ErrUnknownOutcome
}

func (f *fleet) move(j *job, to *machine) {
	f.mu.Lock()
	defer f.mu.Unlock()
	j.moveTo = to
}

// awaitWriters returns once every volume is being written to, and none from away.
func (f *fleet) awaitWriters(away *machine) {
	f.t.Helper()
	seen := map[*task]int64{}
	f.eventually("a writer on every volume", func() bool {
		f.mu.Lock()
		defer f.mu.Unlock()
		all := true
		for _, j := range f.jobs {
			if j.task == nil || j.moveTo != nil || j.machine == away {
				all = false
				continue
			}
			if _, known := seen[j.task]; !known {
				seen[j.task] = j.task.written.Load()
			}
			all = all && j.task.written.Load() > seen[j.task] && j.task.running()
		}
		return all
	})
}

// heal returns once every machine is ready.
func (f *fleet) heal() {
	for _, m := range f.machines {
		f.isolate(m.id, false)
		m.signal(syscall.SIGCONT)
		m.startAgent()
	}
	for _, m := range f.machines {
		m.awaitReady()
	}
}

// faults strike a machine that has a writer. Those that take it out return true.
var faults = []struct {
	name   string
	strike func(f *fleet, victim *machine) (out bool)
}{
	{"a partition", func(f *fleet, victim *machine) bool {
		f.isolate(victim.id, true)
		return true
	}},
	{"a frozen agent", func(_ *fleet, victim *machine) bool {
		victim.signal(syscall.SIGSTOP)
		return true
	}},
	{"a killed agent", func(_ *fleet, victim *machine) bool {
		victim.stopAgent()
		return true
	}},
	{"an agent that is killed and restarted while volumes move", func(f *fleet, victim *machine) bool {
		f.shuffle()
		victim.stopAgent()
		victim.startAgent()
		return false
	}},
	{"a leader that is killed while volumes move", func(f *fleet, _ *machine) bool {
		f.shuffle()
		killed := f.killLeader()
		f.awaitWriters(nil)
		f.revive(killed)
		return false
	}},
	{"a partition, and a leader that is killed before it can fence", func(f *fleet, victim *machine) bool {
		f.isolate(victim.id, true)
		f.awaitNode(victim.id, "not ready", func(node structs.NodeView) bool { return node.Status != structs.NodeReady })
		killed := f.killLeader()
		f.awaitWriters(victim)
		f.revive(killed)
		return true
	}},
	{"a leader that is cut off", func(f *fleet, _ *machine) bool {
		deposed := f.leader()
		f.isolate(deposed.Self().ID, true)
		f.eventually("the leader steps down", func() bool { return !deposed.Leading() })
		f.shuffle()
		f.awaitWriters(nil)
		f.isolate(deposed.Self().ID, false)
		return false
	}},
}

// shuffle sends every volume to a machine, and returns while they are on their way.
func (f *fleet) shuffle() {
	for _, j := range f.jobs {
		f.move(j, f.machines[f.random.IntN(len(f.machines))])
	}
	f.eventually("a volume on its way", func() bool {
		f.mu.Lock()
		defer f.mu.Unlock()
		return f.jobs[0].moveTo == nil
	})
}

func TestFaults(t *testing.T) {
	t.Parallel()
	f := &fleet{cluster: newCluster(t, 3, brisk), random: rand.New(rand.NewPCG(*seed, 0))}
	// While a controller's agent cannot be asked, only time ends a call's doubt.
	f.apply(structs.SetPolicy{SettleTime: 6 * time.Second})
	for i := range 3 {
		f.machines = append(f.machines, f.addMachine(fmt.Sprint("n", i), machineKind{fencing: true, process: true}))
	}
	for i := range 4 {
		f.jobs = append(f.jobs, &job{volume: fmt.Sprint("v", i)})
		f.addVolume(structs.Volume{ID: f.jobs[i].volume})
	}
	var background sync.WaitGroup
	ctx, cancel := context.WithCancel(t.Context())
	defer background.Wait()
	defer cancel()
	background.Go(func() { f.schedule(ctx) })

	for range *rounds {
		for _, i := range f.random.Perm(len(faults)) {
			victim := f.machines[f.random.IntN(len(f.machines))]
			f.logger("test").Info("next: "+faults[i].name, "victim", victim.id)
			f.move(f.jobs[0], victim)
			f.awaitWriters(nil)
			if faults[i].strike(f, victim) {
				f.awaitWriters(victim)
			}
			f.heal()
		}
	}
	f.awaitWriters(nil)
	cancel()
	background.Wait()

	var writers, resets int
	for _, j := range f.jobs {
		writers += len(turns(t, j.machine.mounted(j.allocation)))
	}
	for _, m := range f.machines {
		resets += m.boots()
	}
	assert.GreaterOrEqual(t, resets, 2**rounds, "a frozen and a killed agent each cost their machine a reset")
	assert.NoError(t, f.read().Verify())
	t.Logf("%d faults, %d writers and %d resets", *rounds*len(faults), writers, resets)
}
