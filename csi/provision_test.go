package csi_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/volclaim/volclaim/csi"
	"github.com/volclaim/volclaim/internal/test/csitest"
	"github.com/volclaim/volclaim/structs"
)

var provisioningMethods = map[structs.Call]string{
	structs.CallCreate: "CreateVolume", structs.CallDelete: "DeleteVolume",
	structs.CallExpand: "ControllerExpandVolume", structs.CallNodeExpand: "NodeExpandVolume",
	structs.CallSnapshot: "CreateSnapshot", structs.CallDeleteSnapshot: "DeleteSnapshot",
}

func (f *fixture) pluginRequest() structs.PluginRequest {
	return structs.PluginRequest{Plugin: f.node.Plugin, Controller: "c1", Volume: f.node.Volume, SecretRef: f.node.SecretRef}
}

// provision makes a call with a request that is in order.
func (f *fixture) provision(ctx context.Context, d driver, call structs.Call) error {
	plugin, disk := f.pluginRequest(), f.node.ExternalID
	return map[structs.Call]func() error{
		structs.CallCreate: func() error {
			_, err := d.CreateVolume(ctx, structs.CreateVolumeRequest{PluginRequest: plugin, Name: disk, MountFlags: f.node.MountFlags})
			return err
		},
		structs.CallExpand: func() error {
			_, err := d.ExpandVolume(ctx, structs.ExpandRequest{PluginRequest: plugin, ExternalID: disk, Bytes: 100, Capability: f.node.Capability})
			return err
		},
		structs.CallSnapshot: func() error {
			_, err := d.CreateSnapshot(ctx, structs.CreateSnapshotRequest{PluginRequest: plugin, Name: "backup", SourceVolume: disk})
			return err
		},
		structs.CallNodeExpand: func() error {
			return d.NodeExpandVolume(ctx, structs.NodeExpandRequest{NodeRequest: f.node, Bytes: 100})
		},
		structs.CallDelete: func() error {
			return d.DeleteVolume(ctx, structs.DeleteRequest{PluginRequest: plugin, ExternalID: disk})
		},
		structs.CallDeleteSnapshot: func() error {
			return d.DeleteSnapshot(ctx, structs.DeleteRequest{PluginRequest: plugin, ExternalID: disk})
		},
	}[call]()
}

func TestProvisioningThroughARouter(t *testing.T) {
	features := csitest.Everything()
	features.SlowSnapshots = true
	f := newFixture(t, features)
	ctx, plugin := t.Context(), f.pluginRequest()
	var router csi.Router
	router.Add(f.client)

	create := structs.CreateVolumeRequest{
		PluginRequest: plugin, Name: "first", Bytes: 50, MaxBytes: 60, FSType: "xfs",
		Parameters: map[string]string{"type": "ssd"}, Topologies: []structs.Topology{{"zone": "b"}, {"zone": "a"}},
	}
	for range 2 {
		disk, err := router.CreateVolume(ctx, create)
		require.NoError(t, err)
		assert.Equal(t, structs.CreateVolumeResult{
			ExternalID: "vol-1", Bytes: 50, Context: map[string]string{"name": "first"}, Topologies: create.Topologies[:1],
		}, disk)
	}
	sent := csitest.Requests[spec.CreateVolumeRequest](f.plugin)[0]
	assert.Equal(t, create.Parameters, sent.GetParameters())
	assert.Equal(t, create.MaxBytes, sent.GetCapacityRange().GetLimitBytes())
	assert.Equal(t, "xfs", sent.GetVolumeCapabilities()[0].GetMount().GetFsType())

	for _, ready := range []bool{false, true} {
		snapshot, err := router.CreateSnapshot(ctx, structs.CreateSnapshotRequest{PluginRequest: plugin, Name: "backup", SourceVolume: "vol-1"})
		require.NoError(t, err)
		assert.Equal(t, structs.CreateSnapshotResult{ExternalID: "snap-2", Bytes: 50, Ready: ready}, snapshot)
	}
	for _, request := range []structs.CreateVolumeRequest{
		{PluginRequest: plugin, Name: "clone", SourceVolume: "vol-1"}, {PluginRequest: plugin, Name: "restored", SourceSnapshot: "snap-2"},
	} {
		disk, err := router.CreateVolume(ctx, request)
		require.NoError(t, err)
		assert.EqualValues(t, 50, disk.Bytes, "the size of its source")
	}

	f.must(t, wayUp...)
	grown, err := router.ExpandVolume(ctx, structs.ExpandRequest{PluginRequest: plugin, ExternalID: "disk", Bytes: 100, Capability: f.node.Capability})
	require.NoError(t, err)
	assert.Equal(t, structs.ExpandResult{Bytes: 100, NodeExpand: true}, grown)
	require.NoError(t, f.provision(ctx, &router, structs.CallNodeExpand))
	_, onNode := f.backend.Size("disk")
	assert.EqualValues(t, 100, onNode)
	assert.Equal(t, f.node.StagingPath, only[spec.NodeExpandVolumeRequest](t, f.plugin).GetStagingTargetPath())
	f.must(t, wayDown...)

	inventory, err := router.Inventory(ctx, plugin)
	require.NoError(t, err)
	for _, disk := range inventory.Disks {
		require.NoError(t, router.DeleteVolume(ctx, structs.DeleteRequest{PluginRequest: plugin, ExternalID: disk.ExternalID}))
	}
	require.NoError(t, router.DeleteSnapshot(ctx, structs.DeleteRequest{PluginRequest: plugin, ExternalID: "snap-2"}))
	assert.Empty(t, f.backend.Contents())
}

