package storagesim

import (
	"fmt"
	"slices"

	"github.com/volclaim/volclaim/structs"
)

// Force says that an operator has made sure that a disk is not used on a node,
// or on any if id is empty.
func (s *Storage) Force(d Disk, id string) {
	defer s.lock()()
	for e := range s.disk(d).of(structs.CallMount) {
		// Restored records take a machine that has since rebooted and been renamed for two. So does
		// format level 2, if a mount was adopted in between.
		looksReplaced := (e.rewound || e.node.adoptedAt[d] != 0) && !slices.Contains(e.node.machines, e.machine)
		if (id == "" || e.node.id == id) && !looksReplaced && !e.unrecorded && e.node.status == structs.NodeReady && s.writing(e) {
			s.violations = append(s.violations, fmt.Errorf("disk %q was forced from a running allocation on ready node %q", d.ExternalID, e.node.id))
		}
	}
	for _, n := range s.records {
		if id == "" || n.id == id {
			n.forcedAt[d] = s.tick
		}
	}
}

// Clean says that an operator has unmounted and detached a disk on a node, or on
// all if id is empty. They go by the disk's explanation: they also remove the
// leftovers that it lists on that node's machine, and if the ID is a live record's,
// they clean up after its earlier ones only where it shows a claim.
func (s *Storage) Clean(d Disk, id string, shown structs.VolumeView) {
	defer s.lock()()
	n := s.nodes[id]
	s.disk(d).remove(func(e *effect) bool {
		claimed := func(c structs.ClaimView) bool { return c.Node == id && c.ExternalNodeID == e.machine }
		listed := func(l structs.LeftoverView) bool { return slices.Contains(l.Paths, e.path) }
		stray := func(l structs.LeftoverView) bool {
			return (e.unrecorded || e.rewound && listed(l)) && l.Node == id && l.ExternalNodeID == e.machine
		}
		// The attachment, and what a restore has left on the machine, go with the last that is shown there, whichever node made them.
		sameMachine := func(l structs.LeftoverView) bool { return l.Node == id && l.ExternalNodeID == e.machine }
		holds := func(c structs.ClaimView) bool { return c.ExternalNodeID == e.machine && c.State != structs.ClaimPast }
		cleared := !slices.ContainsFunc(shown.Claims(), holds) &&
			(slices.ContainsFunc(shown.Claims(), claimed) || slices.ContainsFunc(shown.Leftovers, sameMachine))
		sameRecord := n != nil && (e.node == n || slices.Contains(n.predecessors, e.node))
		switch {
		case id == "", slices.ContainsFunc(shown.Leftovers, stray), cleared && (e.rewound || e.kind == structs.CallAttach):
			return true
		case e.node.id == id && (sameRecord || n.status == "" || slices.ContainsFunc(shown.Claims(), claimed)):
			return true
		}
		return n != nil && n.status != "" && slices.Contains(n.machines, e.machine) && slices.ContainsFunc(shown.Leftovers, listed)
	})
}

// Effect is an attachment, a staging or a mount, as an operator finds it.
type Effect struct {
	Call       structs.Call
	Volume     structs.VolumeKey // the name that it was made under
	Disk       Disk
	Node       string // the one that it was made under
	Machine    string
	Capability structs.Capability
	Flags      []string
	Path       string
	ReadOnly   bool
	Owner      string // the allocation that a mount was made for

	// Allocation is the one that may be writing through a mount, if there is one
	// and no other has taken its ID.
	Allocation string

	// Unrecorded says that it was made behind the records' back, or that a
	// restore has made them forget it.
	Unrecorded bool
	Damaged    bool

	// Replaced says that another machine has taken the node's ID.
	Replaced bool
}

// Effects returns all that a disk has on any machine, oldest first.
func (s *Storage) Effects(d Disk) []Effect {
	defer s.lock()()
	var all []Effect
	if s.disks[d] == nil {
		return nil
	}
	for _, e := range s.disks[d].effects {
		all = append(all, s.describe(e))
	}
	return all
}

func (s *Storage) describe(e *effect) Effect {
	found := Effect{
		Call: e.kind, Volume: e.volume, Owner: e.owner, Disk: e.disk, Node: e.node.id, Machine: e.machine, Capability: e.capability, Flags: slices.Clone(e.flags),
		Path: e.path, ReadOnly: e.readOnly, Unrecorded: e.unrecorded, Damaged: e.damaged, Replaced: e.node.replacedAt != 0,
	}
	if s.writing(e) && s.allocations[e.allocation.id] == e.allocation {
		found.Allocation = e.allocation.id
	}
	return found
}

// IsOn reports whether an effect is on the machine that a node is now.
func (s *Storage) IsOn(id string, e Effect) bool {
	defer s.lock()()
	n := s.node(id)
	return e.Node == id && !e.Replaced && n.isMachine(e.Machine) || slices.Contains(n.machines, e.Machine)
}

// Remove says that an operator has stopped whatever used some of a disk's effects,
// and has undone them by hand. which must not call the storage.
func (s *Storage) Remove(d Disk, which func(Effect) bool) {
	defer s.lock()()
	s.disk(d).remove(func(e *effect) bool { return which(s.describe(e)) })
}

// Terminate says that a machine is destroyed, and with it a disk's staging and mounts.
func (s *Storage) Terminate(d Disk, externalID string) {
	defer s.lock()()
	s.wipe(func(e *effect) bool { return e.disk == d && e.machine == externalID })
}

// Disown says that an operator has declared a disk's attachment to a machine a
// stray one. It may then be detached with any capability, but still not beneath
// a running allocation.
func (s *Storage) Disown(d Disk, externalID string) {
	defer s.lock()()
	for e := range s.disk(d).of(structs.CallAttach) {
		e.rewound = e.rewound || e.machine == externalID
	}
}
