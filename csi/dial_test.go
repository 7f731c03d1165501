package csi_test

import (
	"context"
	"encoding/json"
	"net"
	"path/filepath"
	"strings"
	"testing"
	"time"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/volclaim/volclaim/csi"
	"github.com/volclaim/volclaim/internal/test/csitest"
	"github.com/volclaim/volclaim/structs"
)

func nodeRecord(plugin, root string) structs.UpsertNodePlugin {
	return structs.UpsertNodePlugin{
		Plugin: plugin, Node: "n1", Healthy: true, ExternalNodeID: "m1",
		Topology: structs.Topology{"zone": "a"}, MaxVolumes: 16, MountRoot: root,
	}
}

var allFeatures = structs.PluginFeatures{Create: true, Clone: true, Snapshot: true, Expand: true, NodeExpand: true}

func TestDialDescribesThePlugin(t *testing.T) {
	plugin := serve(t, newBackend(t, csitest.Everything()), csitest.Role{Machine: "m1", Controller: true})
	for _, scheme := range []string{"", "unix:", "unix://"} {
		client := dial(t, csi.Config{Endpoint: scheme + plugin.Socket(), Plugin: "disks", Node: "n1", Controller: "c1"})
		client.Info().Node.Topology["zone"] = "scribbled on"
		assert.Equal(t, csitest.Name, client.Info().Name)
		assert.Equal(t, []structs.Command{
			structs.UpsertPlugin{ID: "disks", Attach: true, Stage: true, ReadOnlyAttach: true, Features: allFeatures},
			nodeRecord("disks", structs.DefaultMountRoot),
			structs.UpsertController{Plugin: "disks", ID: "c1", Node: "n1", Healthy: true},
		}, csi.Commands(client.Info()))
	}
}

func TestOneSideNeverWritesThePluginRecord(t *testing.T) {
	// The instance answers for both roles, as many plugins do in either.
	socket := serve(t, newBackend(t, csitest.Everything()), csitest.Role{Machine: "m1", Controller: true}).Socket()
	node := dial(t, csi.Config{Endpoint: socket, Node: "n1"}).Info()
	controller := dial(t, csi.Config{Endpoint: socket, Node: "n2", Controller: "c1", ControllerOnly: true}).Info()
	stranger := dial(t, csi.Config{Endpoint: socket, Plugin: "other", Controller: "c1"}).Info()

	wantNode := nodeRecord(csitest.Name, structs.DefaultMountRoot)
	wantController := structs.UpsertController{Plugin: csitest.Name, ID: "c1", Node: "n2", Healthy: true}
	assert.Equal(t, []structs.Command{wantNode}, csi.Commands(node))
	assert.Equal(t, []structs.Command{wantController}, csi.Commands(controller))
	assert.Equal(t, []structs.Command{wantNode, structs.UpsertController{Plugin: "other", ID: "c1", Healthy: true}}, csi.Commands(node, stranger))

	sent, err := json.Marshal([]csi.Info{controller, node})
	require.NoError(t, err)
	var received []csi.Info
	require.NoError(t, json.Unmarshal(sent, &received))
	assert.Equal(t, []structs.Command{
		structs.UpsertPlugin{ID: csitest.Name, Attach: true, Stage: true, ReadOnlyAttach: true, Features: allFeatures}, wantController, wantNode,
	}, csi.Commands(received...))
}

func TestPluginWithoutControllersIsKnownFromANode(t *testing.T) {
	f := newFixture(t, csitest.Features{Stage: true})
	assert.Equal(t, []structs.Command{
		structs.UpsertPlugin{ID: csitest.Name, Stage: true, NodeOnly: true, Features: structs.PluginFeatures{NoSingleNodeMultiWriter: true}},
		nodeRecord(csitest.Name, f.config.MountRoot),
	}, csi.Commands(f.client.Info()))

	f.plugin.On("NodeGetInfo", csitest.Fail(status.Error(codes.Unimplemented, "")))
	assert.Equal(t, "n1", dial(t, f.config).Info().Node.ExternalNodeID)

	_, err := csi.Dial(t.Context(), csi.Config{Endpoint: f.plugin.Socket(), Controller: "c1"})
	assert.ErrorContains(t, err, "no controller service")
}

