package nomad

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/structs"
)

// cluster is Nomad's state as rows of the store, beside what rows cannot say.
type cluster struct {
	*records
	t *tables.Tables

	// claims holds each claim as Nomad has it, merged from its lists.
	claims map[structs.ClaimKey]claim

	// since110 says that a node runs Nomad 1.10 or later. The snapshot does not give
	// the servers' version, but servers are upgraded before their nodes.
	since110 bool
}

func load(all *records) *cluster {
	c := &cluster{records: all, claims: map[structs.ClaimKey]claim{}}
	tx := tables.New().Begin()
	for _, n := range all.nodes {
		row := &tables.Node{Ref: tables.NodeRef{ID: n.id}, Status: structs.NodeDown}
		if n.status == "ready" {
			row.Status = structs.NodeReady
		}
		tx.PutNode(nil, row)
		var major, minor int
		_, _ = fmt.Sscanf(n.version, "%d.%d", &major, &minor) // an unknown version counts as old
		c.since110 = c.since110 || major > 1 || major == 1 && minor >= 10
	}
	for _, p := range all.plugins {
		row := &tables.Plugin{Spec: structs.Plugin{ID: p.id}}
		for _, id := range slices.Sorted(maps.Keys(p.controllers)) {
			tx.PutController(nil, &structs.Controller{Plugin: p.id, ID: id, Node: id, Healthy: p.controllers[id].healthy})
		}
		tx.PutPlugin(nil, row)
	}
	for _, v := range all.volumes {
		tx.PutVolume(nil, &tables.Volume{Spec: new(v.spec), Status: structs.VolumeActive})
		for _, allocation := range v.claimants() {
			c.putClaim(tx, &v, allocation)
		}
	}
	c.t = tx.Commit()
	return c
}

// claimants returns the allocations in any of the volume's lists, sorted.
func (v *volume) claimants() []string {
	all := slices.AppendSeq(slices.Collect(maps.Keys(v.readAllocs)), maps.Keys(v.writeAllocs))
	for _, list := range []map[string]claim{v.reads, v.writes, v.past} {
		for id, c := range list {
			// A marker for collection, with no allocation or no node, holds nothing.
			if id != "" && (c.mode != modeCollect || c.node != "") {
				all = append(all, id)
			}
		}
	}
	slices.Sort(all)
	return slices.Compact(all)
}

// merge returns an allocation's claim. A past claim repeats a read or write
// claim, with its modes blank, and tells how far the release has come.
func (v *volume) merge(allocation string) (c claim, writes, releasing bool) {
	c, writes = v.writes[allocation]
	if !writes {
		c = v.reads[allocation]
		_, writes = v.writeAllocs[allocation]
	}
	past, releasing := v.past[allocation]
	if releasing {
		c.node, c.externalNodeID = cmp.Or(c.node, past.node), cmp.Or(c.externalNodeID, past.externalNodeID)
		c.capability, c.state = cmp.Or(c.capability, past.capability), past.state
	}
	return c, writes || past.mode == modeWrite, releasing || c.state != stateTaken
}

func (c *cluster) putClaim(tx *tables.Txn, v *volume, allocationID string) {
	stored, writes, releasing := v.merge(allocationID)
	allocation, exists := c.allocations[allocationID]
	if exists && tx.Allocation(allocationID) == nil { // most have no claim, and need no row
		tx.PutAllocation(nil, &tables.Allocation{Spec: allocation})
	}
	nodeID := cmp.Or(stored.node, allocation.Node)
	machine := cmp.Or(
		stored.externalNodeID,
		c.plugins[v.spec.Plugin].nodes[nodeID].externalNodeID,
		c.nodes[nodeID].plugins[v.spec.Plugin].externalNodeID,
	)
	row := &tables.Claim{
		Key: structs.ClaimKey{Volume: v.spec.Key(), Allocation: allocationID, Generation: tx.NextSerial()},
		Job: allocation.Job, Node: tables.NodeRef{ID: nodeID}, ReadOnly: !writes,
		Capability: cmp.Or(stored.capability, v.stored), // claims have modes since Nomad 1.1
		Site:       tables.SiteKey{Plugin: v.spec.Plugin, ExternalNodeID: machine, ExternalID: v.spec.ExternalID},
		TargetPath: "unknown", // Nomad has no claims that wait, so each has started
	}
	// Nomad does not record mounts, but an allocation runs only once it has them.
	if allocation.Status != structs.AllocationPending {
		row.Mount.Progress = tables.Done
	}
	standing, _ := tx.Denormalize(row)
	if releasing && standing != tables.Past {
		row.Standing, row.Cause = tables.Past, tables.GivenUp
	}
	tx.PutClaim(nil, row)
	c.claims[row.Key] = stored
}
