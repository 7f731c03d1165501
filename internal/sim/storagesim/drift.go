package storagesim

import (
	"cmp"
	"slices"

	"github.com/volclaim/volclaim/structs"
)

// The methods in this file change storage behind the records' back. Whatever the
// caller then gets wrong for not knowing is refused, and is no violation.

// DriftDetach takes a disk from a node's machine, with its staging and mounts.
func (s *Storage) DriftDetach(d Disk, id string) {
	defer s.lock()()
	s.vanish(s.disk(d), s.node(id).has)
}

// DriftDetachAll is [Storage.DriftDetach] for every disk.
func (s *Storage) DriftDetachAll(id string) {
	defer s.lock()()
	for _, d := range s.disks {
		s.vanish(d, s.node(id).has)
	}
}

// DriftUnmount takes the mounts of a disk from a node's machine.
func (s *Storage) DriftUnmount(d Disk, id string) {
	defer s.lock()()
	s.vanish(s.disk(d), func(e *effect) bool { return e.kind == structs.CallMount && s.node(id).has(e) })
}

func (s *Storage) vanish(d *disk, hit func(*effect) bool) {
	for _, e := range d.effects {
		switch {
		case !hit(e):
		case e.kind == structs.CallMount:
			d.vanishedMounts = append(d.vanishedMounts, e)
		default:
			d.vanished[step{e.kind, e.machine}] = s.tick
		}
	}
	d.remove(hit)
}

// DriftAttach attaches a disk to a node's machine, which has that external ID. A
// backend that does not attach has no such drift.
func (s *Storage) DriftAttach(d Disk, id, externalID string) {
	defer s.lock()()
	books := s.disk(d)
	if books.find(structs.CallAttach, externalID, "") == nil && !books.deleted && s.plugin(d.Plugin).Attach {
		books.effects = append(books.effects, &effect{
			kind: structs.CallAttach, tick: s.tick, disk: d, node: s.node(id), machine: externalID, unrecorded: true,
		})
	}
}

// DriftMount mounts a disk on a machine, with what that lacks beneath it, for an
// allocation of its own that writes there from now on. Only a ready node does.
func (s *Storage) DriftMount(r structs.NodeRequest) {
	defer s.lock()()
	d, plugin := s.disk(Disk{r.Plugin, r.ExternalID}), s.plugin(r.Plugin)
	if d.deleted || s.node(r.Node).status != structs.NodeReady {
		return
	}
	s.allocations[r.Allocation], s.handedOver[r.TargetPath] = &allocation{id: r.Allocation, node: r.Node}, true
	for _, kind := range []structs.Call{structs.CallAttach, structs.CallStage, structs.CallMount} {
		e := s.newCall(kind, r).effect
		lacking := kind == structs.CallAttach && !plugin.Attach || kind == structs.CallStage && !plugin.Stage
		if beneath := d.find(kind, e.machine, e.path); beneath != nil {
			r.Capability = cmp.Or(beneath.capability, r.Capability)
		} else if !lacking {
			e.unrecorded = true
			d.effects = append(d.effects, &e)
		}
	}
}

// DriftDamage spoils a disk's staging on a node's machine, for new mounts.
func (s *Storage) DriftDamage(d Disk, id string) {
	defer s.lock()()
	for e := range s.disk(d).of(structs.CallStage) {
		e.damaged = e.damaged || s.node(id).has(e)
	}
}

// denyKnowledge follows a call that was answered with not-found. Whoever hears
// that from an attach and from the detach, and never saw the attach succeed, may
// believe it. If the disk is attached all the same, storage has lied.
func (s *Storage) denyKnowledge(c *call) {
	defer s.lock()()
	if !c.onAttachment() {
		return
	}
	d := s.disk(c.disk)
	if c.kind == structs.CallAttach {
		d.disowned[c.machine] = true
	} else if e := d.find(structs.CallAttach, c.machine, ""); e != nil && d.disowned[c.machine] && !e.builtOn {
		e.unrecorded = true
	}
}

// Record is what restored records say that a disk may have on a machine.
type Record struct {
	Disk    Disk
	Machine string
	Node    string

	Attached bool

	// Skipped says that its detach does not wait for the node's steps.
	Skipped bool

	// Paths are those of its staging and its mounts.
	Paths []string
}

// Rewind says that the records went back to an earlier time. They have forgotten
// all but these, and the disks and snapshots that were made under these names.
// What they do list may be gone.
func (s *Storage) Rewind(records []Record, names []string) {
	defer s.lock()()
	rewind := func(e *effect) {
		e.rewound = true
		e.skipped = slices.ContainsFunc(records, func(r Record) bool {
			return r.Disk == e.disk && r.Machine == e.machine && (r.Skipped || r.Node != e.node.id)
		})
		e.unrecorded = e.unrecorded || !slices.ContainsFunc(records, func(r Record) bool {
			return r.Disk == e.disk && r.Machine == e.machine && (e.kind == structs.CallAttach && r.Attached || slices.Contains(r.Paths, e.path))
		})
	}
	for _, d := range s.disks {
		d.ungrown = false // an expansion since the backup is forgotten with the rest
		for _, e := range d.effects {
			rewind(e)
		}
	}
	for _, c := range s.underway {
		rewind(&c.effect)
	}
	for _, r := range records {
		d := s.disk(r.Disk)
		d.vanished[step{structs.CallAttach, r.Machine}] = s.tick
		d.vanished[step{structs.CallStage, r.Machine}] = s.tick
		s.recallName(r.Node, r.Machine)
	}
	for name := range s.requests {
		s.forgotten[name] = !slices.Contains(names, name)
	}
	s.rewoundAt = s.tick
}

// recallName lets a node answer again to a name that its machine had under another
// record. Restored records do not know that the node was deleted and added again.
func (s *Storage) recallName(id, externalID string) {
	n := s.nodes[id]
	if n == nil || n.isMachine(externalID) {
		return
	}
	sameMachine := func(old *node) bool {
		return old.isMachine(externalID) && slices.ContainsFunc(slices.Concat(n.machines, n.former), old.isMachine)
	}
	if slices.ContainsFunc(s.records, sameMachine) {
		n.former = append(n.former, externalID)
	}
}
