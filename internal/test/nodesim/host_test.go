package nodesim

import (
	"context"
	"slices"
	"time"

	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

// host is an orchestrator that keeps one allocation of each job running, and moves them
// about. It gives an allocation up as soon as its node is down, and leaves the rest to volclaim.
type host struct {
	jobs        []*job
	allocations map[string]*allocation
	settled     bool // it moves no allocation without need
}

// job has one single-writer volume.
type job struct {
	volume       string
	onFirstClaim bool
	inContainer  bool

	current *allocation // nil between two
	idle    episodes    // it is to have none

	// data is the disk that has its writes, and dataUnwanted says that an operator has
	// seen the last of them, and decided to delete it.
	data         *disk
	dataUnwanted bool
}

func (j *job) key() structs.VolumeKey { return structs.VolumeKey{ID: j.volume}.Canonical() }

type allocation struct {
	runIn *boot // the last in which a runner took it on

	id      string
	job     *job
	machine *machine

	placedAt, wroteAt time.Time

	wantsSuccessor bool                     // on the same machine
	givenUp        bool                     // the host no longer wants it
	status         structs.AllocationStatus // what the host reports; empty while it may run

	over        bool // its runner will not start it again
	cancelStart context.CancelFunc
}

// tend takes one step for a job.
func (w *world) tend(j *job) {
	records := w.records()
	if records == nil {
		return
	}
	if _, exists := records.Volume(j.key()); !exists && !j.dataUnwanted {
		w.provide(j)
		return
	}
	if _, paused := records.Maintenance(); paused {
		return
	}
	a := j.current
	switch {
	case a == nil && !j.idle.now():
		w.place(j, pick(w, w.fleet()), records)
	case a == nil:
	case w.isLost(a, records):
		w.note("the host gives %s up as lost", a.id)
		j.current, a.givenUp, a.status = nil, true, structs.AllocationLost
		w.reap(a, w.between(time.Second, 40*time.Second))
	case j.idle.now() || a.wantsSuccessor || !w.host.settled && w.oneIn(20):
		w.note("the host tells %s to stop", a.id)
		j.current, a.givenUp = nil, true
		w.reap(a, w.between(time.Millisecond, 3*time.Second))
		next := a.machine
		if !a.wantsSuccessor {
			next = pick(w, w.fleet())
		}
		if !j.idle.now() {
			w.place(j, next, records, a.id)
		}
	}
}

// succeedInPlace has the host replace an allocation with one on the same machine.
func (w *world) succeedInPlace(a *allocation) {
	if a != nil {
		a.wantsSuccessor = true
	}
}

// provide puts a volume on record, with the disk that it has had before, if any.
func (w *world) provide(j *job) {
	volume := structs.Volume{ID: j.volume, Plugin: pluginName}
	if j.data == nil {
		_ = w.apply(structs.CreateVolume{Volume: volume, OnFirstClaim: j.onFirstClaim})
		return
	}
	volume.ExternalID = j.data.id
	_ = w.apply(structs.Register(volume))
}

func (w *world) isLost(a *allocation, records *state.Snapshot) bool {
	record, known := records.Allocation(a.id)
	if !known {
		return time.Since(a.placedAt) > 5*time.Second
	}
	node, _ := records.Node(a.machine.node)
	return a.over || record.Status.Ended() || len(record.LostVolumes) > 0 || node.Status != structs.NodeReady || len(node.ReplacedMachines) > 0
}

func (w *world) place(j *job, m *machine, records *state.Snapshot, stop ...string) {
	if node, _ := records.Node(m.node); node.Status != structs.NodeReady {
		return
	}
	a := &allocation{id: w.name(j.volume), job: j, machine: m, placedAt: time.Now()}
	j.current, w.host.allocations[a.id] = a, a
	placement := structs.Placement{
		Allocation: structs.Allocation{ID: a.id, Job: j.volume, Node: m.node},
		Volumes:    []structs.VolumeRequest{{ID: j.volume}},
	}
	if err := w.apply(structs.Plan{Stop: stop, Place: []structs.Placement{placement}}); err != nil {
		j.current, a.givenUp, a.status = nil, true, structs.AllocationFailed
		return
	}
	if m.boot != nil {
		m.run(a)
	}
}

// reap has the runner end an allocation, after a delay and once it can be reached.
func (w *world) reap(a *allocation, delay time.Duration) {
	w.spawn(func() {
		w.sleep(delay)
		if !w.await(25*time.Second, a.machine.inTouch) {
			a.status = structs.AllocationLost
			w.await(time.Hour, a.machine.inTouch)
			w.linger(time.Second, 20*time.Second)
		}
		w.note("%s: the runner ends %s", a.machine, a.id)
		a.over = true
		a.machine.kill(a)
		if a.status == "" {
			a.status = structs.AllocationComplete
		}
	})
}

// reportEnds tells the records of the allocations that they take to be alive, and that are not.
func (w *world) reportEnds() {
	records := w.records()
	if records == nil {
		return
	}
	for _, record := range must(records.Allocations(state.AllocationQuery{})).Items {
		a := w.host.allocations[record.ID]
		switch {
		case a == nil || a.status == "":
		case !record.Status.Ended():
			_ = w.apply(structs.SetAllocationStatus{ID: a.id, Status: a.status})
		case w.oneIn(10):
			_ = w.apply(structs.DeleteAllocation{ID: a.id})
		}
	}
}

// fleet lists the machines that the host knows.
func (w *world) fleet() []*machine {
	return slices.DeleteFunc(slices.Clone(w.machines), func(m *machine) bool { return m.isStranger })
}
