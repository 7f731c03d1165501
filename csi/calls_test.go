package csi_test

import (
	"context"
	"errors"
	"os"
	"strings"
	"testing"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/volclaim/volclaim/internal/test/csitest"
	"github.com/volclaim/volclaim/structs"
)

func TestEveryCapabilityGoesUpAndDown(t *testing.T) {
	for _, mode := range structs.AccessModes() {
		for _, block := range []bool{false, true} {
			capability := structs.Capability{Mode: mode, Block: block}
			t.Run(capability.String(), func(t *testing.T) {
				f := newFixture(t, csitest.Everything())
				f.change(func(a *structs.Attachment) {
					a.Capability, a.FSType, a.MountFlags = capability, "xfs", structs.MountFlags{"noatime"}
				})
				f.controller.ReadOnly = mode.ReaderOnly()

				result, err := f.client.Attach(t.Context(), f.controller)
				require.NoError(t, err)
				assert.Equal(t, csitest.PublishContext("m1"), result.PublishContext)
				f.must(t, structs.CallStage, structs.CallMount)
				assert.Equal(t, []string{"disk attached on m1", "disk mounted on m1", "disk staged on m1"}, f.backend.InUse())
				target, err := os.Stat(f.node.TargetPath)
				require.NoError(t, err)
				assert.Equal(t, !block, target.IsDir())

				attach := only[spec.ControllerPublishVolumeRequest](t, f.plugin)
				mount := only[spec.NodePublishVolumeRequest](t, f.plugin)
				assert.Equal(t, mode.ReaderOnly(), attach.GetReadonly())
				assert.Equal(t, mode.ReaderOnly(), mount.GetReadonly())
				for _, sent := range []*spec.VolumeCapability{
					attach.GetVolumeCapability(), only[spec.NodeStageVolumeRequest](t, f.plugin).GetVolumeCapability(), mount.GetVolumeCapability(),
				} {
					assert.Equal(t, strings.ToUpper(strings.ReplaceAll(string(mode), "-", "_")), sent.GetAccessMode().GetMode().String())
					assert.Equal(t, block, sent.GetBlock() != nil)
					if !block {
						assert.Equal(t, "xfs", sent.GetMount().GetFsType())
						assert.Equal(t, []string{"noatime"}, sent.GetMount().GetMountFlags())
					}
				}

				f.must(t, wayDown...)
				assert.Empty(t, f.backend.InUse())
				assert.Empty(t, f.leftInRoot(t))
				assert.Empty(t, f.log.String())
			})
		}
	}
}

func TestEveryCallCanBeRepeated(t *testing.T) {
	f := newFixture(t, csitest.Everything())
	for _, call := range sixCalls {
		f.must(t, call, call)
	}
	assert.Empty(t, f.backend.InUse())
	assert.Empty(t, f.leftInRoot(t))
}

func TestPluginWithoutAttachOrStage(t *testing.T) {
	for name, features := range map[string]csitest.Features{"no controller": {}, "idle controller": {Controller: true}} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, features)
			f.must(t, structs.CallMount)
			assert.Equal(t, []string{"disk mounted on m1"}, f.backend.InUse())
			f.must(t, structs.CallUnmount)

			f.node.StagingPath = f.config.MountRoot + "/staging"
			for _, call := range wayUp[:2] {
				err := f.call(t.Context(), call)
				assert.ErrorIs(t, err, errors.ErrUnsupported, call)
				assert.Equal(t, futile, outcomeOf(err), call)
			}
			assert.Empty(t, f.leftInRoot(t))
		})
	}
}

func TestReadOnlyFallsToTheMountWithoutReadOnlyAttach(t *testing.T) {
	f := newFixture(t, csitest.Features{Controller: true, Attach: true})
	f.controller.ReadOnly, f.node.ReadOnly = true, true
	f.must(t, structs.CallAttach, structs.CallMount)
	assert.False(t, only[spec.ControllerPublishVolumeRequest](t, f.plugin).GetReadonly())
	assert.True(t, only[spec.NodePublishVolumeRequest](t, f.plugin).GetReadonly())
}

func TestWriterModesWithoutTheirCapability(t *testing.T) {
	for name, features := range map[string]csitest.Features{
		"nowhere":                {Controller: true, Attach: true, Stage: true},
		"on the controller only": {Controller: true, Attach: true, Stage: true, WriterModes: true, NoNodeWriterModes: true},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, features)
			assert.True(t, f.client.Info().Plugin.Features.NoSingleNodeMultiWriter)
			f.change(func(a *structs.Attachment) { a.Capability.Mode = structs.SingleNodeMultiWriter })
			for _, call := range wayUp {
				err := f.call(t.Context(), call)
				assert.ErrorIs(t, err, structs.ReasonCapabilityUnsupported)
				assert.Equal(t, futile, outcomeOf(err))
			}

			f.change(func(a *structs.Attachment) { a.Capability.Mode = structs.SingleNodeSingleWriter })
			f.must(t, wayUp...)
			sent := only[spec.NodePublishVolumeRequest](t, f.plugin).GetVolumeCapability()
			assert.Equal(t, spec.VolumeCapability_AccessMode_SINGLE_NODE_WRITER, sent.GetAccessMode().GetMode())
		})
	}
}

