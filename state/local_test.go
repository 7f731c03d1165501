package state_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/volclaim/volclaim/structs"
)

func TestWhichPluginsAreTakenToBeLocal(t *testing.T) {
	instance := func(node, zone string) structs.Command {
		return structs.UpsertNodePlugin{Plugin: "p", Node: node, ExternalNodeID: node, Healthy: true, Topology: structs.Topology{"zone": zone}}
	}
	controller := func(node string) structs.Command {
		return structs.UpsertController{Plugin: "p", ID: "on " + node, Node: node, Healthy: true}
	}
	for name, tc := range map[string]struct {
		commands []structs.Command
		local    bool
	}{
		"a controller and a topology each": {[]structs.Command{instance("n2", "b"), controller("n2")}, true},
		"one of them is stopped": {[]structs.Command{
			controller("n2"), instance("n2", "b"), structs.DeleteController{Plugin: "p", ID: "on n2"}, structs.DeleteNodePlugin{Plugin: "p", Node: "n2"},
		}, true},
		"a node with no controller":       {[]structs.Command{instance("n2", "b")}, false},
		"two nodes in one zone":           {[]structs.Command{instance("n2", "a"), controller("n2")}, false},
		"a controller on no node":         {[]structs.Command{controller("")}, false},
		"an operator says that it is":     {[]structs.Command{instance("n2", "b"), structs.SetLocality{Plugin: "p", Locality: structs.LocalityLocal}}, true},
		"an operator says that it is not": {[]structs.Command{structs.SetLocality{Plugin: "p", Locality: structs.LocalityShared}}, false},
	} {
		t.Run(name, func(t *testing.T) {
			r := idleVolume(t, "")
			r.apply(structs.UpsertPlugin{ID: "p"}, instance("n1", "a"), controller("n1"))
			r.apply(tc.commands...)
			p, _ := r.Plugin("p")
			assert.Equal(t, tc.local, p.Local)
		})
	}
}

func TestVolumesThatCannotLeaveANode(t *testing.T) {
	r := idleVolume(t, "plugin lvm local\nnode n1\nnode n2\ncreate one plugin=lvm topology=node:n1\ncreate two plugin=lvm topology=node:n2\nrun\n")
	assert.Equal(t, []structs.VolumeKey{{Namespace: "default", ID: "one"}}, r.VolumesBoundTo("n1"))
}

func TestTheAuditAsksEachLocalControllerOfItsOwnDisks(t *testing.T) {
	r := idleVolume(t, "plugin lvm local\nnode n1\nnode n2\ncreate one plugin=lvm topology=node:n1\ncreate two plugin=lvm topology=node:n2\n"+
		"wait 35m\nnode-down n2\nwait 35m\n")
	assert.Empty(t, r.findings())
}
