package rig

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/internal/sim/storagesim"
	"github.com/volclaim/volclaim/scheduler"
	"github.com/volclaim/volclaim/structs"
)

// inventory is what a host remembers beyond the store.
type inventory struct {
	plugins []structs.Plugin // in the order of their arrival
	nodes   map[string]Node
	deleted map[string]uint64 // the last incarnation of each node that was deleted
	disks   map[structs.VolumeKey]storagesim.Disk
}

// Node describes a ready node and its plugin instances.
type Node struct {
	ID string

	// Plugins is nil for every plugin so far, and empty for none.
	Plugins []string

	// ExternalNodeID defaults to ID.
	ExternalNodeID string
	Topology       structs.Topology
	MaxVolumes     int
}

func (n Node) instance(plugin string) structs.NodePlugin {
	return structs.NodePlugin{
		Plugin: plugin, Node: n.ID, Healthy: true,
		ExternalNodeID: cmp.Or(n.ExternalNodeID, n.ID), Topology: n.Topology, MaxVolumes: n.MaxVolumes,
	}
}

// Disk returns the disk that a volume is, or last was.
func (r *Rig) Disk(volume structs.VolumeKey) storagesim.Disk { return r.disks[volume.Canonical()] }

func (r *Rig) notePlugin(p structs.Plugin) {
	r.Storage.SetPlugin(p)
	if i := slices.IndexFunc(r.plugins, func(known structs.Plugin) bool { return known.ID == p.ID }); i >= 0 {
		r.plugins[i] = p
	} else {
		r.plugins = append(r.plugins, p)
	}
}

// recall returns the command that brings a plugin back if it was collected.
func (r *Rig) recall(plugin string) []structs.Command {
	for _, p := range r.plugins {
		if p.ID == plugin {
			return []structs.Command{structs.UpsertPlugin(p)}
		}
	}
	return nil
}

// Do is [Rig.Apply] without the result.
func (r *Rig) Do(commands ...structs.Command) error {
	_, err := r.Apply(commands...)
	return err
}

// absent refuses to update something that is not in the store.
func (r *Rig) absent(reason structs.Reason, kind Kind, name string) error {
	message := fmt.Sprintf("there is no %s %q", kind, name)
	if unknown, ok := errors.AsType[*UnknownNameError](r.Known(kind, name)); ok && unknown.Nearest != "" {
		message += fmt.Sprintf("; the nearest known name is %q", unknown.Nearest)
	}
	return &structs.Refusal{Reason: reason, Message: message}
}

const controllerID = "controller"

// AddPlugin adds a backend, with a healthy controller if it attaches.
func (r *Rig) AddPlugin(p structs.Plugin) error {
	if !p.Attach {
		return r.Do(structs.UpsertPlugin(p))
	}
	return r.Do(structs.UpsertPlugin(p), structs.UpsertController{Plugin: p.ID, ID: controllerID, Healthy: true})
}

// AddNode adds a node, or replaces all that was said of it.
func (r *Rig) AddNode(n Node) error {
	if n.Plugins == nil {
		for _, p := range r.plugins {
			n.Plugins = append(n.Plugins, p.ID)
		}
	}
	commands := []structs.Command{structs.UpsertNode{ID: n.ID}}
	for _, plugin := range n.Plugins {
		commands = append(append(commands, r.recall(plugin)...), structs.UpsertNodePlugin(n.instance(plugin)))
	}
	old, _ := r.Snapshot().Node(n.ID)
	for _, instance := range old.Plugins {
		if !slices.Contains(n.Plugins, instance.Plugin) {
			commands = append(commands, structs.DeleteNodePlugin{Plugin: instance.Plugin, Node: n.ID})
		}
	}
	// The machine comes first, so that no claim starts under the old external ID.
	if old.ID != "" {
		commands = append(commands[1:], commands[0])
	}
	err := r.Do(commands...)
	if err == nil {
		r.nodes[n.ID] = n
	}
	return err
}

// UpdateNode reports a change in a node that exists.
func (r *Rig) UpdateNode(id string, change func(*structs.Node)) error {
	view, ok := r.Snapshot().Node(id)
	if !ok {
		return r.absent(structs.ReasonNodeUnavailable, KindNode, id)
	}
	n := structs.Node{ID: id, Down: view.Status != structs.NodeReady, Draining: view.Draining}
	change(&n)
	return r.Do(structs.UpsertNode(n))
}

// DeleteNode deletes a node, or states that the one last deleted is terminated.
func (r *Rig) DeleteNode(id string, terminated bool) error {
	c := structs.DeleteNode{ID: id, Terminated: terminated}
	if r.tables().Node(id) == nil {
		c.Incarnation = r.deleted[id]
	}
	return r.Do(c)
}

