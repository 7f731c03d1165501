package state

import (
	"cmp"
	"slices"

	"github.com/volclaim/volclaim/internal/core/command"
	"github.com/volclaim/volclaim/internal/core/format"
	"github.com/volclaim/volclaim/internal/core/work"
	"github.com/volclaim/volclaim/structs"
)

// The commands of a host. structs/json.go lists them too, as a program may
// carry them through JSON without importing this package.
func init() {
	define((*txn).plan, command.Descriptor[structs.Plan]{
		Number: 1, Level: 1, Narrow: true,
		Weight: func(c structs.Plan) int { return len(c.Stop) + len(c.Place) },
		FieldLevel: func(c structs.Plan) format.Level {
			return format.Level3.If(slices.ContainsFunc(c.Place, placesAtLevel3))
		},
	})
	define((*txn).claim, command.Descriptor[structs.Claim]{
		Number: 2, Level: 1, Narrow: true,
		Subjects:   func(c structs.Claim) subjects { return subjects{Allocation: c.Allocation} },
		FieldLevel: func(c structs.Claim) format.Level { return format.Level3.If(requestsAtLevel3(c.Volume)) },
	})
	define((*txn).adopt, command.Descriptor[structs.Adopt]{
		Number: 3, Level: 1, Narrow: true,
		Subjects:   func(c structs.Adopt) subjects { return subjects{Allocation: c.Allocation} },
		FieldLevel: func(c structs.Adopt) format.Level { return format.Level3.If(requestsAtLevel3(c.Volume)) },
	})
	define(neverRefused((*txn).unpublish), command.Descriptor[structs.Unpublish]{
		Number: 4, Level: 1, Narrow: true,
		Subjects: func(c structs.Unpublish) subjects {
			return subjects{Volume: c.Claim.Volume, Allocation: c.Claim.Allocation}
		},
	})
	define((*txn).register, command.Descriptor[structs.Register]{
		Number: 5, Level: 1, Narrow: true,
		FieldLevel: func(c structs.Register) format.Level { return format.Level3.If(c.Bytes != 0) },
		Subjects:   func(c structs.Register) subjects { return subjects{Volume: structs.Volume(c).Key()} },
	})
	define((*txn).pause, command.Descriptor[structs.Pause]{
		Number: 6, Level: 1, Narrow: true,
		Subjects: func(c structs.Pause) subjects { return subjects{Volume: structs.VolumeKey(c)} },
	})
	define((*txn).resume, command.Descriptor[structs.Resume]{
		Number: 7, Level: 1, Narrow: true,
		Subjects: func(c structs.Resume) subjects { return subjects{Volume: structs.VolumeKey(c)} },
	})
	define((*txn).deregister, command.Descriptor[structs.Deregister]{
		Number: 8, Level: 1, Narrow: true,
		Subjects:   func(c structs.Deregister) subjects { return subjects{Volume: c.Volume} },
		Decision:   func(c *structs.Deregister) *structs.Decision { return cmp.Or(unshare(&c.Force), unshare(&c.Decision)) },
		FieldLevel: func(c structs.Deregister) format.Level { return format.Level3.If(c.Decision != nil) },
	})
	define((*txn).forceRelease, command.Descriptor[structs.ForceRelease]{
		Number: 9, Level: 1,
		Subjects: func(c structs.ForceRelease) subjects { return subjects{Volume: c.Volume, Node: c.Node} },
		Decision: func(c *structs.ForceRelease) *structs.Decision { return &c.Decision },
	})
	define((*txn).reportNode, command.Descriptor[structs.UpsertNode]{
		Number: 10, Level: 1, Weight: wholeNode[structs.UpsertNode],
		FieldLevel: func(c structs.UpsertNode) format.Level { return format.Level3.If(hasIdentity(structs.Node(c))) },
		Subjects:   func(c structs.UpsertNode) subjects { return subjects{Node: c.ID} },
	})
	define((*txn).fenceNode, command.Descriptor[structs.FenceNode]{
		Number: 11, Level: 1, Weight: wholeNode[structs.FenceNode],
		Subjects: func(c structs.FenceNode) subjects { return subjects{Node: c.ID} },
		Decision: func(c *structs.FenceNode) *structs.Decision { return &c.Decision },
	})
	define((*txn).deleteNode, command.Descriptor[structs.DeleteNode]{
		Number: 12, Level: 1, Weight: wholeNode[structs.DeleteNode],
		Subjects:   func(c structs.DeleteNode) subjects { return subjects{Node: c.ID} },
		FieldLevel: func(c structs.DeleteNode) format.Level { return format.Level3.If(c.Decision != nil) },
		Decision:   func(c *structs.DeleteNode) *structs.Decision { return unshare(&c.Decision) },
	})
	define(neverRefused((*txn).upsertPlugin), command.Descriptor[structs.UpsertPlugin]{
		Number: 13, Level: 1,
		FieldLevel: func(c structs.UpsertPlugin) format.Level {
			return max(format.Level2.If(c.NodeOnly || c.Features != structs.PluginFeatures{}), format.Level3.If(c.Features.Modify))
		},
	})
	define((*txn).upsertNodePlugin, command.Descriptor[structs.UpsertNodePlugin]{
		Number: 14, Level: 1,
		FieldLevel: func(c structs.UpsertNodePlugin) format.Level {
			return max(format.Level2.If(c.Problem != ""), format.Level3.If(c.Owners))
		},
	})
	define(neverRefused((*txn).deleteNodePlugin), command.Descriptor[structs.DeleteNodePlugin]{Number: 15, Level: 1})
	define((*txn).upsertController, command.Descriptor[structs.UpsertController]{
		Number: 16, Level: 1,
		FieldLevel: func(c structs.UpsertController) format.Level { return format.Level2.If(c.Problem != "") },
	})
	define(neverRefused((*txn).deleteController), command.Descriptor[structs.DeleteController]{Number: 17, Level: 1})
	define(neverRefused((*txn).collectPlugins), command.Descriptor[structs.CollectPlugins]{Number: 18, Level: 1})
	define((*txn).upsertAllocation, command.Descriptor[structs.UpsertAllocation]{
		Number: 19, Level: 1, Narrow: true,
		Subjects: func(c structs.UpsertAllocation) subjects { return subjects{Allocation: c.ID} },
	})
	define(neverRefused((*txn).deleteAllocation), command.Descriptor[structs.DeleteAllocation]{
		Number: 20, Level: 1, Narrow: true,
		Subjects: func(c structs.DeleteAllocation) subjects { return subjects{Allocation: c.ID} },
	})
	define((*txn).sync, command.Descriptor[structs.Sync]{
		Number: 21, Level: 1,
		FieldLevel: func(c structs.Sync) format.Level { return format.Level3.If(slices.ContainsFunc(c.Nodes, hasIdentity)) },
		Weight:     func(structs.Sync) int { return command.MaxWeight },
	})
	define(neverRefused((*txn).setPolicy), command.Descriptor[structs.SetPolicy]{Number: 22, Level: 1})
	define(neverRefused((*txn).raiseFormat), command.Descriptor[structs.RaiseFormat]{
		Number: 23, Level: 1,
		FieldLevel: func(c structs.RaiseFormat) format.Level { return format.Level(c.Level) },
	})
	define((*txn).repair, command.Descriptor[structs.Repair]{
		Number: 24, Level: 2,
		Subjects: func(c structs.Repair) subjects { return subjects{Volume: c.Volume, Node: c.Node} },
	})
	define((*txn).detachStray, command.Descriptor[structs.DetachStray]{
		Number: 25, Level: 2,
		Subjects: func(c structs.DetachStray) subjects {
			return subjects{Volume: c.Volume, Node: c.Node, Machine: c.ExternalNodeID}
		},
		Decision: func(c *structs.DetachStray) *structs.Decision { return &c.Decision },
	})
	define((*txn).fenceMachine, command.Descriptor[structs.FenceMachine]{
		Number: 26, Level: 2, Weight: wholeNode[structs.FenceMachine],
		Subjects: func(c structs.FenceMachine) subjects { return subjects{Node: c.Node, Machine: c.ExternalNodeID} },
		Decision: func(c *structs.FenceMachine) *structs.Decision { return &c.Decision },
	})
	define((*txn).startMaintenance, command.Descriptor[structs.StartMaintenance]{
		Number: 27, Level: 2,
		Decision: func(c *structs.StartMaintenance) *structs.Decision { return &c.Decision },
	})
	define((*txn).endMaintenance, command.Descriptor[structs.EndMaintenance]{
		Number: 28, Level: 2,
		FieldLevel: func(c structs.EndMaintenance) format.Level { return format.Level3.If(c.NoOtherNodes) },
		Decision:   func(c *structs.EndMaintenance) *structs.Decision { return &c.Decision },
	})
	define((*txn).setSettleTime, command.Descriptor[structs.SetSettleTime]{Number: 29, Level: 2})
	define((*txn).drainNode, command.Descriptor[structs.DrainNode]{
		Number: 30, Level: 2,
		Subjects: func(c structs.DrainNode) subjects { return subjects{Node: c.ID} },
	})
	define((*txn).setNodeStatus, command.Descriptor[structs.SetNodeStatus]{
		Number: 31, Level: 2, Weight: wholeNode[structs.SetNodeStatus],
		FieldLevel: func(c structs.SetNodeStatus) format.Level {
			return format.Level3.If(c.Silent || c.Identity != structs.Identity{})
		},
		Subjects: func(c structs.SetNodeStatus) subjects { return subjects{Node: c.ID} },
	})
	define((*txn).setAllocationStatus, command.Descriptor[structs.SetAllocationStatus]{
		Number: 32, Level: 2, Narrow: true,
		Subjects: func(c structs.SetAllocationStatus) subjects { return subjects{Allocation: c.ID} },
	})
	define((*txn).armNode, command.Descriptor[structs.ArmNode]{
		Number: 33, Level: 2,
		FieldLevel: func(c structs.ArmNode) format.Level { return format.Level3.If(c.AsOf != 0) },
		Subjects:   func(c structs.ArmNode) subjects { return subjects{Node: c.ID} },
	})
	define((*txn).createVolume, command.Descriptor[structs.CreateVolume]{
		Number: 34, Level: 2,
		FieldLevel: func(c structs.CreateVolume) format.Level {
			return format.Level3.If(c.Class != "" || len(c.MutableParameters) > 0)
		},
		Subjects: func(c structs.CreateVolume) subjects { return subjects{Volume: c.Volume.Key()} },
	})
	define((*txn).deleteVolume, command.Descriptor[structs.DeleteVolume]{
		Number: 35, Level: 2,
		Subjects: func(c structs.DeleteVolume) subjects { return subjects{Volume: c.Volume} },
		Decision: func(c *structs.DeleteVolume) *structs.Decision { return &c.Decision },
	})
	define((*txn).expandVolume, command.Descriptor[structs.ExpandVolume]{
		Number: 36, Level: 2,
		FieldLevel: func(c structs.ExpandVolume) format.Level { return format.Level3.If(c.Decision != nil) },
		Decision:   func(c *structs.ExpandVolume) *structs.Decision { return unshare(&c.Decision) },
		Subjects:   func(c structs.ExpandVolume) subjects { return subjects{Volume: c.Volume} },
	})
	define((*txn).createSnapshot, command.Descriptor[structs.CreateSnapshot]{
		Number: 37, Level: 2,
		Subjects: func(c structs.CreateSnapshot) subjects { return subjects{Volume: c.Volume, Snapshot: c.Snapshot} },
	})
	define((*txn).deleteSnapshot, command.Descriptor[structs.DeleteSnapshot]{
		Number: 38, Level: 2,
		Subjects: func(c structs.DeleteSnapshot) subjects { return subjects{Snapshot: c.Snapshot} },
		Decision: func(c *structs.DeleteSnapshot) *structs.Decision { return &c.Decision },
	})
	define((*txn).reportMounts, command.Descriptor[structs.ReportMounts]{
		Number: 39, Level: 3,
		Weight:   func(c structs.ReportMounts) int { return 1 + len(c.Mounts) },
		Subjects: func(c structs.ReportMounts) subjects { return subjects{Node: c.Node} },
	})
	define((*txn).giveUpMounts, command.Descriptor[structs.GiveUpMounts]{
		Number: 40, Level: 3,
		Subjects: func(c structs.GiveUpMounts) subjects { return subjects{Node: c.Node} },
		Decision: func(c *structs.GiveUpMounts) *structs.Decision { return &c.Decision },
	})
	define((*txn).allowCreate, command.Descriptor[structs.AllowCreate]{
		Number: 41, Level: 3,
		Subjects: func(c structs.AllowCreate) subjects { return subjects{Volume: c.Volume} },
		Decision: func(c *structs.AllowCreate) *structs.Decision { return &c.Decision },
	})
	define(neverRefused((*txn).setMountProblem), command.Descriptor[structs.SetMountProblem]{
		Number: 42, Level: 3, Narrow: true,
		Subjects: func(c structs.SetMountProblem) subjects {
			return subjects{Volume: c.Claim.Volume, Allocation: c.Claim.Allocation}
		},
	})
	define((*txn).setLabels, command.Descriptor[structs.SetLabels]{
		Number: 43, Level: 3, Narrow: true,
		Subjects: func(c structs.SetLabels) subjects {
			return subjects{Volume: c.Volume, Snapshot: c.Snapshot, Allocation: c.Allocation}
		},
	})
	define((*txn).registerSnapshot, command.Descriptor[structs.RegisterSnapshot]{
		Number: 44, Level: 3, Narrow: true,
		Subjects: func(c structs.RegisterSnapshot) subjects { return subjects{Volume: c.Volume, Snapshot: c.Snapshot} },
	})
	define((*txn).renameVolume, command.Descriptor[structs.RenameVolume]{
		Number: 45, Level: 3,
		Subjects: func(c structs.RenameVolume) subjects { return subjects{Volume: c.Volume, OtherVolume: c.To} },
		Decision: func(c *structs.RenameVolume) *structs.Decision { return &c.Decision },
	})
	define((*txn).rollBackVolume, command.Descriptor[structs.RollBackVolume]{
		Number: 46, Level: 3,
		Subjects: func(c structs.RollBackVolume) subjects { return subjects{Volume: c.Volume, Snapshot: c.Snapshot} },
		Decision: func(c *structs.RollBackVolume) *structs.Decision { return &c.Decision },
	})
	define(neverRefused((*txn).upsertClass), command.Descriptor[structs.UpsertClass]{Number: 47, Level: 3, Narrow: true})
	define(neverRefused((*txn).deleteClass), command.Descriptor[structs.DeleteClass]{Number: 54, Level: 3, Narrow: true})
	define((*txn).setLocality, command.Descriptor[structs.SetLocality]{Number: 50, Level: 3})
	define((*txn).setCallTimeout, command.Descriptor[structs.SetCallTimeout]{Number: 52, Level: 3})
	define((*txn).modifyVolume, command.Descriptor[structs.ModifyVolume]{
		Number: 53, Level: 3,
		Subjects: func(c structs.ModifyVolume) subjects { return subjects{Volume: c.Volume} },
	})
	define((*txn).dropLostDisks, command.Descriptor[structs.DropLostDisks]{
		Number: 51, Level: 3, Weight: wholeNode[structs.DropLostDisks],
		Subjects: func(c structs.DropLostDisks) subjects { return subjects{Node: c.Node} },
		Decision: func(c *structs.DropLostDisks) *structs.Decision { return &c.Decision },
	})
}