func TestFeaturesComeFromBothSides(t *testing.T) {
	features := csitest.Everything()
	features.ExpandOffline, features.NoNodeWriterModes, features.HideControllers = true, true, true
	backend := newBackend(t, features)
	node, controller := serve(t, backend, csitest.Role{Machine: "m1"}), serve(t, backend, csitest.Role{Controller: true})
	commands := csi.Commands(
		dial(t, csi.Config{Endpoint: node.Socket(), Node: "n1"}).Info(),
		dial(t, csi.Config{Endpoint: controller.Socket(), Controller: "c1"}).Info())
	want := structs.PluginFeatures{Create: true, Clone: true, Snapshot: true, Expand: true, NodeExpand: true, ExpandOffline: true, NoSingleNodeMultiWriter: true}
	assert.Equal(t, structs.UpsertPlugin{ID: csitest.Name, Attach: true, Stage: true, ReadOnlyAttach: true, Features: want}, commands[0])
}

func TestDialRefusesABadConfig(t *testing.T) {
	absent := filepath.Join(newBackend(t, csitest.Features{}).Dir(), "absent.sock")
	for want, config := range map[string]csi.Config{
		"names no socket; the instance would serve no calls": {},
		"not a unix socket":     {Endpoint: "tcp://plugin.invalid:1", Node: "n1"},
		"over the limit of 107": {Endpoint: absent + strings.Repeat("x", 107), Node: "n1"},
		"would serve no calls":  {Endpoint: absent, Node: "n1", ControllerOnly: true},
		`MountRoot "mounts"`:    {Endpoint: absent, Node: "n1", MountRoot: "mounts"},
		"cannot be negative":    {Endpoint: absent, Node: "n1", ProbeInterval: -1},
	} {
		_, err := csi.Dial(t.Context(), config)
		assert.ErrorIs(t, err, structs.ReasonInvalid)
		assert.ErrorContains(t, err, want)
	}
	_, err := csi.Dial(t.Context(), csi.Config{Endpoint: absent, Node: "n1"})
	assert.ErrorContains(t, err, "no such file")
}

func TestDialSaysWhatIsWrongWithThePlugin(t *testing.T) {
	unimplemented := csitest.Fail(status.Error(codes.Unimplemented, ""))
	for _, test := range []struct {
		method string
		hook   csitest.Hook
		want   string
	}{
		{"GetPluginInfo", csitest.Answer(&spec.GetPluginInfoResponse{}), "gave no name"},
		{"Probe", csitest.NotReady, "not ready yet"},
		{"Probe", csitest.Fail(status.Error(codes.FailedPrecondition, "no iscsid")), "no iscsid"},
		{"GetPluginCapabilities", unimplemented, "GetPluginCapabilities: Unimplemented"},
		{"ControllerGetCapabilities", unimplemented, "leave Config.Controller empty"},
		{"NodeGetCapabilities", unimplemented, "set Config.ControllerOnly"},
		{"NodeGetInfo", unimplemented, "NodeGetInfo: Unimplemented"},
		{"NodeGetInfo", csitest.Answer(&spec.NodeGetInfoResponse{MaxVolumesPerNode: -1}), "ExternalNodeID is empty; MaxVolumes is negative"},
	} {
		f := newFixture(t, csitest.Everything())
		f.plugin.On(test.method, test.hook)
		_, err := csi.Dial(t.Context(), f.config)
		assert.ErrorContains(t, err, test.want)
	}
}

func TestDialGivesUpOnASilentSocket(t *testing.T) {
	socket := filepath.Join(newBackend(t, csitest.Features{}).Dir(), "silent.sock")
	listener, err := net.Listen("unix", socket)
	require.NoError(t, err)
	defer func() { assert.NoError(t, listener.Close()) }()

	_, err = csi.Dial(t.Context(), csi.Config{Endpoint: socket, Node: "n1", ProbeTimeout: 20 * time.Millisecond})
	assert.ErrorIs(t, err, context.DeadlineExceeded)
}
