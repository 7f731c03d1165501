package action

import (
	"fmt"

	"github.com/volclaim/volclaim/structs"
)

func endMaintenance(c structs.EndMaintenance) Action {
	a := Action{
		Label: "End maintenance", Title: "End maintenance",
		Effect: "Volumes are attached, mounted and released again, as the records say. " +
			"After a restore, that is refused until every node and every mount is accounted for.",
		Vouch: "Nobody is still working on storage by hand, and the orchestrator has brought its allocations up to date.",
		verb:  "maintenance end",
	}
	if c.NoOtherNodes {
		a.Label, a.Title = "There are no other nodes", "End maintenance, with no other nodes"
		a.Vouch = "Every machine that may have a volume is on the list of nodes, those that joined after the backup too." + twoWriters
		a.flags = []string{"--no-other-nodes"}
	}
	return a
}

func giveUpMounts(c structs.GiveUpMounts) Action {
	return Action{
		Label: "Give it up", Title: fmt.Sprintf("Give up the mounts of disk %q on node %q", c.ExternalID, c.Node),
		Effect: "They will not be adopted. When maintenance ends, their allocations are stopped, and the disk is unmounted and detached there. " +
			"Until that is done, no claim that could conflict gets the disk.",
		Vouch: fmt.Sprintf("What uses disk %q on node %q may be stopped.", c.ExternalID, c.Node),
		Node:  c.Node, verb: "node give-up-mounts", flags: []string{"--plugin=" + c.Plugin, "--external-id=" + c.ExternalID}, operands: []string{c.Node},
	}
}

func allowCreate(c structs.AllowCreate) Action {
	if c.Plugin != "" {
		return Action{
			Label: "Storage has no unrecorded disk", Title: fmt.Sprintf("Let the creates of plugin %q go ahead", c.Plugin),
			Effect: "The volumes that wait get new, empty disks, and so do those that its classes make from now on.",
			Vouch:  fmt.Sprintf("Each disk that plugin %q made after the backup is registered again, or nobody needs its data.", c.Plugin),
			verb:   "plugin allow-creates", operands: []string{c.Plugin},
		}
	}
	return Action{
		Label: "Storage has no such disk", Title: fmt.Sprintf("Create an empty disk for volume %q", c.Volume),
		Effect: "The create goes ahead, and the volume's claims get a new, empty disk.",
		Vouch: fmt.Sprintf("Storage has no disk that volume %q got after the backup, or nobody needs its data. "+
			"To keep such a disk, register the volume with it instead.", c.Volume),
		Volume: c.Volume, verb: "volume allow-create", operands: []string{c.Volume.String()},
	}
}
