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
	disk       Disk
	node       *node
	machine    string
	capability structs.Capability
	path       string
	readOnly   bool
	allocation *allocation
}

type disk struct{ effects []*effect }

func (s *Storage) disk(d Disk) *disk {
	if s.disks[d] == nil {
		s.disks[d] = new(disk)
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

func (d *disk) find(kind structs.Call, machine, path string) *effect {
	for e := range d.of(kind) {
		if e.machine == machine && (kind != structs.CallMount || e.path == path) {
			return e
		}
	}
	return nil
}

func (d *disk) remove(gone func(*effect) bool) { d.effects = slices.DeleteFunc(d.effects, gone) }

func (s *Storage) plugin(id string) structs.Plugin {
	if p, ok := s.plugins[id]; ok {
		return p
	}
	return structs.Plugin{ID: id, Attach: true, Stage: true}
}

// setUp judges and books an attach, a stage or a mount.
func (s *Storage) setUp(c *call) error {
	d, plugin := s.disk(c.disk), s.plugin(c.disk.Plugin)
	if same := d.find(c.kind, c.machine, c.path); same != nil {
		if same.capability != c.capability || same.path != c.path || same.readOnly != c.readOnly {
			return s.violate(c, "it is set up there already, with another capability or path")
		}
		if c.tick > same.tick {
			*same = c.effect
		}
		return nil
	}

	var missing string
	switch stage := d.find(structs.CallStage, c.machine, ""); {
	case c.kind == structs.CallAttach && !plugin.Attach, c.kind == structs.CallStage && !plugin.Stage:
		return s.violate(c, "the plugin has no such step")
	case c.kind != structs.CallAttach && plugin.Attach && d.find(structs.CallAttach, c.machine, "") == nil:
		missing = "attached"
	case c.kind == structs.CallMount && plugin.Stage && (stage == nil || stage.path != c.stagingPath):
		missing = "staged at that path"
	}
	switch abandoned := s.abandoned(&c.effect); {
	case missing != "" && abandoned:
		return fmt.Errorf("%w: the disk is no longer %s", structs.ErrNoEffect, missing)
	case missing != "":
		return s.violate(c, "out of order: the disk is not %s", missing)
	case !abandoned || c.kind == structs.CallAttach:
		if err := s.checkUse(d, c); err != nil {
			return err
		}
	}
	d.effects = append(d.effects, new(c.effect))
	return nil
}

// checkUse holds a new effect against the access mode and the machine's limit.
func (s *Storage) checkUse(d *disk, c *call) error {
	mode := string(c.capability.Mode)
	if c.kind == structs.CallMount && strings.HasSuffix(mode, "reader-only") && !c.readOnly {
		return s.violate(c, "a writable mount as %s", mode)
	}
	for other := range d.of(c.kind) {
		if other.kind != structs.CallAttach && s.abandoned(other) {
			continue
		}
		if !allowedTogether(&c.effect, other) {
			return s.violate(c, "shared by mistake: as %v beside the %s on machine %q as %v",
				c.capability, other.kind, other.machine, other.capability)
		}
	}

	limit, filled := s.limits[machine{c.disk.Plugin, c.machine}], 1
	if limit == 0 {
		return nil
	}
	for key, other := range s.disks {
		fills := func(e *effect) bool {
			return e.machine == c.machine && (e.kind == structs.CallAttach || !s.abandoned(e))
		}
		if key != c.disk && key.Plugin == c.disk.Plugin && slices.ContainsFunc(other.effects, fills) {
			filled++
		}
	}
	if filled > limit {
		return s.violate(c, "machine %q would have %d volumes, over its limit of %d", c.machine, filled, limit)
	}
	return nil
}

// allowedTogether is the backend's own table of access modes, for two effects
// of one kind.
func allowedTogether(a, b *effect) bool {
	mode := string(a.capability.Mode)
	switch {
	case a.capability != b.capability:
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
	switch {
	case target == nil:
		return nil
	case target.capability != c.capability || target.path != c.path:
		return s.violate(c, "its capability or path differs from that of the %s", undoes)
	}
	for _, e := range d.effects {
		above := e != target && e.machine == c.machine && undoes != structs.CallMount && e.kind != structs.CallAttach
		switch {
		case (above || e == target) && s.writing(e):
			return s.violate(c, "beneath an allocation that may still run, on %q", e.path)
		case above && (undoes == structs.CallStage || !s.excused(e)):
			return s.violate(c, "out of order: the %s at %q is not undone", e.kind, e.path)
		}
	}
	d.remove(func(e *effect) bool { return e == target })
	return nil
}

// Preset books an attach, a stage or a mount that was made before anyone
// watched, and judges nothing.
func (s *Storage) Preset(kind structs.Call, r structs.NodeRequest) {
	defer s.lock()()
	c := s.newCall(kind, r)
	c.node.former = append(c.node.former, c.machine)
	if d := s.disk(c.disk); d.find(kind, c.machine, c.path) == nil {
		d.effects = append(d.effects, &c.effect)
	}
}
