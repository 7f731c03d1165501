package storagesim

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/volclaim/volclaim/structs"
)

// GiB is the unit in which scenarios give sizes.
const GiB = 1 << 30

// defaultBytes is the size of a disk that was only registered, or asked for with no size.
const defaultBytes = GiB

// volume is what provisioning knows of a disk.
type volume struct {
	name     string           // empty unless a call made it
	topology structs.Topology // empty for anywhere
	home     string           // the one controller that knows of it, if it is local
	bytes    int64
	deleted  bool
	pool     string // its parameter of that name
	mutable  map[string]string

	// remadeAt is when someone made another disk with the ID of this deleted one.
	remadeAt uint64

	// ungrown says that it was expanded, and that no node has followed yet.
	ungrown bool
}

func pluginRequest(r structs.PluginRequest, externalID string) request {
	return request{NodeRequest: structs.NodeRequest{Attachment: structs.Attachment{
		Volume: r.Volume, Plugin: r.Plugin, ExternalID: externalID, SecretRef: r.SecretRef,
	}}}
}

func notFound(what string) error {
	return fmt.Errorf("the %s is %w (%w)", what, structs.ErrNotFound, structs.ErrNoEffect)
}

// CreateVolume implements [structs.Provisioner]. It makes the disk in the first
// topology that is asked for.
func (s *Storage) CreateVolume(ctx context.Context, r structs.CreateVolumeRequest) (structs.CreateVolumeResult, error) {
	req := pluginRequest(r.PluginRequest, "")
	req.MountFlags = r.MountFlags
	req.copies = s.copying(r.Name, cmp.Or(r.SourceVolume, r.SourceSnapshot))
	var result structs.CreateVolumeResult
	err := s.serve(ctx, structs.CallCreate, req, func(c *call) error {
		key, err := s.create(c, r)
		if err != nil {
			return err
		}
		d := s.disks[key]
		result = structs.CreateVolumeResult{ExternalID: key.ExternalID, Bytes: d.bytes}
		if len(d.topology) > 0 {
			result.Topologies = []structs.Topology{maps.Clone(d.topology)}
		}
		return nil
	})
	if err != nil {
		return structs.CreateVolumeResult{}, err
	}
	return result, nil
}

// copying returns what a call that makes name from source has yet to copy. The
// name is noted now, so that a restore can forget a call that has not landed.
func (s *Storage) copying(name, source string) func() string {
	defer s.lock()()
	s.requests[name] = cmp.Or(s.requests[name], unanswered)
	return func() string {
		if _, exists := s.made[name]; exists {
			return ""
		}
		return source
	}
}

// unanswered stands in for the request of a name, until a call has made something under it.
const unanswered = "?"

func (s *Storage) create(c *call, r structs.CreateVolumeRequest) (Disk, error) {
	asked := fmt.Sprint(r.Plugin, r.Bytes, r.MaxBytes, r.Capabilities, r.Parameters, r.MutableParameters, r.Topologies, r.SourceVolume, r.SourceSnapshot)
	if key, exists := s.made[r.Name]; exists {
		if !knows(r.Controller, s.disks[key].home) {
			return key, s.violate(c, "that makes a second disk, as controller %q has made one", s.disks[key].home)
		}
		return key, s.checkRepeat(c, r.Name, asked)
	}
	features := s.plugin(r.Plugin).Features
	if !features.Create || r.SourceVolume != "" && !features.Clone || len(r.MutableParameters) > 0 && !features.Modify {
		return Disk{}, s.violate(c, "the plugin has no such verb")
	}

	made := volume{name: r.Name, bytes: r.Bytes, home: s.homeFor(r.PluginRequest), pool: r.Parameters["pool"], mutable: maps.Clone(r.MutableParameters)}
	switch {
	case r.SourceVolume != "":
		source := s.disk(Disk{r.Plugin, r.SourceVolume})
		if source.deleted || !knows(r.Controller, source.home) {
			return Disk{}, notFound("source volume")
		}
		made.bytes = max(made.bytes, source.bytes)
	case r.SourceSnapshot != "":
		source := s.snapshot(Disk{r.Plugin, r.SourceSnapshot})
		if source == nil || !knows(r.Controller, source.home) {
			return Disk{}, notFound("source snapshot")
		}
		if s.cfg.Clock.Now().Before(source.readyAt) {
			return Disk{}, s.violate(c, "the snapshot is not ready")
		}
		made.bytes = max(made.bytes, source.bytes)
	}
	made.bytes = cmp.Or(made.bytes, defaultBytes)
	behavior := s.plugin(r.Plugin).Behavior
	made.bytes = min(made.bytes, cmp.Or(behavior.Largest, made.bytes))
	if behavior.Local {
		made.topology = LocalTopology(r.Controller)
	} else if len(r.Topologies) > 0 {
		made.topology = maps.Clone(r.Topologies[0])
	}
	if behavior.Capacity != 0 && made.bytes > s.room(r.Plugin, made.pool, made.topology) {
		return Disk{}, fmt.Errorf("there is %w", structs.ErrFull)
	}

	key := s.mint("disk", r.Plugin, r.Name, asked)
	s.disk(key).volume = made
	s.names[key], s.latest[r.Volume] = r.Volume, key
	return key, nil
}