// The commands of the watcher.
func init() {
	define(neverRefused((*txn).lead), command.Descriptor[work.Lead]{Number: 64, Level: 1})
	define(neverRefused((*txn).checkpoint), command.Descriptor[work.Checkpoint]{
		Number: 65, Level: 1, Narrow: true,
		FieldLevel: work.Checkpoint.Level,
	})
	define(neverRefused((*txn).fenceFailed), command.Descriptor[work.FenceFailed]{
		Number: 66, Level: 1,
		Subjects: func(c work.FenceFailed) subjects { return subjects{Node: c.Node.ID} },
	})
	define(neverRefused((*txn).reconcile), command.Descriptor[work.Reconcile]{
		Number: 67, Level: 1,
		Subjects: func(c work.Reconcile) subjects { return subjects{Volume: c.Volume} },
	})
	define((*txn).beginFence, command.Descriptor[work.BeginFence]{
		Number: 68, Level: 2,
		Subjects: func(c work.BeginFence) subjects { return subjects{Node: c.Node.ID} },
	})
	define(neverRefused((*txn).endFence), command.Descriptor[work.EndFence]{
		Number: 69, Level: 2, Weight: wholeNode[work.EndFence],
		Subjects: func(c work.EndFence) subjects { return subjects{Node: c.Node.ID} },
	})
	define(neverRefused((*txn).reportFindings), command.Descriptor[work.ReportFindings]{
		Number: 70, Level: 2, FieldLevel: func(c work.ReportFindings) format.Level { return format.Level3.If(c.OfNodes()) },
	})
	define(neverRefused((*txn).resourceCheckpoint), command.Descriptor[work.ResourceCheckpoint]{
		Number: 71, Level: 2,
		FieldLevel: func(c work.ResourceCheckpoint) format.Level { return c.Result.Level() },
	})
	define(neverRefused((*txn).restoreSettled), command.Descriptor[work.RestoreSettled]{Number: 75, Level: 3})
	define(neverRefused((*txn).skipIndexes), command.Descriptor[work.SkipIndexes]{Number: 79, Level: 3})
	define(neverRefused((*txn).reportCapacity), command.Descriptor[work.ReportCapacity]{Number: 78, Level: 3})
	define(neverRefused((*txn).rewound), command.Descriptor[work.Rewound]{
		Number: 72, Level: 3,
		Weight:   func(work.Rewound) int { return command.MaxWeight },
		Decision: func(c *work.Rewound) *structs.Decision { return &c.Decision },
	})
}

