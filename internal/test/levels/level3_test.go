package levels

import (
	"cmp"
	"context"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/internal/core/work"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

// level3Commands returns a random batch of the commands and fields that came with format level 3.
func (h *host) level3Commands() []structs.Command {
	if m, on := h.snapshot().Maintenance(); on && h.oneIn(2) {
		return h.accountFor(m)
	}
	return []structs.Command{pick(h, h.nodeCommand, h.storageCommand)()}
}

func (h *host) nodeCommand() structs.Command {
	node, claim := pick(h, h.nodes...), h.claim()
	identified := h.node(node)
	identified.BootID, identified.Identity = pick(h, "b1", "b2"), h.identity()
	withOwners := h.instance(pick(h, h.plugins...), node)
	withOwners.Owners = true
	owned := h.plan()
	owned.Place[0].Volumes[0].Owner, owned.Place[0].Spec = &structs.Owner{UID: h.Uint32N(2), GID: 7}, pick(h, nil, []byte("run"), []byte{0xff})
	return pick[structs.Command](h,
		h.report(node), h.report(node), h.report(node),
		structs.UpsertNode(identified),
		structs.SetNodeStatus{ID: node, Down: h.oneIn(2), BootID: pick(h, "b1", "b2"), Identity: h.identity(), AsOf: h.asOf()},
		structs.SetNodeStatus{ID: node, Down: true, Silent: true},
		structs.ArmNode{ID: node, BootID: pick(h, "b1", "b2"), SelfFenceTime: time.Minute, AsOf: h.asOf()},
		structs.DeleteNode{ID: node, Terminated: h.oneIn(2), Decision: new(h.decision())},
		structs.SetMountProblem{Claim: claim.ClaimKey, TargetPath: cmp.Or(claim.TargetPath, "/t1"), Problem: pick(h, "", "it is read-only")},
		pick[structs.Command](h, structs.StartMaintenance{Decision: h.decision()}, work.Rewound{Decision: h.decision(), Nodes: pick(h, nil, h.nodes)},
			work.SkipIndexes{Through: h.asOf() + 5}),
		withOwners, owned,
	)
}

func (h *host) storageCommand() structs.Command {
	node, plugin, volume := pick(h, h.nodes...), pick(h, h.plugins...), h.volumeKey()
	snapshot := structs.SnapshotKey{ID: pick(h, "s1", "s1", "s2")}
	other := pick(h, h.volumeKey(), structs.VolumeKey{ID: "spare"})
	if other.ID == volume.ID {
		other.ID = "spare"
	}
	sized := h.register(volume.ID)
	sized.Bytes = 1 + h.Int64N(4)
	ofClass := h.plan()
	ofClass.Place[0].Volumes[0].Class = "fast"
	labels := pick(h, structs.SetLabels{Volume: volume}, structs.SetLabels{Snapshot: snapshot}, structs.SetLabels{Allocation: h.allocation().ID})
	labels.Set, labels.Remove = structs.Labels{pick(h, "job", "tier"): pick(h, "db", "web")}, pick(h, nil, []string{"zone"})
	return pick[structs.Command](h,
		structs.UpsertClass{Name: "fast", Plugin: plugin, Bytes: 1 + h.Int64N(3), Capabilities: []structs.Capability{h.capability()}},
		pick[structs.Command](h, structs.DeleteClass{Name: "fast"}, structs.CreateVolume{Volume: structs.Volume{ID: volume.ID}, Class: "fast"}),
		ofClass, labels, sized,
		structs.ExpandVolume{Volume: volume, Bytes: 1 + h.Int64N(9), Decision: new(h.decision())},
		structs.Deregister{Volume: volume, Decision: new(h.decision())},
		structs.AllowCreate{Plugin: plugin, Decision: h.decision()},
		structs.RegisterSnapshot{Snapshot: snapshot, Plugin: plugin, ExternalID: "snapshot of " + volume.ID, Bytes: h.Int64N(3), Volume: volume},
		structs.RenameVolume{Volume: volume, To: other, Swap: h.oneIn(2), Decision: h.decision()},
		structs.RollBackVolume{Volume: volume, Snapshot: snapshot, KeepAs: structs.VolumeKey{ID: "spare"}, Decision: h.decision()},
		structs.SetLocality{Plugin: plugin, Locality: pick(h, structs.LocalityInferred, structs.LocalityLocal, structs.LocalityShared)},
		structs.UpsertController{Plugin: plugin, ID: node, Node: node, Healthy: true},
		structs.DropLostDisks{Node: node, Decision: h.decision()},
		structs.ModifyVolume{Volume: volume, Set: map[string]string{pick(h, "iops", "type"): pick(h, "1", "2")}},
		pick[structs.Command](h,
			structs.ModifyVolume{Volume: volume, Cancel: true},
			structs.SetCallTimeout{Plugin: plugin, Timeout: pick(h, 0, 10*time.Minute)}),
	)
}

func (h *host) identity() structs.Identity {
	return structs.Identity{Hardware: pick(h, "", "h1", "h1", "h2"), Directory: pick(h, "d1", "d1", "d2")}
}

// report lists a few mounts of volumes that exist, some at the paths that adoptions use.
func (h *host) report(node string) structs.ReportMounts {
	report := structs.ReportMounts{Node: node, BootID: pick(h, "", "", "b1"), AsOf: h.asOf()}
	volumes, err := h.snapshot().Volumes(state.VolumeQuery{})
	require.NoError(h.t, err)
	paths := []string{"/t1", "/t2", "/t3", "/t4", "/t5"}
	h.Shuffle(len(paths), func(i, j int) { paths[i], paths[j] = paths[j], paths[i] })
	for i, v := range volumes.Items[:min(len(volumes.Items), len(paths))] {
		if v.Volume.ExternalID == "" || h.oneIn(2) {
			continue
		}
		report.Mounts = append(report.Mounts, structs.ReportedMount{
			Allocation: h.allocationID(), Volume: v.Volume, ExternalNodeID: h.instance(v.Volume.Plugin, node).ExternalNodeID,
			Capability: pick(h, v.Volume.Capabilities...), ReadOnly: h.oneIn(3), TargetPath: paths[i], StagingPath: pick(h, "", "/s1", "/s2"),
		})
	}
	return report
}

// accountFor takes the next step toward the end of a maintenance.
func (h *host) accountFor(m structs.Maintenance) []structs.Command {
	var commands []structs.Command
	for _, node := range m.AwaitedNodes {
		commands = append(commands, h.report(node))
	}
	for _, f := range m.OpenMounts {
		commands = append(commands, structs.GiveUpMounts{Node: f.Node, Plugin: f.Plugin, ExternalID: f.ExternalID, Decision: h.decision()})
	}
	if len(commands) == 0 {
		commands = append(commands, structs.EndMaintenance{Decision: h.decision(), NoOtherNodes: !h.oneIn(4)})
	}
	return commands
}

func (h *host) Capacity(context.Context, structs.CapacityRequest) (int64, error) {
	return pick[int64](h, 0, 2, 100, 100), nil
}

func (h *host) ModifyVolume(context.Context, structs.ModifyRequest) error { return h.answer() }
