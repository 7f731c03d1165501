package storagesim

import (
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/volclaim/volclaim/structs"
)

// Disk names a volume in the backend.
type Disk struct{ Plugin, ExternalID string }

type machine struct{ plugin, externalID string }

// effect is an attachment, a stage or a mount.
type effect struct {
	kind       structs.Call
	tick       uint64 // when the last call that made it began
	volume     structs.VolumeKey
	disk       Disk
	node       *node
	machine    string
	capability structs.Capability
	flags      []string
	path       string
	readOnly   bool
	owner      string // the ID of a mount's allocation
	allocation *allocation

	// unrecorded says that the records cannot know of it: it was made behind
	// their back, or a restore has made them forget it.
	unrecorded bool

	// rewound says that the records went back to a time before it was last made,
	// so they may have another capability or other flags for it.
	rewound bool

	// skipped says that restored records take it for a leftover, or for the work of
	// another node, which may be fenced.
	skipped bool

	// builtOn says that a node call has relied on this attachment, which shows
	// that the caller took the attach for a success.
	builtOn bool

	// damaged says that this staging serves no new mount.
	damaged bool
}

// agrees reports whether a call carries the values that made e.
func (e *effect) agrees(c *call) bool {
	return e.unrecorded || e.rewound || e.capability == c.capability && e.path == c.path && slices.Equal(e.flags, c.flags)
}

// step names a disk's attachment or staging on one machine.
type step struct {
	kind    structs.Call
	machine string
}

type disk struct {
	effects []*effect

	// vanished has the tick at which each step went missing behind the records' back.
	vanished map[step]uint64

	// vanishedMounts went missing likewise, while their allocations ran on.
	vanishedMounts []*effect

	// disowned has the machines for which an attach was answered with not-found.
	disowned map[string]bool

	volume // what provisioning knows of it
}

func (s *Storage) disk(d Disk) *disk {
	if s.disks[d] == nil {
		s.disks[d] = &disk{vanished: map[step]uint64{}, disowned: map[string]bool{}, volume: volume{bytes: defaultBytes}}
	}
	return s.disks[d]
}

func (d *disk) of(kind structs.Call) iter.Seq[*effect] {
	return func(yield func(*effect) bool) {
		for _, e := range d.effects {
			if e.kind == kind && !yield(e) {
				return
			}
		}
	}
}

// allMounts yields the mounts that are there, and those that have vanished.
func (d *disk) allMounts(yield func(*effect) bool) {
	for _, e := range slices.AppendSeq(slices.Clone(d.vanishedMounts), d.of(structs.CallMount)) {
		if !yield(e) {
			return
		}
	}
}

func (d *disk) find(kind structs.Call, machine, path string) *effect {
	for e := range d.of(kind) {
		if e.machine == machine && (kind != structs.CallMount || e.path == path) {
			return e
		}
	}
	return nil
}

func (d *disk) remove(gone func(*effect) bool) { d.effects = slices.DeleteFunc(d.effects, gone) }

// caughtUp notes that the caller knows again whether a step is there.
func (d *disk) caughtUp(kind structs.Call, c *call) {
	if c.tick > d.vanished[step{kind, c.machine}] {
		delete(d.vanished, step{kind, c.machine})
	}
}

// setUp judges and books an attach, a stage or a mount.
func (s *Storage) setUp(c *call) error {
	d := s.disk(c.disk)
	same := d.find(c.kind, c.machine, c.path)
	if same != nil && !same.unrecorded {
		if !same.agrees(c) || same.readOnly != c.readOnly && !same.rewound {
			return s.violate(c, "it is set up there already, with another capability, path or flags")
		}
		if c.tick > same.tick {
			c.damaged, c.builtOn = same.damaged, same.builtOn
			*same = c.effect
		}
		d.caughtUp(c.kind, c)
		return nil
	}

	if d.deleted {
		return fmt.Errorf("the disk is %w (%w)", structs.ErrNotFound, structs.ErrNoEffect)
	}
	if err := s.checkOrder(d, c); err != nil {
		return err
	}
	if !s.reaches(d, c) {
		return s.violate(c, "machine %q is outside the disk's topology %v", c.machine, d.topology)
	}
	if c.kind == structs.CallAttach || !s.abandoned(&c.effect) {
		if err := s.checkUse(d, c); err != nil {
			return err
		}
	}
	if same != nil {
		c.damaged = same.damaged
		*same = c.effect
	} else {
		d.effects = append(d.effects, new(c.effect))
	}
	d.caughtUp(c.kind, c)
	return nil
}

// checkOrder demands the steps beneath a new effect. That one is missing is no
// violation if the caller could not know.
func (s *Storage) checkOrder(d *disk, c *call) error {
	plugin := s.plugin(c.disk.Plugin)
	stage := d.find(structs.CallStage, c.machine, "")
	var missing structs.Call
	var state string
	switch {
	case c.kind == structs.CallAttach && !plugin.Attach, c.kind == structs.CallStage && !plugin.Stage:
		return s.violate(c, "the plugin has no such step")
	case c.kind != structs.CallAttach && plugin.Attach && d.find(structs.CallAttach, c.machine, "") == nil:
		missing, state = structs.CallAttach, "attached"
	case c.kind == structs.CallMount && plugin.Stage && (stage == nil || stage.path != c.stagingPath):
		missing, state = structs.CallStage, "staged at that path"
	case c.kind == structs.CallMount && stage != nil && stage.damaged:
		return fmt.Errorf("the staging is damaged (%w)", structs.ErrNoEffect)
	default:
		return nil
	}

	switch {
	case s.abandoned(&c.effect):
		return fmt.Errorf("%w: the disk is no longer %s", structs.ErrNoEffect, state)
	case d.vanished[step{missing, c.machine}] != 0, slices.Contains(plugin.gained, missing):
		return fmt.Errorf("the disk is not %s (%w)", state, structs.ErrFinished)
	}
	return s.violate(c, "out of order: the disk is not %s", state)
}

