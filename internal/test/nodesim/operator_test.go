package nodesim

import (
	"slices"
	"time"

	"github.com/volclaim/volclaim/internal/core/query"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

// operator follows the remedies that volclaim shows, and never vouches for what is not
// so. But it checks nothing else, and ends a maintenance as soon as it is let.
type operator struct {
	slow episodes // its commands arrive long after it has looked
}

func (w *world) operate() {
	records := w.records()
	if records == nil {
		return
	}
	if query.TooFarBehind(records) { // as each refusal says
		w.restore(w.cluster.committed)
		return
	}
	var remedies []structs.Remedy
	for _, claim := range must(records.Claims(state.ClaimQuery{StuckFor: 10 * time.Second})).Items {
		if claim.Blocker != nil {
			remedies = append(remedies, claim.Blocker.Root().Remedies...)
		}
	}
	for _, leftover := range must(records.Leftovers(state.Paging{})).Items {
		if blocker := leftover.Blocker.Root(); blocker != nil {
			remedies = append(remedies, blocker.Remedies...)
		}
	}
	for _, finding := range must(records.Findings(state.FindingQuery{})).Items {
		remedies = append(remedies, finding.Remedies...)
		if finding.Kind == structs.FindingUnrecordedDisk {
			w.takeStock(w.storage.disks[finding.ExternalID])
		}
		for _, m := range w.fleet() {
			if finding.Kind == structs.FindingUnknownMount && finding.Node == m.node && w.oneIn(20) {
				w.powerCycle(m)
			}
		}
	}
	if maintenance, ongoing := records.Maintenance(); ongoing {
		for _, mount := range maintenance.OpenMounts {
			w.vouchDetached(mount.Volume, records)
			if w.oneIn(3) {
				w.registerAgain(w.storage.disks[mount.ExternalID])
			}
		}
		for _, m := range w.fleet() {
			if slices.Contains(maintenance.AwaitedNodes, m.node) && w.oneIn(20) {
				w.powerCycle(m)
			}
		}
		w.send(structs.EndMaintenance{NoOtherNodes: w.allAreOnRecord(records), Decision: decisionOn(records)})
	}
	for i, remedy := range remedies {
		if slices.Index(remedies, remedy) == i && w.records() != nil && w.records().Index() == records.Index() {
			w.consider(remedy, records)
		}
	}
}

// allAreOnRecord reports whether the records know each machine that has something mounted.
func (w *world) allAreOnRecord(records *state.Snapshot) bool {
	return !slices.ContainsFunc(w.machines, func(m *machine) bool {
		node, _ := records.Node(m.node)
		return m.boot != nil && m.boot.id != node.BootID && len(m.boot.mounts)+len(m.boot.writers) > 0
	})
}

// vouchDetached releases a volume's past claims on the machines that have nothing of its disk.
func (w *world) vouchDetached(key structs.VolumeKey, seen *state.Snapshot) {
	volume, _ := seen.Volume(key)
	d := w.storage.disks[volume.Volume.ExternalID]
	for _, claim := range volume.PastClaims {
		has := func(m *machine) bool {
			return m.node == claim.Node && (d.attachedTo(m) || m.hasMounted(d) || m.uses(d))
		}
		if d != nil && !slices.ContainsFunc(w.machines, has) {
			w.send(structs.ForceRelease{Volume: claim.Volume, Node: claim.Node, Detached: true, Decision: decisionOn(seen)})
		}
	}
}

// registerAgain gives a disk back to the job whose data it has, if there is one.
func (w *world) registerAgain(d *disk) (wanted bool) {
	for _, j := range w.host.jobs {
		if j.data == d && !j.dataUnwanted {
			w.provide(j)
			return true
		}
	}
	return false
}

// takeStock registers a disk that the records lack, or else deletes it by hand. A backup that named
// a deleted disk would bring back a volume that nothing can mend.
func (w *world) takeStock(d *disk) {
	if !w.registerAgain(d) && !w.backups.now() && !slices.ContainsFunc(w.machines, func(m *machine) bool { return m.uses(d) }) {
		w.note("the operator deletes %s by hand", d.id)
		d.deleted = true
	}
}

// consider sends a remedy, if what it vouches for is so, or can be made so.
func (w *world) consider(remedy structs.Remedy, seen *state.Snapshot) {
	node, _ := seen.Node(remedy.Node)
	machines := slices.DeleteFunc(slices.Clone(w.machines), func(m *machine) bool { return m.node != remedy.Node })
	var d *disk
	if volume, ok := seen.Volume(remedy.Volume); ok {
		d = w.storage.disks[volume.Volume.ExternalID]
	}

	switch remedy.Action { //nolint:exhaustive // it follows no other remedy
	case structs.ActionForceRelease:
		// Only an agent that is blind should need this while its machine is on.
		writes := func(p *writer) bool { return p.allocation.job.key() == remedy.Volume }
		if slices.ContainsFunc(machines, func(m *machine) bool {
			return m.boot != nil && (!m.blind || slices.ContainsFunc(m.boot.writers, writes))
		}) {
			return
		}
	case structs.ActionFence:
		if slices.ContainsFunc(machines, (*machine).inTouch) || node.Status != structs.NodeDown || !w.oneIn(6) {
			return
		}
		for _, m := range machines {
			w.powerCycle(m)
		}
	case structs.ActionFenceMachine:
		if slices.ContainsFunc(machines, func(m *machine) bool { return m.boot != nil && m.boot.id != node.BootID }) {
			return
		}
	case structs.ActionDetachStray:
		if d == nil || slices.ContainsFunc(w.machines, func(m *machine) bool { return m.externalID == remedy.ExternalNodeID && m.uses(d) }) {
			return
		}
	case structs.ActionAllowCreate:
		if i := slices.IndexFunc(w.host.jobs, func(j *job) bool { return j.key() == remedy.Volume && j.data != nil }); i >= 0 {
			w.registerAgain(w.host.jobs[i].data)
			return
		}
	case structs.ActionGiveUpMounts:
		if _, ongoing := seen.Maintenance(); !ongoing || !w.oneIn(8) {
			return
		}
		for _, a := range w.host.allocations {
			a.givenUp = a.givenUp || a.machine.node == remedy.Node
		}
	default:
		return
	}
	w.send(must(remedy.Command(decisionOn(seen))))
}

func (w *world) powerCycle(m *machine) {
	release := m.powerOff()
	w.spawn(func() {
		w.linger(3*time.Second, 20*time.Second)
		release()
	})
}

func decisionOn(seen *state.Snapshot) structs.Decision {
	return structs.Decision{By: "operator", Why: "it was so when I looked", AsOf: seen.Index()}
}

func (w *world) send(command structs.Command) {
	deliver := func() { w.note("the operator sends: %v: %v", command, w.apply(command)) }
	if !w.operator.slow.now() {
		deliver()
		return
	}
	w.spawn(func() {
		w.linger(5*time.Second, 50*time.Second)
		deliver()
	})
}
