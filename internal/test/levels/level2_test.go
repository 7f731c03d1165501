package levels

import (
	"context"
	"fmt"
	"time"

	"github.com/volclaim/volclaim/structs"
)

// level2Commands returns a random batch of the commands that came with format level 2.
func (h *host) level2Commands() []structs.Command {
	node, plugin, machine, volume := pick(h, h.nodes...), pick(h, h.plugins...), pick(h, h.machines...), h.volumeKey()
	snapshot := structs.SnapshotKey{ID: pick(h, "s1", "s1", "s2")}
	if _, on := h.snapshot().Maintenance(); on && h.oneIn(2) {
		return []structs.Command{structs.EndMaintenance{Decision: h.decision()}}
	}
	unwell := h.instance(plugin, node)
	unwell.Healthy, unwell.Problem = false, "its socket is gone"
	return []structs.Command{pick[structs.Command](h,
		structs.Repair{Volume: volume, Node: node},
		pick(h,
			structs.DetachStray{Volume: volume, Node: node, Decision: h.decision()},
			structs.DetachStray{Volume: volume, ExternalNodeID: machine, Decision: h.decision()}),
		structs.FenceMachine{Node: node, ExternalNodeID: machine, Terminated: h.oneIn(2), Decision: h.decision()},
		pick[structs.Command](h, structs.StartMaintenance{Decision: h.decision()}, structs.EndMaintenance{Decision: h.decision()}),
		structs.SetSettleTime{Plugin: plugin, SettleTime: pick(h, 0, 10*time.Minute)},
		structs.DrainNode{ID: node, Draining: h.oneIn(2)},
		structs.SetNodeStatus{ID: node, Down: h.oneIn(2), BootID: pick(h, "", "b1", "b2"), AsOf: pick(h, 0, h.asOf())},
		structs.SetAllocationStatus{ID: h.allocation().ID, Status: pick(h, structs.AllocationRunning, structs.AllocationComplete, structs.AllocationLost)},
		structs.ArmNode{ID: node, BootID: pick(h, "b1", "b2"), SelfFenceTime: pick(h, 0, time.Minute)},
		pick[structs.Command](h, unwell, structs.UpsertController{Plugin: plugin, ID: "c2", Problem: "it is starting"}),
		h.create(pick(h, h.volumes...)),
		structs.DeleteVolume{Volume: volume, Registered: !h.oneIn(4), Gone: h.oneIn(4), Decision: h.decision()},
		structs.ExpandVolume{Volume: volume, Bytes: 1 + h.Int64N(9)},
		structs.CreateSnapshot{Snapshot: snapshot, Volume: volume, SecretRef: pick(h, "", "", "other")},
		structs.DeleteSnapshot{Snapshot: snapshot, Gone: h.oneIn(4), Decision: h.decision()},
	)}
}

func (h *host) features() structs.PluginFeatures {
	return structs.PluginFeatures{
		Create: true, Clone: !h.oneIn(5), Snapshot: !h.oneIn(5), Expand: !h.oneIn(4), NodeExpand: h.oneIn(2),
		ExpandOffline: h.oneIn(3), NoSingleNodeMultiWriter: h.oneIn(5), Modify: !h.oneIn(4),
	}
}

func (h *host) create(id string) structs.CreateVolume {
	c := structs.CreateVolume{Volume: structs.Volume(h.register(id)), Bytes: h.Int64N(3), OnFirstClaim: h.oneIn(3)}
	c.Volume.Namespace, c.Volume.ExternalID, c.Volume.Context = "", "", nil
	switch h.IntN(5) {
	case 0:
		c.FromVolume = h.volumeKey()
	case 1:
		c.FromSnapshot = structs.SnapshotKey{ID: "s1"}
	case 2:
		c.MaxBytes, c.Parameters = 8, map[string]string{"Type": "gp3"}
	}
	return c
}

func (h *host) CreateVolume(_ context.Context, r structs.CreateVolumeRequest) (structs.CreateVolumeResult, error) {
	made := structs.CreateVolumeResult{ExternalID: "disk " + r.Name, Bytes: pick(h, 0, r.Bytes, r.Bytes+1)}
	if h.oneIn(4) {
		made.Topologies, made.Context = []structs.Topology{{"Zone": "a"}}, map[string]string{"pool": "1"}
	}
	return made, h.answer()
}

func (h *host) CreateSnapshot(_ context.Context, r structs.CreateSnapshotRequest) (structs.CreateSnapshotResult, error) {
	return structs.CreateSnapshotResult{ExternalID: "snapshot " + r.Name, Bytes: h.Int64N(3), Ready: h.oneIn(2)}, h.answer()
}

func (h *host) ExpandVolume(_ context.Context, r structs.ExpandRequest) (structs.ExpandResult, error) {
	return structs.ExpandResult{Bytes: pick(h, 0, r.Bytes, r.Bytes+1), NodeExpand: h.oneIn(2)}, h.answer()
}

func (h *host) DeleteVolume(context.Context, structs.DeleteRequest) error         { return h.answer() }
func (h *host) DeleteSnapshot(context.Context, structs.DeleteRequest) error       { return h.answer() }
func (h *host) NodeExpandVolume(context.Context, structs.NodeExpandRequest) error { return h.answer() }
func (h *host) FenceMachine(context.Context, structs.FenceRequest) error          { return h.answer() }

func (h *host) CallsFinished(context.Context, structs.TrackRequest) (bool, error) {
	return h.oneIn(4), nil
}

// Inventory gives the same wrong answer each time, since two audits have to agree.
func (h *host) Inventory(context.Context, structs.PluginRequest) (structs.Inventory, error) {
	disk := structs.InventoryItem{ExternalID: fmt.Sprint("disk of ", h.volumes[0]), AttachedTo: h.machines[1:2]}
	return structs.Inventory{Disks: []structs.InventoryItem{disk}, ListsAttachments: true}, nil
}
