package extract

import (
	"cmp"
	"context"
	"fmt"
	"reflect"
	"slices"

	"github.com/volclaim/volclaim/cmd/volclaim/internal/history"
	"github.com/volclaim/volclaim/fsm/replay"
	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/internal/core/work"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

const (
	// maxMoments bounds the states that are held in memory. Of a longer incident,
	// the scenario tells the end.
	maxMoments = 1000

	// maxRepeats is how many failures of one call in a row are kept.
	maxRepeats = 5
)

// incident is the part of a log that led to a volume's last state.
type incident struct {
	volume structs.VolumeKey
	end    *state.Snapshot

	// volumes has the volume itself, then those that its claims wait for.
	volumes []structs.VolumeKey

	// snapshots are those of the volumes that are waited for at the end.
	snapshots []tables.ResourceKey

	// limited says that a claim waits for a node's volume limit. Otherwise limits
	// are left out, and with them the node's other volumes.
	limited bool

	// moments is never empty. Only the state of the first counts.
	moments []moment
}

// moment is a batch of commands that was accepted, and the state after it.
type moment struct {
	commands []structs.Command
	state    *state.Snapshot
}

func readIncident(ctx context.Context, r *replay.Replay, request Request) (*incident, error) {
	last, err := r.Seek(ctx, request.To)
	if err != nil {
		return nil, err
	}
	in := &incident{end: last.State}
	if err := in.findVolumes(request.Volume); err != nil {
		return nil, fmt.Errorf("at index %d: %w", request.To, err)
	}
	var filters []*history.Filter
	for _, key := range in.volumes {
		filters = append(filters, history.NewFilter(history.Name(key.String())))
	}

	before, err := r.Seek(ctx, 0)
	if err != nil {
		return nil, err
	}
	in.moments = []moment{{state: before.State}}
	for before.Index < request.To {
		step, err := r.Next(ctx)
		if newest := r.CommittedIndex(); err != nil && before.Index < newest && newest <= request.To {
			step, err = r.Seek(ctx, newest) // damage before a snapshot costs only history
		}
		if err != nil {
			return nil, err
		}
		concerned := slices.ContainsFunc(step.Batches, func(b state.Batch) bool { return slices.ContainsFunc(b.Commands, isLead) })
		for _, filter := range filters {
			_, kept := filter.Keep(step)
			concerned = concerned || kept
		}
		switch {
		case step.Snapshot && step.Index > before.Index: // no entries lead there
			in.moments = []moment{{state: step.State}}
		case slices.ContainsFunc(step.Renames, in.renames): // what came before is another disk's story
			in.moments = []moment{{state: step.State}}
		case concerned:
			in.addEntry(before.State, step)
		}
		before = step
	}
	in.moments = append(in.moments, moment{state: in.end}) // for the time that has passed since
	return in, nil
}

func (in *incident) renames(e structs.VolumeEvent) bool {
	return slices.Contains(in.volumes, e.Volume) || slices.Contains(in.volumes, e.From)
}

// findVolumes finds the volume of a name at the end, and those that are in its way.
func (in *incident) findVolumes(name history.Name) error {
	t := tables.Of(in.end)
	var named []structs.VolumeKey
	for v := range t.Volumes().All {
		if name.Matches(v.Spec.Key()) {
			named = append(named, v.Spec.Key())
		}
	}
	switch {
	case len(named) == 0:
		return fmt.Errorf("no volume is called %q; if it was removed, give an earlier index with --to", name)
	case len(named) > 1:
		return fmt.Errorf("%q could be %q or %q; give it as NAMESPACE/ID", name, named[0], named[1])
	}
	in.volume, in.volumes = named[0], named

	add := func(key structs.VolumeKey) {
		if !slices.Contains(in.volumes, key) {
			in.volumes = append(in.volumes, key)
		}
	}
	view, _ := in.end.Volume(in.volume)
	if r := view.Rollback; r != nil {
		add(r.KeepAs)
		add(r.Volume)
	}
	// A copy waits for its source to be made, and the deletion of a source for its copies.
	for _, key := range slices.Clone(in.volumes) {
		for r := t.Resource(tables.VolumeResource(key)); r != nil; {
			r = work.NextOperation(t, r).Other
			switch {
			case r == nil || slices.Contains(in.snapshots, r.Key) || !r.Key.Snapshot && slices.Contains(in.volumes, r.Key.VolumeKey()):
				r = nil
			case r.Key.Snapshot:
				in.snapshots = append(in.snapshots, r.Key)
				add(r.Source.VolumeKey())
			default:
				add(r.Key.VolumeKey())
			}
		}
	}
	for _, c := range view.Claims() {
		if c.Blocker == nil || c.Blocker.Obstacle != structs.ObstacleVolumeLimit {
			continue
		}
		in.limited = true
		for _, site := range t.SitesAround(t.Node(c.Node)) {
			if site.Attached() && site.Volume.Plugin == view.Volume.Plugin {
				add(site.Volume.Key())
			}
		}
	}
	return nil
}

// addEntry adds a moment for each batch that was accepted.
func (in *incident) addEntry(before *state.Snapshot, step replay.Step) {
	for i, batch := range step.Batches {
		if step.Outcomes[i].Refusal != nil {
			continue
		}
		after := step.State
		if i < len(step.Batches)-1 { // the log has a state only for the whole entry
			tried, _ := before.At(batch.At).Try(batch.Commands...)
			after = cmp.Or(tried, before)
		}
		in.add(moment{batch.Commands, after})
		before = after
	}
}

func (in *incident) add(m moment) {
	recent := in.moments[max(0, len(in.moments)-maxRepeats):]
	differs := func(other moment) bool { return !in.sameFailure(m, other) }
	switch {
	case in.idle(m.state): // nothing earlier matters
		in.moments = in.moments[:0]
	case !slices.ContainsFunc(recent, differs):
		in.moments = in.moments[:len(in.moments)-1]
	case len(in.moments) == maxMoments:
		in.moments = slices.Delete(in.moments, 0, 1)
	}
	in.moments = append(in.moments, m)
}

// idle reports whether none of the volumes is claimed, has anything on a machine, or
// needs a call of its own.
func (in *incident) idle(snap *state.Snapshot) bool {
	t := tables.Of(snap)
	return !slices.ContainsFunc(in.volumes, func(key structs.VolumeKey) bool {
		v := cmp.Or(t.Volume(key), tables.Of(in.end).Volume(key))
		r := t.Resource(tables.VolumeResource(key))
		return t.ClaimsOfVolume(key).First() != nil || r != nil && r.Unfinished() ||
			v != nil && (t.UnfinishedOfDisk(v.Disk()).First() != nil || t.HoldOn(v.Disk()) != nil)
	})
}

func isLead(c structs.Command) bool {
	_, ok := c.(work.Lead)
	return ok
}

// byWatcher reports whether the simulated cluster's watcher does what m did by itself.
func (m moment) byWatcher() bool {
	return len(m.commands) > 0 && !slices.ContainsFunc(m.commands, func(c structs.Command) bool {
		switch c := c.(type) {
		case structs.FenceNode:
			return c.Decision.By != "policy"
		case work.Lead, work.ReportFindings: // these follow from what the log does not have
			return true
		}
		return reflect.TypeOf(c).PkgPath() != reflect.TypeFor[work.Lead]().PkgPath()
	})
}

// claimsOf returns the claims of some volumes, oldest first.
func claimsOf(snap *state.Snapshot, volumes ...structs.VolumeKey) (claims []structs.ClaimView) {
	for _, key := range volumes {
		view, _ := snap.Volume(key)
		claims = append(claims, view.Claims()...)
	}
	slices.SortFunc(claims, func(a, b structs.ClaimView) int { return cmp.Compare(a.Generation, b.Generation) })
	return claims
}

// leftoversOf returns those of some volumes' disks, under the names that the disks have now.
func leftoversOf(snap *state.Snapshot, volumes ...structs.VolumeKey) (leftovers []structs.LeftoverView) {
	for _, key := range volumes {
		view, _ := snap.Volume(key)
		for _, l := range view.Leftovers {
			l.Volume = key
			leftovers = append(leftovers, l)
		}
	}
	return leftovers
}