type subjects = command.Subjects

// transition applies a command. If it returns a refusal, all that it wrote is undone.
type transition func(*txn, structs.Command) *structs.Refusal

var transitions = map[uint8]transition{}

func define[C structs.Command](apply func(*txn, C) *structs.Refusal, d command.Descriptor[C]) {
	command.Register(d)
	transitions[d.Number] = func(tx *txn, c structs.Command) *structs.Refusal { return apply(tx, c.(C)) }
}

func neverRefused[C structs.Command](apply func(*txn, C)) func(*txn, C) *structs.Refusal {
	return func(tx *txn, c C) *structs.Refusal {
		apply(tx, c)
		return nil
	}
}

// wholeNode is the weight of a command that may touch every claim on a node.
func wholeNode[C structs.Command](C) int { return 16 }

// unshare gives a copy of a command a decision of its own, if it has one, and returns it.
func unshare(field **structs.Decision) *structs.Decision {
	if *field != nil {
		*field = new(**field)
	}
	return *field
}

func placesAtLevel3(p structs.Placement) bool {
	return len(p.Spec) > 0 || slices.ContainsFunc(p.Volumes, requestsAtLevel3)
}

func requestsAtLevel3(r structs.VolumeRequest) bool { return r.Owner != nil || r.Class != "" }