func TestOutcomesOfProvisioning(t *testing.T) {
	calls := []structs.Call{structs.CallCreate, structs.CallSnapshot, structs.CallExpand, structs.CallNodeExpand, structs.CallDelete, structs.CallDeleteSnapshot}
	f := newFixture(t, csitest.Everything())
	for code, outcomes := range map[codes.Code][6]outcome{
		codes.InvalidArgument:    {futile, futile, futile, futile, futile, futile},
		codes.PermissionDenied:   {finishedForGood, finishedForGood, futile, futile, futile, futile},
		codes.OutOfRange:         {futile, unknown, futile, futile, unknown, unknown},
		codes.NotFound:           {refused, refused, refused, refused, refused, refused},
		codes.AlreadyExists:      {inPlace, inPlace, unknown, unknown, unknown, unknown},
		codes.FailedPrecondition: {unknown, unknown, refused, refused, refused, refused},
		codes.ResourceExhausted:  {unknown, unknown, unknown, unknown, unknown, unknown},
		codes.Internal:           {unknown, unknown, unknown, unknown, unknown, unknown},
	} {
		for i, call := range calls {
			f.plugin.On(provisioningMethods[call], csitest.Fail(status.Error(code, "no")))
			assert.Equal(t, outcomes[i], outcomeOf(f.provision(t.Context(), f.client, call)), "%s from %s", code, call)
		}
	}

	f.plugin.On("CreateVolume", csitest.Answer(&spec.CreateVolumeResponse{}))
	f.plugin.On("CreateSnapshot", csitest.Answer(&spec.CreateSnapshotResponse{}))
	for _, call := range calls[:2] {
		err := f.provision(t.Context(), f.client, call)
		assert.ErrorContains(t, err, "ExternalID is empty")
		assert.Equal(t, finishedForGood, outcomeOf(err))
	}
}

func TestCloneWhoseSourceThePluginForgotIsFoundByName(t *testing.T) {
	const forgot = "existing volume source volume id not matching"
	for _, test := range []struct {
		message string
		byName  error
		want    outcome
		calls   int
	}{
		{message: forgot, calls: 2},
		{message: forgot, byName: status.Error(codes.InvalidArgument, "no"), want: unknown, calls: 2},
		{message: "the copy has failed", want: inPlace, calls: 1},
	} {
		f := newFixture(t, csitest.Everything())
		f.plugin.On("CreateVolume", func(_ context.Context, request any, _ grpc.UnaryHandler) (any, error) {
			if request.(*spec.CreateVolumeRequest).GetVolumeContentSource() != nil {
				return nil, status.Error(codes.AlreadyExists, test.message)
			}
			return &spec.CreateVolumeResponse{Volume: &spec.Volume{VolumeId: "copy"}}, test.byName
		})
		disk, err := f.client.CreateVolume(t.Context(), structs.CreateVolumeRequest{PluginRequest: f.pluginRequest(), Name: "clone", SourceVolume: "disk"})
		assert.Equal(t, test.want, outcomeOf(err))
		assert.Equal(t, err == nil, disk.ExternalID == "copy")
		assert.Len(t, csitest.Requests[spec.CreateVolumeRequest](f.plugin), test.calls)
		assert.Equal(t, test.message == forgot, strings.Contains(f.log.String(), "forgotten its source"))
	}
}

func TestProvisioningThatCannotWorkIsNotSent(t *testing.T) {
	f := newFixture(t, csitest.Features{Controller: true})
	f.plugin.On("ControllerGetCapabilities", csitest.Answer(&spec.ControllerGetCapabilitiesResponse{}))
	for call := range provisioningMethods {
		err := f.provision(t.Context(), f.client, call)
		assert.ErrorIs(t, err, errors.ErrUnsupported, call)
		assert.Equal(t, futile, outcomeOf(err), call)
	}

	f = newFixture(t, csitest.Features{Controller: true})
	for want, source := range map[string][2]string{"CLONE_VOLUME": {"disk", ""}, "CREATE_DELETE_SNAPSHOT": {"", "snap"}, "both": {"disk", "snap"}} {
		_, err := f.client.CreateVolume(t.Context(), structs.CreateVolumeRequest{
			PluginRequest: f.pluginRequest(), Name: "copy", SourceVolume: source[0], SourceSnapshot: source[1],
		})
		assert.ErrorContains(t, err, want)
		assert.Equal(t, futile, outcomeOf(err))
	}

	f = newFixture(t, csitest.Everything())
	f.node.ExternalID = ""
	for call := range provisioningMethods {
		err := f.provision(t.Context(), f.client, call)
		assert.ErrorContains(t, err, "the request has no", call)
		assert.Equal(t, futile, outcomeOf(err), call)
	}
}

func TestProvisioningCarriesSecretsAndEchoesNone(t *testing.T) {
	for call, method := range provisioningMethods {
		f, _ := newSecretFixture(t)
		f.plugin.On(method, func(_ context.Context, request any, _ grpc.UnaryHandler) (any, error) {
			assert.Equal(t, password, request.(interface{ GetSecrets() map[string]string }).GetSecrets()["password"], call)
			return nil, fmt.Errorf("login with %q failed", password)
		})
		err := f.provision(t.Context(), f.client, call)
		assert.ErrorContains(t, err, "login with", call)
		assertDiscreet(t, err)
	}
}
