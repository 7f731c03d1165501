// Package action puts an operator's commands into words: for a button, for the
// form or prompt that asks before one is sent, and for the shell. The page and
// the command both take their words from here, so they ask the same of an operator.
package action

import (
	"fmt"
	"strconv"

	"github.com/volclaim/volclaim/structs"
)

// Action describes one command.
type Action struct {
	// Label is short, for a button that stands beside what it is about. Title
	// names that too.
	Label, Title string

	// Effect says what volclaim will do.
	Effect string

	// Parts lists the commands of an action that has several.
	Parts []string

	// Vouch is what the operator states by sending the command, and what volclaim
	// cannot check. A command is dangerous if it has one.
	Vouch string

	// Volume and Node are what the command is about, where it has one.
	Volume structs.VolumeKey
	Node   string

	// The command line is "volclaim VERB FLAGS OPERANDS".
	verb            string
	flags, operands []string
}

const twoWriters = " If that is not so, two machines may write to one disk and corrupt it."

// Of describes a command. It returns the zero action and false for one that the page does
// not offer, such as those with which a host mirrors its own records.
func Of(command structs.Command) (Action, bool) {
	if a, offered := describe(command); offered {
		return a, true
	}
	return Action{}, false
}

func describe(command structs.Command) (_ Action, offered bool) {
	switch c := command.(type) {
	case structs.FenceNode:
		return Action{
			Label: "Fence the node", Title: fmt.Sprintf("Fence node %q", c.ID),
			Effect: "All claims on the node end, and its volumes are detached without its help, so that they can be used elsewhere. " +
				"Its mounts are cleaned up if it comes back.",
			Vouch: fmt.Sprintf("The machine of node %q is switched off or cut off from storage. It cannot write to any volume.", c.ID) + twoWriters,
			Node:  c.ID, verb: "node fence", operands: []string{c.ID},
		}, true
	case structs.FenceMachine:
		return fenceMachine(c), true
	case structs.DeleteNode:
		return deleteNode(c), true
	case structs.DrainNode:
		return drainNode(c), true
	case structs.ForceRelease:
		return forceRelease(c), true
	case structs.DetachStray:
		return detachStray(c), true
	case structs.Repair:
		return Action{
			Label: "Repair", Title: fmt.Sprintf("Repair volume %q on node %q", c.Volume, c.Node),
			Effect: "The attach, the stage and the mounts are repeated. Nothing is unmounted or detached beneath a running allocation.",
			Volume: c.Volume, Node: c.Node, verb: "volume repair", flags: []string{"--node=" + c.Node}, operands: []string{c.Volume.String()},
		}, true
	case structs.Pause:
		key := structs.VolumeKey(c)
		return Action{
			Label: "Pause", Title: fmt.Sprintf("Pause volume %q", key),
			Effect: "The volume takes no new claims until it is resumed. Those that it has are left alone.",
			Volume: key, verb: "volume pause", operands: []string{key.String()},
		}, true
	case structs.Resume:
		key := structs.VolumeKey(c)
		return Action{
			Label: "Resume", Title: fmt.Sprintf("Resume volume %q", key), Effect: "The volume takes new claims again.",
			Volume: key, verb: "volume resume", operands: []string{key.String()},
		}, true
	case structs.Deregister:
		return deregister(c), true
	case structs.DeleteVolume:
		return deleteVolume(c), true
	case structs.DeleteSnapshot:
		return deleteSnapshot(c), true
	case structs.StartMaintenance:
		return Action{
			Label: "Start maintenance", Title: "Start maintenance",
			Effect: "No storage call or fence call begins until maintenance ends. What is mounted stays mounted. New claims are admitted, and wait.",
			Vouch:  "No volume has to be mounted, moved or released anywhere in the cluster until maintenance ends.",
			verb:   "maintenance start",
		}, true
	case structs.EndMaintenance:
		return endMaintenance(c), true
	case structs.RenameVolume:
		return rename(c), true
	case structs.RollBackVolume:
		return rollBack(c), true
	case structs.AllowCreate:
		return allowCreate(c), true
	case structs.DropLostDisks:
		return Action{
			Label: "Drop what was lost", Title: fmt.Sprintf("Drop the disks that were lost with node %q", c.Node),
			Effect: "The records of its local volumes and snapshots go, with no call to storage.",
			Vouch:  fmt.Sprintf("Their data was on node %q alone, and is gone. A disk that has outlived it would be left with no record.", c.Node),
			Node:   c.Node, verb: "node drop-lost-disks", operands: []string{c.Node},
		}, true
	case structs.ExpandVolume:
		return Action{
			Label: "Expand", Title: fmt.Sprintf("Expand volume %q to %d bytes", c.Volume, c.Bytes), Effect: "Storage is asked for that size.",
			Vouch:  "The disk is no larger than that. If it is, the plugin may shrink it, and destroy its data.",
			Volume: c.Volume, verb: "volume expand", flags: []string{fmt.Sprint("--size=", c.Bytes), "--not-larger"}, operands: []string{c.Volume.String()},
		}, c.Decision != nil
	case structs.GiveUpMounts:
		return giveUpMounts(c), true
	case structs.SetAllocationStatus:
		return Action{
			Label: "It has stopped", Title: fmt.Sprintf("End allocation %q", c.ID),
			Effect: "Its claims end, and its volumes are unmounted and released.",
			Vouch:  fmt.Sprintf("Allocation %q has stopped. If it still runs, its volumes are unmounted beneath it.", c.ID),
			verb:   "allocation end", operands: []string{c.ID},
		}, c.Status == structs.AllocationComplete
	case structs.RaiseFormat:
		return Action{
			Label: "Raise the format level", Title: fmt.Sprintf("Raise the format to level %d", c.Level),
			Effect: "The cluster follows the rules of that level from now on. The level can never be lowered.",
			Vouch:  "Every server runs a release that knows this level, and none will go back to an older one. Any other server halts.",
			verb:   "cluster raise-format", operands: []string{strconv.Itoa(c.Level)},
		}, true
	}
	return Action{}, false
}
