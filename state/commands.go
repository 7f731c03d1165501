package state

import (
	"github.com/volclaim/volclaim/internal/core/command"
	"github.com/volclaim/volclaim/internal/core/format"
	"github.com/volclaim/volclaim/internal/core/work"
	"github.com/volclaim/volclaim/structs"
)

// transitions is the table of commands. Each has its number in the log, the lowest
// format level that expresses it, and its transition. A number is never changed or
// used again.
var transitions = map[uint8]transition{}

func init() {
	define(1, level1, (*txn).plan)
	define(2, level1, (*txn).claim)
	define(3, level1, (*txn).adopt)
	define(4, level1, neverRefused((*txn).unpublish))
	define(5, level1, (*txn).register)
	define(6, level1, (*txn).pause)
	define(7, level1, (*txn).resume)
	define(8, level1, (*txn).deregister)
	define(9, level1, (*txn).forceRelease)
	define(10, level1, neverRefused((*txn).upsertNode))
	define(11, level1, (*txn).fenceNode)
	define(12, level1, (*txn).deleteNode)
	define(13, level2If(func(c structs.UpsertPlugin) bool { return c.NodeOnly || c.Features != structs.PluginFeatures{} }), neverRefused((*txn).upsertPlugin))
	define(14, level2If(func(c structs.UpsertNodePlugin) bool { return c.Problem != "" }), (*txn).upsertNodePlugin)
	define(15, level1, neverRefused((*txn).deleteNodePlugin))
	define(16, level2If(func(c structs.UpsertController) bool { return c.Problem != "" }), (*txn).upsertController)
	define(17, level1, neverRefused((*txn).deleteController))
	define(18, level1, neverRefused((*txn).collectPlugins))
	define(19, level1, (*txn).upsertAllocation)
	define(20, level1, neverRefused((*txn).deleteAllocation))
	define(21, level1, (*txn).sync)
	define(22, level1, neverRefused((*txn).setPolicy))
	define(23, func(c structs.RaiseFormat) format.Level { return format.Level(c.Level) }, neverRefused((*txn).raiseFormat))
	define(24, level2, (*txn).repair)
	define(25, level2, (*txn).detachStray)
	define(26, level2, (*txn).fenceMachine)
	define(27, level2, (*txn).startMaintenance)
	define(28, level2, (*txn).endMaintenance)
	define(29, level2, (*txn).setSettleTime)
	define(30, level2, (*txn).drainNode)
	define(31, level2, (*txn).setNodeStatus)
	define(32, level2, (*txn).setAllocationStatus)
	define(33, level2, (*txn).armNode)
	define(34, level2, (*txn).createVolume)
	define(35, level2, (*txn).deleteVolume)
	define(36, level2, (*txn).expandVolume)
	define(37, level2, (*txn).createSnapshot)
	define(38, level2, (*txn).deleteSnapshot)

	// The watcher's commands.
	define(64, level1, neverRefused((*txn).lead))
	define(65, work.Checkpoint.Level, neverRefused((*txn).checkpoint))
	define(66, level1, neverRefused((*txn).fenceFailed))
	define(67, level1, neverRefused((*txn).reconcile))
	define(68, level2, (*txn).beginFence)
	define(69, level2, neverRefused((*txn).endFence))
	define(70, level2, neverRefused((*txn).reportFindings))
	define(71, level2, neverRefused((*txn).resourceCheckpoint))
}

// transition applies a command. If it returns a refusal, all that it wrote is undone.
type transition func(*txn, structs.Command) *structs.Refusal

func define[C structs.Command](number uint8, level func(C) format.Level, apply func(*txn, C) *structs.Refusal) {
	command.Register(number, level)
	transitions[number] = func(tx *txn, c structs.Command) *structs.Refusal { return apply(tx, c.(C)) }
}

func neverRefused[C structs.Command](apply func(*txn, C)) func(*txn, C) *structs.Refusal {
	return func(tx *txn, c C) *structs.Refusal {
		apply(tx, c)
		return nil
	}
}

func level1[C structs.Command](C) format.Level { return format.Level1 }
func level2[C structs.Command](C) format.Level { return format.Level2 }

// level2If is for a command of level 1 that has gained fields.
func level2If[C structs.Command](usesThem func(C) bool) func(C) format.Level {
	return func(c C) format.Level {
		if usesThem(c) {
			return format.Level2
		}
		return format.Level1
	}
}
