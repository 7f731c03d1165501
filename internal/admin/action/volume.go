package action

import (
	"fmt"

	"github.com/volclaim/volclaim/structs"
)

func forceRelease(c structs.ForceRelease) Action {
	where, flag := "all nodes", "--all-nodes"
	if c.Node != "" {
		where, flag = fmt.Sprintf("node %q", c.Node), "--node="+c.Node
	}
	a := Action{
		Label: "Force-release", Title: fmt.Sprintf("Force-release volume %q on %s", c.Volume, where),
		Effect: "The volume's claims there end, and it is detached without being unmounted first. Other volumes are left alone.",
		Vouch:  fmt.Sprintf("Volume %q is no longer used on %s. Nothing there can write to it.", c.Volume, where) + twoWriters,
		Volume: c.Volume, Node: c.Node, verb: "volume force-release", flags: []string{flag}, operands: []string{c.Volume.String()},
	}
	if c.Detached {
		a.Label = "I detached it by hand"
		a.Title += ", as detached"
		a.Effect = "The volume's claims there end, and the records take it for unmounted and detached. No call to storage has to succeed."
		a.Vouch = fmt.Sprintf("Volume %q is unmounted and detached on %s, and storage itself shows that.", c.Volume, where) + twoWriters
		a.flags = append(a.flags, "--detached")
	}
	return a
}

func detachStray(c structs.DetachStray) Action {
	where, flag := fmt.Sprintf("node %q", c.Node), "--node="+c.Node
	if c.ExternalNodeID != "" {
		where, flag = fmt.Sprintf("machine %q", c.ExternalNodeID), "--machine="+c.ExternalNodeID
	}
	return Action{
		Label: "Detach the stray", Title: fmt.Sprintf("Detach volume %q from %s", c.Volume, where),
		Effect: "Storage is told to detach the disk from that machine. Nothing is unmounted first, as no record says what is mounted there.",
		Vouch:  fmt.Sprintf("Nothing on %s uses volume %q. Whatever does will lose the disk, and all that it has not yet written.", where, c.Volume),
		Volume: c.Volume, Node: c.Node, verb: "volume detach-stray", flags: []string{flag}, operands: []string{c.Volume.String()},
	}
}

func deregister(c structs.Deregister) Action {
	a := Action{
		Label: "Deregister", Title: fmt.Sprintf("Deregister volume %q", c.Volume),
		Effect: "The volume's record is removed once its past claims are released. The disk and its data stay in storage.",
		Vouch:  fmt.Sprintf("No job needs volume %q any more.", c.Volume),
		Volume: c.Volume, verb: "volume deregister", operands: []string{c.Volume.String()},
	}
	if c.Force != nil {
		a.Label, a.Title = "Force-deregister", fmt.Sprintf("Force-deregister volume %q", c.Volume)
		a.Effect = "The volume is force-released on all nodes, and then its record is removed. The disk and its data stay in storage."
		a.Vouch = fmt.Sprintf("Nothing on any node can write to volume %q.", c.Volume) + twoWriters
		a.flags = []string{"--force"}
	}
	return a
}

func deleteVolume(c structs.DeleteVolume) Action {
	a := Action{
		Label: "Delete", Title: fmt.Sprintf("Delete volume %q", c.Volume),
		Effect: "Once nothing is attached, the disk is deleted from storage, and then the volume's record is removed.",
		Vouch:  fmt.Sprintf("Nobody needs the data on volume %q. It will be destroyed, and cannot be brought back.", c.Volume),
		Volume: c.Volume, verb: "volume delete", operands: []string{c.Volume.String()},
	}
	if c.Registered {
		a.flags = append(a.flags, "--registered")
	}
	if c.Gone {
		a.Label, a.Title = "The disk is gone", fmt.Sprintf("Forget volume %q", c.Volume)
		a.Effect = "The volume's record is removed. No call to storage has to succeed."
		a.Vouch = fmt.Sprintf("Storage has no disk for volume %q. If it has, that disk stays there with no record.", c.Volume)
		a.flags = append(a.flags, "--gone")
	}
	return a
}

func deleteSnapshot(c structs.DeleteSnapshot) Action {
	a := Action{
		Label: "Delete", Title: fmt.Sprintf("Delete snapshot %q", c.Snapshot),
		Effect: "The snapshot is deleted from storage, and then its record is removed.",
		Vouch:  fmt.Sprintf("Nobody needs the data in snapshot %q. It will be destroyed, and cannot be brought back.", c.Snapshot),
		verb:   "snapshot delete", operands: []string{c.Snapshot.String()},
	}
	if c.Gone {
		a.Label, a.Title = "The snapshot is gone", fmt.Sprintf("Forget snapshot %q", c.Snapshot)
		a.Effect = "The snapshot's record is removed. No call to storage has to succeed."
		a.Vouch = fmt.Sprintf("Storage does not have snapshot %q. If it has, it stays there with no record.", c.Snapshot)
		a.flags = []string{"--gone"}
	}
	return a
}

func rename(c structs.RenameVolume) Action {
	a := Action{
		Label: "Rename", Title: fmt.Sprintf("Rename volume %q to %q", c.Volume, c.To),
		Effect: "The disk, its labels and its snapshots go by the new name. Storage is not called.",
		Vouch:  fmt.Sprintf("No job expects this data under the name %q any more.", c.Volume),
		Volume: c.Volume, verb: "volume rename", operands: []string{c.Volume.String(), c.To.String()},
	}
	if c.Swap {
		a.Label, a.Title, a.verb = "Swap", fmt.Sprintf("Swap the names of volumes %q and %q", c.Volume, c.To), "volume swap"
		a.Vouch = "The jobs that use either name are meant to get the other's data."
	}
	return a
}

func rollBack(c structs.RollBackVolume) Action {
	a := Action{
		Label: "Roll back", Title: fmt.Sprintf("Roll volume %q back to snapshot %q", c.Volume, c.Snapshot),
		Effect: "The volume gets a new disk that is made from the snapshot, and new claims wait for that. Its present disk is kept as another volume.",
		Vouch:  fmt.Sprintf("The jobs of volume %q are meant to go on without what was written since the snapshot.", c.Volume),
		Volume: c.Volume, verb: "volume rollback", flags: []string{"--snapshot=" + c.Snapshot.String()}, operands: []string{c.Volume.String()},
	}
	if c.KeepAs.ID != "" {
		a.flags = append(a.flags, "--keep-as="+c.KeepAs.String())
	}
	return a
}
