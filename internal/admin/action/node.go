package action

import (
	"fmt"

	"github.com/volclaim/volclaim/structs"
)

func fenceMachine(c structs.FenceMachine) Action {
	machine := fmt.Sprintf("The machine that used to be node %[2]q, with the external ID %[1]q,", c.ExternalNodeID, c.Node)
	a := Action{
		Label: "Fence the old machine", Title: fmt.Sprintf("Fence machine %q", c.ExternalNodeID),
		Effect: "The claims on that machine end, and its volumes are detached without its help. The node's present machine is left alone.",
		Vouch:  machine + " is switched off or cut off from storage." + twoWriters,
		Node:   c.Node, verb: "node fence", flags: []string{"--machine=" + c.ExternalNodeID}, operands: []string{c.Node},
	}
	if c.Terminated {
		a.Label, a.Title = "The old machine is destroyed", fmt.Sprintf("Declare machine %q destroyed", c.ExternalNodeID)
		a.Vouch = machine + " is destroyed, and will never come back." + twoWriters
		a.verb = "node terminate"
	}
	return a
}

func deleteNode(c structs.DeleteNode) Action {
	a := Action{
		Label: "Delete the node", Title: fmt.Sprintf("Delete node %q", c.ID),
		Effect: "The node's record is removed. That is refused while volumes are attached to it, unless it is fenced.",
		Vouch:  fmt.Sprintf("Node %q is no longer part of the cluster.", c.ID),
		Node:   c.ID, verb: "node delete", operands: []string{c.ID},
	}
	if c.Terminated {
		a.Label, a.Title = "The machine is destroyed", fmt.Sprintf("Declare node %q destroyed", c.ID)
		a.Effect = "The node's record is removed, its claims end, and its volumes are detached. Its mounts are forgotten."
		a.Vouch = fmt.Sprintf("The machine of node %q is destroyed, and will never come back.", c.ID) + twoWriters
		a.verb = "node terminate"
	}
	if c.Incarnation != 0 {
		a.flags = []string{fmt.Sprint("--incarnation=", c.Incarnation)}
	}
	return a
}

func drainNode(c structs.DrainNode) Action {
	if !c.Draining {
		return Action{
			Label: "Stop draining", Title: fmt.Sprintf("Stop draining node %q", c.ID), Effect: "The node takes new claims again.",
			Node: c.ID, verb: "node undrain", operands: []string{c.ID},
		}
	}
	return Action{
		Label: "Drain", Title: fmt.Sprintf("Drain node %q", c.ID),
		Effect: "The node takes no new claims. Those that it has are left alone.",
		Node:   c.ID, verb: "node drain", operands: []string{c.ID},
	}
}