// checkUse holds a new effect against the access mode and the machine's limit.
func (s *Storage) checkUse(d *disk, c *call) error {
	mode := string(c.capability.Mode)
	if c.kind == structs.CallMount && strings.HasSuffix(mode, "reader-only") && !c.readOnly {
		return s.violate(c, "a writable mount as %s", mode)
	}
	for other := range d.of(c.kind) {
		switch {
		case other == d.find(c.kind, c.machine, c.path): // the call takes it over
		case other.kind == structs.CallAttach && other.unrecorded:
			if strings.HasPrefix(mode, "single-node") && !s.plugin(c.disk.Plugin).Lax {
				return fmt.Errorf("the disk is attached to another machine (%w)", structs.ErrNoEffect)
			}
		case other.kind != structs.CallAttach && s.abandoned(other):
		case c.kind == structs.CallMount && c.tick < c.node.adoptedAt[c.disk] && !s.writing(&c.effect):
			// The host has mounted beside a call that was on its way, for a claim that is over.
		case !allowedTogether(&c.effect, other):
			return s.violate(c, "shared by mistake: as %v beside the %s on machine %q as %v",
				c.capability, other.kind, other.machine, other.capability)
		}
	}

	limit, filled := s.limits[machine{c.disk.Plugin, c.machine}], 1
	if limit == 0 {
		return nil
	}
	for key, other := range s.disks {
		fills := func(e *effect) bool { return e.machine == c.machine && s.occupies(e) }
		if key != c.disk && key.Plugin == c.disk.Plugin && slices.ContainsFunc(other.effects, fills) {
			filled++
		}
	}
	if filled > limit {
		return s.violate(c, "machine %q would have %d volumes, over its limit of %d", c.machine, filled, limit)
	}
	return nil
}

// occupies reports whether an effect is a use of its disk that the records must reckon with.
func (s *Storage) occupies(e *effect) bool {
	return !e.unrecorded && (e.kind == structs.CallAttach || !s.abandoned(e))
}

// allowedTogether is the backend's own table of access modes, for two effects
// of one kind.
func allowedTogether(a, b *effect) bool {
	mode := string(a.capability.Mode)
	switch {
	case a.capability != b.capability && !b.rewound:
		return false
	case strings.HasPrefix(mode, "single-node") && a.machine != b.machine:
		return false
	case a.kind != structs.CallMount, strings.HasSuffix(mode, "multi-writer"):
		return true
	case strings.HasPrefix(mode, "single-node"):
		return false
	}
	return a.readOnly || b.readOnly
}

// tearDown judges and books an unmount, an unstage or a detach.
func (s *Storage) tearDown(c *call, undoes structs.Call) error {
	d := s.disk(c.disk)
	target := d.find(undoes, c.machine, c.path)
	if target == nil {
		d.caughtUp(undoes, c)
		return nil
	}
	if !target.agrees(c) {
		return s.violate(c, "its capability, path or flags differ from those of the %s", undoes)
	}
	above := func(e *effect) bool {
		return e != target && e.machine == c.machine && undoes != structs.CallMount && e.kind != structs.CallAttach
	}
	for _, e := range d.effects {
		stopsFirst := e == target && s.condemned[e.path]
		if (above(e) || e == target) && s.writing(e) && !stopsFirst {
			return s.violate(c, "beneath an allocation that may still run, on %q", e.path)
		}
	}
	for _, e := range d.effects {
		if above(e) && !e.unrecorded && (undoes == structs.CallStage || !s.excused(e) && !e.skipped) {
			return s.violate(c, "out of order: the %s at %q is not undone", e.kind, e.path)
		}
	}
	d.remove(func(e *effect) bool { return e == target })
	d.caughtUp(undoes, c)
	return nil
}

// Preset books an attach, a stage or a mount that was made before anyone
// watched, and judges nothing. From now on the records know of it.
func (s *Storage) Preset(kind structs.Call, r structs.NodeRequest) {
	defer s.lock()()
	c := s.newCall(kind, r)
	if !c.node.isMachine(c.machine) {
		c.node.former = append(c.node.former, c.machine)
	}
	if kind == structs.CallMount {
		c.node.adoptedAt[c.disk] = s.tick
	}
	d := s.disk(c.disk)
	for _, e := range d.effects {
		// The records take the host's word for the capability of all that the machine has.
		e.rewound = e.rewound || e.machine == c.machine && e.capability != c.capability
	}
	if e := d.find(kind, c.machine, c.path); e == nil {
		// A call that is on its way with another capability will find this in its place.
		c.rewound = slices.ContainsFunc(s.underway, func(late *call) bool {
			return late.disk == c.disk && late.machine == c.machine && late.capability != c.capability
		})
		d.effects = append(d.effects, &c.effect)
	} else if e.unrecorded {
		e.unrecorded, e.rewound, e.path = false, true, c.path
	}
}