func TestBadRequestsAreNotSent(t *testing.T) {
	nodeCalls, controllerCalls := sixCalls[1:5], []structs.Call{structs.CallAttach, structs.CallDetach}
	paths := func(path string) func(*fixture) {
		return func(f *fixture) { f.node.StagingPath, f.node.TargetPath = path, path }
	}
	for _, test := range []struct {
		want  string
		calls []structs.Call
		spoil func(*fixture)
	}{
		{`for plugin "other"`, sixCalls, func(f *fixture) { f.controller.Plugin, f.node.Plugin = "other", "other" }},
		{"no external ID", sixCalls, func(f *fixture) { f.controller.ExternalID, f.node.ExternalID = "", "" }},
		{"no external node ID", controllerCalls, func(f *fixture) { f.controller.ExternalNodeID = "" }},
		{`does not serve node "n2"`, nodeCalls, func(f *fixture) { f.node.Node = "n2" }},
		{`"" is not an absolute path`, nodeCalls, paths("")},
		{`"here" is not an absolute path`, nodeCalls, paths("here")},
		{`without ".."`, nodeCalls, func(f *fixture) { paths(f.config.MountRoot + "/a/../b")(f) }},
		{`access mode "any"`, wayUp, func(f *fixture) { f.controller.Capability.Mode, f.node.Capability.Mode = "any", "any" }},
		{"the plugin stages volumes", wayUp[2:], func(f *fixture) { f.node.StagingPath = "" }},
	} {
		t.Run(test.want, func(t *testing.T) {
			f := newFixture(t, csitest.Everything())
			test.spoil(f)
			for _, call := range test.calls {
				f.plugin.On(methods[call], csitest.Fail(errors.New("it was sent")))
				err := f.call(t.Context(), call)
				assert.ErrorContains(t, err, test.want, call)
				assert.Equal(t, futile, outcomeOf(err), call)
			}
			assert.Empty(t, f.leftInRoot(t))
		})
	}
}

func TestValidate(t *testing.T) {
	const method = "ValidateVolumeCapabilities"
	f := newFixture(t, csitest.Everything())
	volume := structs.Volume{ID: "db", Plugin: csitest.Name, ExternalID: "disk", FSType: "xfs", Context: f.node.Context}

	require.NoError(t, f.client.Validate(t.Context(), volume))
	sent := only[spec.ValidateVolumeCapabilitiesRequest](t, f.plugin)
	assert.Equal(t, volume.Context, sent.GetVolumeContext())
	assert.Equal(t, spec.VolumeCapability_AccessMode_SINGLE_NODE_WRITER, sent.GetVolumeCapabilities()[0].GetAccessMode().GetMode())

	volume.MountFlags = structs.MountFlags{"noatime"}
	volume.Capabilities = []structs.Capability{{Mode: structs.MultiNodeReaderOnly}, {Mode: structs.SingleNodeMultiWriter, Block: true}}
	require.NoError(t, f.client.Validate(t.Context(), volume))

	f.plugin.On(method, csitest.Answer(&spec.ValidateVolumeCapabilitiesResponse{Message: "one node only"}))
	err := f.client.Validate(t.Context(), volume)
	assert.ErrorIs(t, err, structs.ReasonCapabilityUnsupported)
	assert.ErrorContains(t, err, "one node only")

	for name, garble := range map[string]func(*spec.VolumeCapability){
		"mode": func(c *spec.VolumeCapability) {
			c.AccessMode.Mode = spec.VolumeCapability_AccessMode_SINGLE_NODE_WRITER
		},
		"access type": func(c *spec.VolumeCapability) {
			c.AccessType = &spec.VolumeCapability_Block{Block: &spec.VolumeCapability_BlockVolume{}}
		},
		"file system": func(c *spec.VolumeCapability) { c.GetMount().FsType = "ext4" },
		"flags":       func(c *spec.VolumeCapability) { c.GetMount().MountFlags = []string{"sync"} },
	} {
		f.plugin.On(method, func(ctx context.Context, request any, serve grpc.UnaryHandler) (any, error) {
			garble(request.(*spec.ValidateVolumeCapabilitiesRequest).GetVolumeCapabilities()[0])
			return serve(ctx, request)
		})
		err := f.client.Validate(t.Context(), volume)
		assert.ErrorIs(t, err, structs.ReasonCapabilityUnsupported, name)
		assert.ErrorContains(t, err, "does not confirm [multi-node-reader-only]", name)
	}
	for name, confirmed := range map[string]*spec.ValidateVolumeCapabilitiesResponse_Confirmed{
		"no particulars":   {},
		"other parameters": {Parameters: map[string]string{"type": "ssd"}, VolumeContext: map[string]string{"pool": "other"}},
		"only the modes": {VolumeCapabilities: []*spec.VolumeCapability{
			{AccessMode: &spec.VolumeCapability_AccessMode{Mode: spec.VolumeCapability_AccessMode_MULTI_NODE_READER_ONLY}},
			{AccessMode: &spec.VolumeCapability_AccessMode{Mode: spec.VolumeCapability_AccessMode_SINGLE_NODE_MULTI_WRITER}},
		}},
	} {
		f.plugin.On(method, csitest.Answer(&spec.ValidateVolumeCapabilitiesResponse{Confirmed: confirmed}))
		assert.NoError(t, f.client.Validate(t.Context(), volume), name)
	}
	f.plugin.On(method, nil)

	volume.ExternalID = "gone"
	assert.Equal(t, codes.NotFound, status.Code(f.client.Validate(t.Context(), volume)))
	assert.ErrorIs(t, newFixture(t, csitest.Features{}).client.Validate(t.Context(), volume), errors.ErrUnsupported)
	volume.ExternalID = ""
	assert.ErrorIs(t, f.client.Validate(t.Context(), volume), structs.ReasonInvalid)
}
