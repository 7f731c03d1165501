// Package history picks out of a replay the steps that concern one volume.
package history

import (
	"cmp"
	"reflect"
	"slices"

	"github.com/volclaim/volclaim/fsm/replay"
	"github.com/volclaim/volclaim/internal/core/command"
	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/internal/core/work"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

// Name is what a person calls a volume: "namespace/id", or an ID in any
// namespace. An ID may hold a slash, so both readings count.
type Name string

// Matches reports whether n may mean a volume.
func (n Name) Matches(k structs.VolumeKey) bool { return k.ID == string(n) || k.String() == string(n) }

// Filter follows the volumes of one name through the steps of a replay.
type Filter struct {
	name   Name
	found  bool
	before *state.Snapshot // nil among unapplied entries

	// disks outlive their volumes, as leftovers do.
	disks   map[tables.Disk]bool
	volumes map[structs.VolumeKey]bool

	// placed stands in for the claims where there is no state: it has the node
	// of each allocation that was seen to ask for the volume.
	placed map[string]string
}

// NewFilter returns a filter for a replay that is at its start.
func NewFilter(name Name) *Filter {
	return &Filter{name: name, disks: map[tables.Disk]bool{}, volumes: map[structs.VolumeKey]bool{}, placed: map[string]string{}}
}

// Found reports whether any step so far had or named such a volume.
func (f *Filter) Found() bool { return f.found }

// Volumes returns the volumes of the name in a state that Keep was given.
func (f *Filter) Volumes(snap *state.Snapshot) (views []structs.VolumeView) {
	for key := range f.volumes {
		if view, ok := snap.Volume(key); ok {
			views = append(views, view)
		}
	}
	slices.SortFunc(views, func(a, b structs.VolumeView) int {
		return cmp.Compare(a.Volume.Key().String(), b.Volume.Key().String())
	})
	return views
}

// Keep must be given every step, in order. It returns the step with only the
// commands and events that concern the volume, and whether there are any. An
// entry concerns a volume if it names it, its disk, its snapshot, or an allocation or node that
// has a claim on it; if it changes its claims or their explanation; or if it gives it another disk.
func (f *Filter) Keep(step replay.Step) (replay.Step, bool) {
	defer func() { f.before = step.State }()
	if step.Snapshot {
		f.learnSnapshot(step.State)
		return step, true
	}
	kept := step
	kept.Batches, kept.Outcomes = nil, nil
	kept.Events = slices.DeleteFunc(slices.Clone(step.Events), func(e structs.ClaimEvent) bool { return !f.names(e.Claim.Volume) })
	kept.Renames = slices.DeleteFunc(slices.Clone(step.Renames), func(e structs.VolumeEvent) bool { return !f.names(e.Volume) && !f.names(e.From) })
	defer f.followRenames(kept)
	keep := func(i int, batch state.Batch) {
		kept.Batches = append(kept.Batches, batch)
		if step.State != nil {
			kept.Outcomes = append(kept.Outcomes, step.Outcomes[i])
		}
	}
	for i, batch := range step.Batches {
		if trimmed, concerned := f.trim(batch, step.State); concerned {
			keep(i, trimmed)
		}
	}
	if len(kept.Batches) == 0 && (len(kept.Events)+len(kept.Renames) > 0 || f.explanationChanged(step)) {
		// It was done from afar, and nothing tells by which batch.
		for i, batch := range step.Batches {
			if step.Outcomes[i].Refusal == nil {
				keep(i, batch)
			}
		}
	}
	return kept, len(kept.Batches) > 0
}

// followRenames learns the disks that have come under the name, and forgets those that have left it.
func (f *Filter) followRenames(step replay.Step) {
	for _, e := range step.Renames {
		if v := tables.Of(step.State).Volume(e.Volume); v != nil && !f.learn(v.Spec) {
			delete(f.disks, v.Disk())
		}
	}
}

// trim reports whether a batch concerns the volume, and drops those of its
// commands that are only about others.
func (f *Filter) trim(batch state.Batch, after *state.Snapshot) (_ state.Batch, concerned bool) {
	var commands []structs.Command
	for _, command := range batch.Commands {
		direct := f.concerns(command, after)
		concerned = concerned || direct
		if direct || reachesFar(command) {
			commands = append(commands, command)
		}
	}
	batch.Commands = commands
	return batch, concerned
}

func (f *Filter) learnSnapshot(snap *state.Snapshot) {
	clear(f.placed)
	t := tables.Of(snap)
	for v := range t.Volumes().All {
		f.learn(v.Spec)
	}
	for site := range t.Unfinished().All {
		f.learn(site.Volume)
	}
}

func (f *Filter) learn(v *structs.Volume) bool {
	if !f.names(v.Key()) {
		return false
	}
	f.volumes[v.Key()], f.disks[tables.Disk{Plugin: v.Plugin, ExternalID: v.ExternalID}] = true, true
	return true
}

func (f *Filter) names(k structs.VolumeKey) bool {
	matches := f.name.Matches(k)
	f.found = f.found || matches
	return matches
}

// concerns reports whether a command names the volume, or something that it depends on.
func (f *Filter) concerns(cmd structs.Command, after *state.Snapshot) bool {
	switch c := cmd.(type) {
	case structs.Register:
		return f.learn(new(structs.Volume(c)))
	case structs.CreateVolume:
		if f.learn(&c.Volume) || c.FromVolume.ID != "" && f.names(c.FromVolume) {
			return true
		}
		return c.FromSnapshot.ID != "" && f.isOrCopies(tables.SnapshotResource(c.FromSnapshot), after)
	case structs.RollBackVolume:
		keepAs := c.KeepAs.Canonical()
		if after != nil { // The store chooses the name, unless the command does.
			if v := tables.Of(after).Volume(c.Volume.Canonical()); v != nil && v.Rollback != nil {
				keepAs = v.Rollback.KeepAs
			}
		}
		if keepAs.ID != "" && f.follows(keepAs, after) {
			return true
		}
	case work.ResourceCheckpoint:
		return f.isOrCopies(c.Resource, after)
	case work.ReportFindings:
		onDisk := func(found tables.Finding) bool { return f.disks[found.Disk()] }
		return slices.ContainsFunc(c.Found, onDisk) || slices.ContainsFunc(c.Gone, onDisk) ||
			slices.ContainsFunc(c.Missing, func(site tables.SiteKey) bool { return f.disks[site.Disk()] })
	case structs.ReportMounts:
		onDisk := func(m structs.ReportedMount) bool {
			return f.disks[tables.Disk{Plugin: m.Volume.Plugin, ExternalID: m.Volume.ExternalID}]
		}
		return slices.ContainsFunc(c.Mounts, onDisk) || f.usedOn(c.Node)
	case structs.GiveUpMounts:
		return f.disks[tables.Disk{Plugin: c.Plugin, ExternalID: c.ExternalID}]
	case work.Checkpoint:
		return f.onDisk(c, after)
	case structs.Plan:
		return f.inPlan(c, after)
	case structs.Claim:
		return f.asks(allocationOf(c.Allocation, after), c.Volume, after)
	case structs.Adopt:
		return f.asks(allocationOf(c.Allocation, after), c.Volume, after)
	}
	switch named := command.SubjectsOf(cmd); {
	case named.OtherVolume.ID != "" && f.names(named.OtherVolume.Canonical()):
		return true
	case named.Snapshot.ID != "" && f.isOrCopies(tables.SnapshotResource(named.Snapshot), after):
		return true
	case named.Volume.ID != "":
		return f.names(named.Volume.Canonical())
	case named.Allocation != "":
		return f.heldBy(named.Allocation)
	case named.Node != "":
		return f.usedOn(named.Node)
	}
	return false
}

// follows reports whether a name is the volume's, and learns the disk that has come under it.
func (f *Filter) follows(key structs.VolumeKey, after *state.Snapshot) bool {
	if after != nil {
		if view, found := after.Volume(key); found {
			return f.learn(&view.Volume)
		}
	}
	return f.names(key)
}

// isOrCopies reports whether a resource is the volume, or a snapshot or clone of it.
func (f *Filter) isOrCopies(key tables.ResourceKey, after *state.Snapshot) bool {
	concerned := !key.Snapshot && f.names(key.VolumeKey())
	if f.before != nil { // the disk of a rollback is made under another name
		if v := tables.Of(f.before).Volume(key.VolumeKey()); v != nil && v.Rollback != nil && !key.Snapshot {
			concerned = f.names(v.Rollback.Volume) || concerned
		}
	}
	for _, snap := range []*state.Snapshot{f.before, after} {
		if snap == nil {
			continue
		}
		r := tables.Of(snap).Resource(key)
		switch {
		case r == nil:
		case !key.Snapshot && f.names(key.VolumeKey()):
			f.disks[r.Disk()] = true // a disk that was created has its external ID only now
		case (key.Snapshot || !r.Ready) && !r.Source.Snapshot && f.volumes[r.Source.VolumeKey()]:
			concerned = concerned || tables.Of(snap).HasSource(r) || tables.Of(snap).Volume(r.Source.VolumeKey()) == nil // and not a namesake's
		}
	}
	return concerned
}

func (f *Filter) onDisk(c work.Checkpoint, after *state.Snapshot) bool {
	if after != nil { // A leftover has the name that its disk had then.
		if v := tables.Of(after).VolumeOfDisk(c.Site.Disk()); v != nil && f.names(v.Spec.Key()) {
			return true
		}
	}
	if c.Result != nil && c.Result.Claim.Allocation != "" {
		named := f.names(c.Result.Claim.Volume)
		if named {
			f.disks[c.Site.Disk()] = true
		}
		return named
	}
	if after != nil { // the disk may be another volume's by now
		if site := tables.Of(after).Site(c.Site); site != nil {
			return f.names(site.Volume.Key())
		}
	}
	return f.disks[c.Site.Disk()]
}

func (f *Filter) inPlan(plan structs.Plan, after *state.Snapshot) bool {
	concerned := slices.ContainsFunc(plan.Stop, f.heldBy)
	for _, p := range plan.Place {
		for _, request := range p.Volumes {
			concerned = f.asks(p.Allocation, request, after) || concerned
		}
	}
	return concerned
}

// allocationOf returns an allocation, or only its ID if it is not known.
func allocationOf(id string, snap *state.Snapshot) structs.Allocation {
	if snap != nil {
		if a, ok := snap.Allocation(id); ok {
			return a.Allocation
		}
	}
	return structs.Allocation{ID: id}
}

func (f *Filter) asks(a structs.Allocation, request structs.VolumeRequest, after *state.Snapshot) bool {
	named := f.follows(request.Key(a), after) // a class may have made it just now
	if named && after == nil {
		f.placed[a.ID] = a.Node
	}
	return named
}

func (f *Filter) heldBy(allocation string) bool {
	if f.before == nil {
		_, placed := f.placed[allocation]
		return placed
	}
	for c := range tables.Of(f.before).ClaimsOfAllocation(allocation).All {
		if f.volumes[c.Key.Volume] {
			return true
		}
	}
	return false
}

func (f *Filter) usedOn(node string) bool {
	if f.before == nil {
		for _, where := range f.placed {
			if where == node {
				return true
			}
		}
		return false
	}
	t := tables.Of(f.before)
	for c := range t.ClaimsOnNodeID(node).All {
		if f.volumes[c.Key.Volume] {
			return true
		}
	}
	for _, site := range t.SitesOnNodeID(node) {
		if f.volumes[site.Volume.Key()] {
			return true
		}
	}
	return false
}

// explanationChanged catches a plugin's health, a policy, a sync or a new
// leader. It reads all of the volume's claims, so the commands that make up
// most of a log, and reach other volumes only through events, are spared it.
func (f *Filter) explanationChanged(step replay.Step) bool {
	far := func(batch state.Batch) bool { return slices.ContainsFunc(batch.Commands, reachesFar) }
	if f.before == nil || step.State == nil || !slices.ContainsFunc(step.Batches, far) {
		return false
	}
	before := f.before.At(step.State.Time()) // time alone changes messages
	for key := range f.volumes {
		was, _ := before.Volume(key)
		if is, _ := step.State.Volume(key); !reflect.DeepEqual(was, is) {
			return true
		}
	}
	return false
}

// reachesFar reports whether a command can matter to volumes that it has no
// claim on, other than by freeing a slot.
func reachesFar(c structs.Command) bool {
	kind, _ := command.KindOf(c)
	return !kind.Narrow
}
