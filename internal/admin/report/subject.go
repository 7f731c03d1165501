package report

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"

	"github.com/volclaim/volclaim/structs"
)

// subject is what the root blockers of one cause have in common.
type subject struct {
	obstacle     structs.Obstacle
	call         structs.Call
	plugin, node string

	// stuck keeps claims that are overdue apart from younger ones with the same obstacle.
	stuck bool
}

var nodeCalls = []structs.Call{structs.CallStage, structs.CallMount, structs.CallUnmount, structs.CallUnstage, structs.CallNodeExpand}

func subjectOf(root *structs.Blocker, stuck bool) subject {
	s := subject{obstacle: root.Obstacle, stuck: stuck}
	switch root.Obstacle {
	case structs.ObstacleNodeDown, structs.ObstacleMachineReplaced, structs.ObstacleVolumeLimit, structs.ObstacleMountProblem:
		s.node = root.Node
	case structs.ObstaclePluginUnhealthy, structs.ObstacleReportedMount:
		s.plugin, s.node = root.Plugin, root.Node
	case structs.ObstacleControllerUnhealthy, structs.ObstacleHomeUnknown:
		s.plugin = root.Plugin
	case structs.ObstacleCallFailing:
		// A backend that is out fails its calls for every node alike, while the
		// calls on one node fail for reasons of that node.
		s.call, s.plugin = root.Call, root.Plugin
		if slices.Contains(nodeCalls, root.Call) {
			s.node = root.Node
		}
	case structs.ObstacleCallPending:
		s.call = root.Call
	case structs.ObstacleClaim, structs.ObstacleLeftover, structs.ObstacleSettling,
		structs.ObstacleStrayAttachment, structs.ObstacleMaintenance, structs.ObstacleProvisioning, structs.ObstacleEarlierDisk:
		// One line for the whole cluster says enough.
	}
	return s
}

func (s subject) id() string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %q %q %q %t", s.obstacle, s.call, s.plugin, s.node, s.stuck))
	return fmt.Sprintf("%x", sum[:8])
}

func (s subject) title() string {
	switch s.obstacle {
	case structs.ObstacleNodeDown:
		return fmt.Sprintf("Node %q is down", s.node)
	case structs.ObstacleMachineReplaced:
		return fmt.Sprintf("The machine of node %q was replaced", s.node)
	case structs.ObstacleVolumeLimit:
		return fmt.Sprintf("Node %q has no free slot", s.node)
	case structs.ObstaclePluginUnhealthy:
		return fmt.Sprintf("Plugin %q is unhealthy on node %q", s.plugin, s.node)
	case structs.ObstacleControllerUnhealthy:
		return fmt.Sprintf("Plugin %q has no healthy controller", s.plugin)
	case structs.ObstacleHomeUnknown:
		return fmt.Sprintf("Nobody knows which node of plugin %q has a disk", s.plugin)
	case structs.ObstacleCallFailing:
		title := fmt.Sprintf("Plugin %q keeps failing to %s", s.plugin, s.call)
		if s.node != "" {
			title += fmt.Sprintf(" on node %q", s.node)
		}
		return title
	case structs.ObstacleClaim:
		return "An earlier allocation still has the volume"
	case structs.ObstacleLeftover:
		return "A machine is being cleaned of an earlier use"
	case structs.ObstacleSettling:
		return "An unanswered call may still take effect"
	case structs.ObstacleCallPending:
		return fmt.Sprintf("Storage has yet to answer the %s", cmp.Or(s.call, "call"))
	case structs.ObstacleStrayAttachment:
		return "A disk is attached where no record has it"
	case structs.ObstacleEarlierDisk:
		return "A restore may have lost the record of a disk"
	case structs.ObstacleMountProblem:
		return fmt.Sprintf("A mount on node %q does not work as it should", s.node)
	case structs.ObstacleReportedMount:
		return fmt.Sprintf("Node %q has a disk mounted with no record", s.node)
	case structs.ObstacleMaintenance:
		return "The cluster is in maintenance"
	case structs.ObstacleProvisioning:
		return "A disk is not ready yet"
	}
	return string(s.obstacle)
}
