package rig

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/internal/sim/storagesim"
	"github.com/volclaim/volclaim/scheduler"
	"github.com/volclaim/volclaim/structs"
)

// UpdateAllocation reports a change in an allocation that exists.
func (r *Rig) UpdateAllocation(name string, change func(*structs.Allocation)) error {
	a, ok := r.Snapshot().Allocation(r.AllocationID(name))
	if known, hostHas := r.allocations[r.AllocationID(name)]; hostHas { // the two differ only after a restore
		a.Allocation = known
	} else if !ok {
		return r.absent(structs.ReasonInvalid, KindAllocation, name)
	}
	change(&a.Allocation)
	return r.Do(structs.UpsertAllocation(a.Allocation))
}

// DeleteAllocation collects an allocation that the test has placed.
func (r *Rig) DeleteAllocation(name string) error {
	if err := r.Known(KindAllocation, name); err != nil {
		return err
	}
	return r.Do(structs.DeleteAllocation{ID: r.AllocationID(name)})
}

func (r *Rig) allocationIDs(names []string) []string {
	var ids []string
	for _, name := range names {
		ids = append(ids, r.AllocationID(name))
	}
	return ids
}

// Verdict asks the scheduler about a new allocation, after stopping others.
func (r *Rig) Verdict(p structs.Placement, stop ...string) (scheduler.Verdict, error) {
	planner := scheduler.NewPlanner(r.Snapshot())
	if len(stop) > 0 {
		if err := planner.Stop(r.allocationIDs(stop)...); err != nil {
			return scheduler.Verdict{}, err
		}
	}
	verdict, err := planner.Check(p)
	if err != nil || r.tables().Counts.Nodes > smallState {
		return verdict, err
	}
	ranked, err := planner.Rank(p)
	for _, among := range ranked {
		p.Allocation.Node = among.Node
		if alone, _ := planner.Check(p); alone.Fit != among.Fit {
			r.breakf("the scheduler ranks a node as %v, and judges it alone as %v", among, alone)
		}
	}
	return verdict, err
}

// Place commits a plan of one placement, and checks that the FSM answers as the
// scheduler said it would.
func (r *Rig) Place(p structs.Placement, stop ...string) error {
	_, repeat := r.Snapshot().Allocation(p.Allocation.ID)
	verdict, malformed := r.Verdict(p, stop...)
	result, err := r.Apply(structs.Plan{Stop: r.allocationIDs(stop), Place: []structs.Placement{p}})
	refused, _ := errors.AsType[*structs.Refusal](err)
	switch {
	case repeat || malformed != nil || refused != nil && (len(refused.Faults) > 0 || refused.Reason == structs.ReasonFormatLevel):
	case (refused == nil) != (verdict.Refusal() == nil) || refused != nil && refused.Reason != verdict.Refusal().Reason:
		r.breakf("the scheduler said %v, and the FSM answered %v", verdict, err)
	case refused == nil:
		waits := slices.ContainsFunc(r.tables().ClaimsOfAllocation(p.Allocation.ID).List(),
			func(c *tables.Claim) bool { return c.Index == result.Index && !c.Started() })
		if waits != (verdict.Fit == scheduler.Waiting) {
			r.breakf("the scheduler said %v, but a claim waits: %t", verdict, waits)
		}
	}
	return err
}

// Adopt tells the records of an allocation whose volumes are mounted. It gives the
// mounts that the allocation has in storage, as after a restore. For a volume that
// it has none of, the host has mounted it by itself.
func (r *Rig) Adopt(p structs.Placement) error {
	t := r.tables()
	commands := []structs.Command{structs.UpsertAllocation(p.Allocation)}
	for i, request := range p.Volumes {
		effects := r.Storage.Effects(r.Disk(request.Key(p.Allocation)))
		has := slices.IndexFunc(effects, func(e storagesim.Effect) bool {
			return e.Allocation == p.Allocation.ID && e.Node == p.Allocation.Node
		})
		if has >= 0 {
			commands = append(commands, r.adoption(request, effects[has]))
			continue
		}

		adoption := structs.Adopt{Allocation: p.Allocation.ID, Volume: request, TargetPath: fmt.Sprintf("/host/mount/%d-%d", t.Index, i)}
		v, n := t.Volume(request.Key(p.Allocation)), t.Node(p.Allocation.Node)
		if v != nil && n != nil {
			if site := t.SiteOnNode(n.Ref, v.Disk()); site != nil {
				adoption.StagingPath = site.StagingPath
			} else if plugin := t.Plugin(v.Spec.Plugin); plugin != nil && plugin.Spec.Stage {
				adoption.StagingPath = cmp.Or(stagingPath(effects, r.Machine(n.Ref.ID, plugin.Spec.ID)), fmt.Sprintf("/host/stage/%d-%d", t.Index, i))
			}
		}
		commands = append(commands, adoption)
	}
	return r.Do(commands...)
}

// adoption describes a mount that storage has.
func (r *Rig) adoption(request structs.VolumeRequest, mount storagesim.Effect) structs.Adopt {
	request.Capability, request.ReadOnly = mount.Capability, mount.ReadOnly
	return structs.Adopt{
		Allocation: mount.Allocation, Volume: request, TargetPath: mount.Path, ExternalNodeID: mount.Machine,
		StagingPath: stagingPath(r.Storage.Effects(mount.Disk), mount.Machine), PublishContext: storagesim.PublishContext(),
	}
}

func stagingPath(effects []storagesim.Effect, machine string) string {
	for _, e := range effects {
		if e.Call == structs.CallStage && e.Machine == machine {
			return e.Path
		}
	}
	return ""
}
