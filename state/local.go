package state

import (
	"cmp"
	"slices"

	"github.com/volclaim/volclaim/internal/core/admission"
	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/internal/core/work"
	"github.com/volclaim/volclaim/structs"
)

// A local disk is known only to the controller on its own node. This file decides which
// plugins have such disks, where a new one is made, and what becomes of those of a node that is destroyed.

func (tx *txn) setLocality(cmd structs.SetLocality) *structs.Refusal {
	old := tx.Plugin(cmd.Plugin)
	if refusal := setOnPlugin(tx, cmd.Plugin, func(p *tables.Plugin) *structs.Locality { return &p.Locality }, cmd.Locality); refusal != nil {
		return refusal
	}
	if old.Locality != cmd.Locality {
		tx.wakeAll()
	}
	for _, f := range tx.FindingsOfPlugin(cmd.Plugin).List() {
		if cmd.Locality == structs.LocalityShared && (f.Kind == structs.FindingLostDisk || f.Kind == structs.FindingLostSnapshot) {
			tx.dropFinding(f)
		}
	}
	return nil
}

// noteController remembers that a node runs one of a plugin's controllers, if it does. That
// outlasts the controller's record, which goes whenever the plugin is stopped.
func (tx *txn) noteController(plugin, node string) {
	n := tx.Node(node)
	if !tx.Format().KnowsLocalDisks() || n == nil || n.Instance(plugin) == nil || n.Instance(plugin).RunsController {
		return
	}
	if slices.ContainsFunc(tx.ControllersOnNode(node).List(), func(c *tables.Controller) bool { return c.Plugin == plugin }) {
		tx.updateInstance(n, plugin, func(i *tables.Instance) { i.RunsController = true })
	}
}

// inferLocality follows a change in which nodes a plugin has, or in what they are.
func (tx *txn) inferLocality(plugin string) {
	old := tx.Plugin(plugin)
	if !tx.Format().KnowsLocalDisks() || old == nil {
		return
	}
	if looks := tx.looksLocal(plugin); looks != old.LooksLocal {
		p := *old
		p.LooksLocal = looks
		tx.PutPlugin(old, &p)
		tx.wakeSites(tx.UnfinishedOfPlugin(plugin).List())
		tx.wakeResources(tx.UnfinishedResourcesOfPlugin(plugin).List()...)
	}
}

// looksLocal reports whether each of a plugin's nodes runs a controller and has a topology
// of its own, and no controller runs anywhere else.
func (tx *txn) looksLocal(plugin string) bool {
	taken := map[string]bool{}
	for n := range tx.NodesOfPlugin(plugin) {
		instance := n.Instance(plugin)
		name := tables.TopologyName(instance.Spec.Topology)
		if !instance.RunsController || len(instance.Spec.Topology) == 0 || taken[name] {
			return false
		}
		taken[name] = true
	}
	for c := range tx.ControllersOf(plugin).All {
		if n := tx.Node(c.Node); n == nil || n.Instance(plugin) == nil {
			return false
		}
	}
	return len(taken) > 0
}

// chooseHome picks the node that is to make a local disk. From the first call that may have
// had an effect, the choice stands: a repeat elsewhere would make a second disk.
func (tx *txn) chooseHome(r *tables.Resource) {
	if !tx.IsLocal(r.Plugin) || r.Source.ID != "" || r.Ready || r.AwaitsClaim || r.Deleting || r.Step.MayExist() {
		return
	}
	anywhere := work.HomeOfPlugin(&tx.Tables, r.Plugin)
	anywhere.Local, anywhere.Topologies = true, r.Request.Volume.Topologies
	if holder := tx.Usage(r.Key.VolumeKey()).Holder; holder != nil {
		anywhere.Node = holder.Node.ID
	} else if len(r.Topology) > 0 {
		anywhere.Topologies = []structs.Topology{r.Topology}
	}
	candidates := anywhere.Controllers()
	if len(candidates) == 0 {
		if n := tx.Node(anywhere.Node); n != nil && n.Instance(r.Plugin) != nil {
			tx.setHome(r, n) // the call waits for that node's controller, and must not go to another
		}
		return
	}

	// The one with the most room comes first. Among equals each disk begins at another,
	// and after a refusal it goes on to the next.
	first := int(r.ID % uint64(len(candidates)))
	candidates = slices.Concat(candidates[first:], candidates[:first])
	room, free := admission.RoomFor(&tx.Tables, r), map[*tables.Controller]int64{}
	for _, c := range candidates {
		free[c], _ = room.In(tx.Node(c.Node).Instance(r.Plugin).Spec.Topology)
	}
	slices.SortStableFunc(candidates, func(a, b *tables.Controller) int { return cmp.Compare(free[b], free[a]) })
	refusals := 0
	if r.Step.Failure != nil {
		refusals = r.Step.Failure.Attempts
	}
	tx.setHome(r, tx.Node(candidates[refusals%len(candidates)].Node))
}

// rechooseHome follows a claim that has gone. The disk may have been waiting for that claim's node.
func (tx *txn) rechooseHome(key structs.VolumeKey) {
	if old := tx.Resource(tables.VolumeResource(key)); old != nil && old.HomeNode != "" && !old.Step.MayExist() && !old.Deleting {
		tx.reviewResource(old, new(*old), tx.Now)
	}
}