// checkRepeat demands that a name is only ever used for one request.
func (s *Storage) checkRepeat(c *call, name, asked string) error {
	switch {
	case s.requests[name] == asked, s.requests[name] == unanswered:
		return nil
	case s.rewoundAt != 0:
		return fmt.Errorf("the name is taken by another request (%w, %w)", structs.ErrNoEffect, structs.ErrPermanent)
	}
	return s.violate(c, "the name %q was used for another request before", name)
}

// mint gives a new disk or snapshot its ID. One that is made again after its
// deletion gets another, so a second deletion of the old ID does not hide the leak.
func (s *Storage) mint(kind, plugin, name, asked string) Disk {
	var key Disk
	for key.ExternalID == "" || s.disks[key] != nil || s.snapshot(key) != nil { // a preset one may have the next ID
		s.minted++
		key = Disk{plugin, fmt.Sprint(kind, "-", s.minted)}
	}
	s.made[name], s.requests[name] = key, asked
	return key
}

// DeleteVolume implements [structs.Provisioner].
func (s *Storage) DeleteVolume(ctx context.Context, r structs.DeleteRequest) error {
	return s.serve(ctx, structs.CallDelete, pluginRequest(r.PluginRequest, r.ExternalID), func(c *call) error {
		d := s.disk(c.disk)
		if d.deleted || c.tick < d.remadeAt || !knows(r.Controller, d.home) {
			return nil
		}
		if err := cmp.Or(s.checkIdle(d, c), s.checkNotCopied(c)); err != nil {
			return err
		}
		s.destroy(d)
		d.remove(func(e *effect) bool { return e.unrecorded && e.kind == structs.CallAttach })
		return nil
	})
}

func (s *Storage) destroy(d *disk) {
	d.deleted = true
	delete(s.made, d.name)
}

// checkIdle demands that a disk is attached nowhere, and not in use without that.
func (s *Storage) checkIdle(d *disk, c *call) error {
	for _, e := range d.effects {
		adoptedMeanwhile := c.tick < e.node.adoptedAt[c.disk] // the host did that beside a call on its way
		if (s.occupies(e) || s.writing(e)) && !adoptedMeanwhile {
			return s.violate(c, "the disk is in use: the %s on machine %q is not undone", e.kind, e.machine)
		}
	}
	for range d.of(structs.CallAttach) {
		if !s.plugin(c.disk.Plugin).Lax {
			return fmt.Errorf("the disk is attached to a machine (%w)", structs.ErrNoEffect)
		}
	}
	return nil
}

// checkNotCopied demands that no call is still copying what c would delete.
func (s *Storage) checkNotCopied(c *call) error {
	for _, other := range s.underway {
		if other.copies != nil && other.tick > s.rewoundAt && (Disk{other.disk.Plugin, other.copies()}) == c.disk {
			return s.violate(c, "it is still being copied, by the call %v", other)
		}
	}
	return nil
}

// ExpandVolume implements [structs.Expander].
func (s *Storage) ExpandVolume(ctx context.Context, r structs.ExpandRequest) (structs.ExpandResult, error) {
	var result structs.ExpandResult
	err := s.serve(ctx, structs.CallExpand, pluginRequest(r.PluginRequest, r.ExternalID), func(c *call) error {
		d, features := s.disk(c.disk), s.plugin(r.Plugin).Features
		switch {
		case !features.Expand:
			return s.violate(c, "the plugin has no such verb")
		case d.deleted || !knows(r.Controller, d.home):
			return notFound("disk")
		case s.plugin(r.Plugin).Shrinks && r.Bytes < d.bytes:
			return s.violate(c, "that shrinks the disk from %d bytes to %d", d.bytes, r.Bytes)
		case features.ExpandOffline && r.Bytes > d.bytes:
			if err := s.checkIdle(d, c); err != nil {
				return err
			}
		}
		if r.Bytes > d.bytes {
			d.bytes, d.ungrown = r.Bytes, features.NodeExpand
		}
		result = structs.ExpandResult{Bytes: d.bytes, NodeExpand: features.NodeExpand}
		return nil
	})
	if err != nil {
		return structs.ExpandResult{}, err
	}
	return result, nil
}

