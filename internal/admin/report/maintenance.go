package report

import (
	"fmt"
	"slices"

	"github.com/volclaim/volclaim/internal/admin/api"
	"github.com/volclaim/volclaim/internal/core/format"
	"github.com/volclaim/volclaim/structs"
)

// maintenanceConcern says what keeps a maintenance from ending, and offers the next step.
func maintenanceConcern(m structs.Maintenance, level format.Level, limit int) api.Concern {
	c := api.Concern{
		Kind: api.ConcernMaintenance, Since: m.Since, Title: "The cluster is in maintenance",
		Message: fmt.Sprintf("What is mounted stays mounted, and no new mount or release begins. It was started by %s: “%s”", m.By, m.Why),
	}
	if m.Restore {
		c.Title += ", as its records have gone back in time"
	}

	var nodes, mounts []string
	for _, node := range m.AwaitedNodes {
		nodes = append(nodes, fmt.Sprintf("Node %q has not reported its mounts.", node))
	}
	for _, node := range first(m.AwaitedNodes, limit) {
		c.Remedies = append(c.Remedies, structs.Remedy{Action: structs.ActionFence, Node: node})
	}
	for _, mount := range m.OpenMounts { // Each is also a finding, which has its remedy.
		mounts = append(mounts, fmt.Sprintf("The mount of disk %q on node %q is neither adopted nor given up.", mount.ExternalID, mount.Node))
	}
	c.Details = slices.Concat(details(nodes, limit), details(mounts, limit))

	switch {
	case len(nodes) > 0:
		c.Remedy = "It cannot end yet. A node reports when its agent connects. Fence one that will not, once you know that its machine is off."
	case len(mounts) > 0:
		c.Remedy = "It cannot end yet. Deal with each mount as its finding says."
	case m.MayBeOtherNodes:
		c.Remedy = "Make sure that every machine which may have a volume is listed as a node. Then end it, and vouch for that."
		c.Remedies = []structs.Remedy{{Action: structs.ActionVouchForNodes}}
	case level < format.Level3:
		c.Remedy = "At this format level, nothing checks that the records match what runs. After a restore, make sure of that yourself before you end it."
		c.Remedies = []structs.Remedy{{Action: structs.ActionEndMaintenance}}
	default:
		c.Remedy = "Nothing keeps it open. End it once your own work is done."
		c.Remedies = []structs.Remedy{{Action: structs.ActionEndMaintenance}}
	}
	if m.MayBeOtherNodes {
		c.Details = append(c.Details, "Nodes that joined after the backup may be missing from the records.")
	}
	return c
}