// ForceRelease takes it as done if the store has forgotten a node that the host
// remembers deleting: the name was right, and nothing is left there.
func (r *Rig) ForceRelease(c structs.ForceRelease) error {
	err := r.Do(c)
	if errors.Is(err, structs.ReasonNodeUnavailable) && r.deleted[c.Node] != 0 {
		return nil
	}
	return err
}

// Reboot makes a node ready with a new boot ID, and its machine's mounts vanish.
func (r *Rig) Reboot(id string) error {
	return r.UpdateNode(id, func(n *structs.Node) {
		n.Down, n.BootID = false, "boot-"+strconv.FormatUint(r.Snapshot().Index(), 10)
	})
}

// SetHealth reports on a plugin's instance on a node, or if node is empty, on
// its controllers. One that was stopped comes back.
func (r *Rig) SetHealth(plugin, node string, healthy bool) error {
	commands := r.recall(plugin)
	if node != "" {
		known := r.nodes[node]
		known.ID = node
		spec := known.instance(plugin)
		if n := r.tables().Node(node); n != nil && n.Instance(plugin) != nil && (!n.Instance(plugin).Removed || r.nodes[node].ID == "") {
			spec = n.Instance(plugin).Spec
		}
		spec.Healthy = healthy
		return r.Do(append(commands, structs.UpsertNodePlugin(spec))...)
	}
	view, _ := r.Snapshot().Plugin(plugin)
	if len(view.Controllers) == 0 {
		view.Controllers = []structs.Controller{{Plugin: plugin, ID: controllerID}}
	}
	for _, c := range view.Controllers {
		c.Healthy = healthy
		commands = append(commands, structs.UpsertController(c))
	}
	return r.Do(commands...)
}

// StopPlugin removes a plugin's instance from a node, or if node is empty, its controllers.
func (r *Rig) StopPlugin(plugin, node string) error {
	if node != "" {
		return r.Do(structs.DeleteNodePlugin{Plugin: plugin, Node: node})
	}
	var commands []structs.Command
	view, _ := r.Snapshot().Plugin(plugin)
	for _, c := range view.Controllers {
		commands = append(commands, structs.DeleteController{Plugin: plugin, ID: c.ID})
	}
	return r.Do(commands...)
}

// AddVolume registers a volume. The plugin and the external ID default to those
// that it has, or else to the first plugin and an external ID of its own.
func (r *Rig) AddVolume(v structs.Volume) error {
	if old := r.tables().Volume(v.Key()); old != nil {
		v.Plugin, v.ExternalID = cmp.Or(v.Plugin, old.Spec.Plugin), cmp.Or(v.ExternalID, old.Spec.ExternalID)
	}
	if v.Plugin == "" && len(r.plugins) > 0 {
		v.Plugin = r.plugins[0].ID
	}
	if v.ExternalID == "" {
		v.ExternalID = "disk:" + v.Key().String()
		v.ExternalID = v.ExternalID[max(0, len(v.ExternalID)-structs.MaxIDBytes):]
	}
	return r.Do(structs.Register(v))
}

// UpdateAllocation reports a change in an allocation that exists.
func (r *Rig) UpdateAllocation(name string, change func(*structs.Allocation)) error {
	a, ok := r.Snapshot().Allocation(r.AllocationID(name))
	if !ok {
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
	case repeat || malformed != nil || refused != nil && len(refused.Faults) > 0:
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

// Adopt adds an allocation whose volumes the host has mounted by itself.
func (r *Rig) Adopt(p structs.Placement) error {
	t := r.tables()
	commands := []structs.Command{structs.UpsertAllocation(p.Allocation)}
	for i, request := range p.Volumes {
		adoption := structs.Adopt{Allocation: p.Allocation.ID, Volume: request, TargetPath: fmt.Sprintf("/host/mount/%d-%d", t.Index, i)}
		if v, n := t.Volume(request.Key(p.Allocation)), t.Node(p.Allocation.Node); v != nil && n != nil {
			if site := t.SiteOnNode(n.Ref, v.Disk()); site != nil {
				adoption.StagingPath = site.StagingPath
			} else if plugin := t.Plugin(v.Spec.Plugin); plugin != nil && plugin.Spec.Stage {
				adoption.StagingPath = fmt.Sprintf("/host/stage/%d-%d", t.Index, i)
			}
		}
		commands = append(commands, adoption)
	}
	return r.Do(commands...)
}