// NodeExpandVolume implements [structs.NodeExpander].
func (s *Storage) NodeExpandVolume(ctx context.Context, r structs.NodeExpandRequest) error {
	return s.serve(ctx, structs.CallNodeExpand, request{NodeRequest: r.NodeRequest}, func(c *call) error {
		d := s.disk(c.disk)
		switch {
		case d.find(structs.CallMount, c.machine, c.path) == nil && d.find(structs.CallStage, c.machine, "") == nil:
			return notFound("mount") // a late call may find it gone, which does no harm
		case r.Bytes > d.bytes && s.plugin(r.Plugin).Features.Expand:
			return s.violate(c, "out of order: the disk has not grown to that size")
		}
		d.bytes, d.ungrown = max(d.bytes, r.Bytes), false
		return nil
	})
}

// reaches reports whether a call's machine is within the topology that the disk
// was made in. A machine that nobody has placed reaches every disk, and so does one
// that the host has mounted it on.
func (s *Storage) reaches(d *disk, c *call) bool {
	places := s.topologies[machine{c.disk.Plugin, c.machine}]
	return len(places) == 0 || c.node.adoptedAt[c.disk] != 0 ||
		slices.ContainsFunc(places, func(place structs.Topology) bool { return within(place, d.topology) })
}

// within reports whether a place has every segment of a topology. Keys ignore case.
func within(place, topology structs.Topology) bool {
	matched := 0
	for key, value := range topology {
		for has, is := range place {
			if strings.EqualFold(key, has) && value == is {
				matched++
			}
		}
	}
	return matched == len(topology)
}

// Size returns a disk's size, or zero if it is deleted, and whether a node has
// grown what is on it to match.
func (s *Storage) Size(d Disk) (bytes int64, grown bool) {
	defer s.lock()()
	if books := s.disks[d]; books != nil && !books.deleted {
		return books.bytes, !books.ungrown
	}
	return 0, false
}

// Made is a disk or a snapshot that a call has made, and that is still there.
type Made struct {
	Disk
	Name     string
	Snapshot bool

	// Forgotten says that a restore has made the records forget it.
	Forgotten bool
}

// Made returns all such disks and snapshots, by name.
func (s *Storage) Made() []Made {
	defer s.lock()()
	var all []Made
	for _, name := range slices.Sorted(maps.Keys(s.made)) {
		key := s.made[name]
		all = append(all, Made{Disk: key, Name: name, Snapshot: s.snapshot(key) != nil, Forgotten: s.forgotten[name]})
	}
	return all
}

// PresetMade books a disk or a snapshot that was made before anyone watched. It has no
// name if no call made it, and no size if nobody knows that.
func (s *Storage) PresetMade(m Made, bytes int64) {
	defer s.lock()()
	if m.Name != "" {
		s.made[m.Name], s.requests[m.Name] = m.Disk, unanswered
	}
	if m.Snapshot {
		s.snapshots = append(s.snapshots, &snapshot{key: m.Disk, name: m.Name, bytes: bytes})
		return
	}
	s.disk(m.Disk).volume = volume{name: m.Name, bytes: cmp.Or(bytes, defaultBytes)}
}

// Destroy says that an operator has deleted by hand the disk or the snapshot with
// an ID, or else the one that was made under a name. Either may be empty.
func (s *Storage) Destroy(key Disk, name string) {
	defer s.lock()()
	if key.ExternalID == "" {
		key = s.made[name]
	}
	if !s.destroySnapshot(key) && s.disks[key] != nil {
		s.destroy(s.disks[key])
	}
}

// Reaches reports whether a machine in a topology can reach a disk.
func (s *Storage) Reaches(d Disk, place structs.Topology) bool {
	defer s.lock()()
	return s.disks[d] == nil || within(place, s.disks[d].topology)
}