// setHome has a resource made on a node, and keeps claims off the others.
func (tx *txn) setHome(r *tables.Resource, n *tables.Node) {
	instance := n.Instance(r.Plugin)
	topology := instance.Spec.Topology
	if r.HomeNode != n.Ref.ID && !r.Key.Snapshot && len(topology) > 0 && admission.Reaches(instance, r.Request.Volume.Topologies) {
		tx.updateSpec(tx.Volume(r.Key.VolumeKey()), func(spec *structs.Volume) { spec.Topologies = []structs.Topology{topology} })
	}
	r.HomeNode = n.Ref.ID
}

// findLocalDisks works out, at the raise to level 3, what level 2 did not note.
func (tx *txn) findLocalDisks() {
	for _, p := range tx.Plugins().List() {
		for _, c := range tx.ControllersOf(p.Spec.ID).List() {
			tx.noteController(c.Plugin, c.Node)
		}
		tx.inferLocality(p.Spec.ID)
		tx.revived.add(p.Spec.ID) // so that its capacity is read
	}
	for _, old := range tx.Snapshots("").List() {
		if v := tx.Volume(old.Source.VolumeKey()); v != nil && v.Spec.ExternalID == old.SourceID {
			r := *old
			r.SourceTopologies = v.Spec.Topologies
			tx.PutResource(old, &r)
		}
	}
}

// followSource has a copy or a snapshot made where its source is.
func (tx *txn) followSource(r *tables.Resource) {
	if !tx.Format().KnowsLocalDisks() || r.SourceID == "" {
		return
	}
	home := work.HomeOfSource(&tx.Tables, r)
	if r.Key.Snapshot {
		r.SourceTopologies = home.Topologies
	}
	if !home.Local {
		return
	}
	if nodes := home.Nodes(); len(nodes) == 1 {
		tx.setHome(r, nodes[0])
	}
}

// noteLostDisks makes findings of the local disks and snapshots of a node that is destroyed.
func (tx *txn) noteLostDisks(n *tables.Node) {
	note := func(home work.Home, kind structs.FindingKind, externalID string) {
		if externalID == "" || !home.Local || !home.Reaches(n) {
			return
		}
		if nodes := home.Nodes(); len(nodes) == 1 && nodes[0].Ref == n.Ref {
			f := &tables.Finding{Plugin: home.Plugin, ExternalID: externalID, Kind: kind, Node: n.Ref.ID, Since: tx.Now}
			tx.PutFinding(tx.Finding(f), f)
		}
	}
	for _, old := range tx.SitesOnNode(n.Ref) {
		if tx.survey(old).Home().Local { // no controller is left that could detach it
			site := old.Clone()
			site.Attach.Vouch(&tx.Meta)
			tx.putSite(old, site)
		}
	}
	for _, instance := range n.Instances {
		if !tx.IsLocal(instance.Spec.Plugin) {
			continue
		}
		for v := range tx.VolumesOfPlugin(instance.Spec.Plugin).All {
			note(work.HomeOfVolume(&tx.Tables, v.Spec), structs.FindingLostDisk, v.Spec.ExternalID)
		}
		for r := range tx.Snapshots("").All {
			if r.Plugin == instance.Spec.Plugin {
				note(work.HomeOf(&tx.Tables, r), structs.FindingLostSnapshot, r.ExternalID)
			}
		}
	}
}

func lostSnapshot(r *tables.Resource) *tables.Finding {
	return &tables.Finding{Plugin: r.Plugin, ExternalID: r.ExternalID, Kind: structs.FindingLostSnapshot}
}

func (tx *txn) dropLostDisks(cmd structs.DropLostDisks) *structs.Refusal {
	for _, f := range tx.FindingsOnNode(cmd.Node).List() {
		if f.Kind != structs.FindingLostDisk {
			continue
		}
		gone := structs.DeleteVolume{Volume: tx.VolumeOfDisk(f.Disk()).Spec.Key(), Registered: true, Gone: true, Decision: cmd.Decision}
		if refusal := cmp.Or(tx.checkDecisions([]structs.Command{gone}), tx.deleteVolume(gone)); refusal != nil {
			return refusal
		}
	}
	for _, r := range tx.Snapshots("").List() {
		if f := tx.Finding(lostSnapshot(r)); f != nil && f.Node == cmd.Node {
			if refusal := tx.deleteSnapshot(structs.DeleteSnapshot{Snapshot: r.Key.SnapshotKey(), Gone: true, Decision: cmd.Decision}); refusal != nil {
				return refusal
			}
		}
	}
	return nil
}

// VolumesBoundTo returns the volumes whose disks no other node can reach, as is so for
// local disks. Their allocations cannot move when the node is drained.
func (s *Snapshot) VolumesBoundTo(node string) []structs.VolumeKey {
	t := s.tables()
	n := t.Node(node)
	if n == nil {
		return nil
	}
	var bound []structs.VolumeKey
	for _, instance := range n.Instances {
		alone := map[string]bool{} // most volumes have the topologies of another
		for v := range t.VolumesOfPlugin(instance.Spec.Plugin).All {
			home := work.HomeOfVolume(t, v.Spec)
			if len(home.Topologies) == 0 && home.Node == "" || !home.Reaches(n) {
				continue
			}
			name := home.String()
			if _, known := alone[name]; !known {
				nodes := home.Nodes()
				alone[name] = len(nodes) == 1 && nodes[0] == n
			}
			if alone[name] {
				bound = append(bound, v.Spec.Key())
			}
		}
	}
	return bound
}
