package csi_test

import (
	"context"
	"os"
	"path/filepath"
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

func writeFile(t *testing.T, path string) {
	t.Helper()
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o750))
	require.NoError(t, os.WriteFile(path, []byte("precious"), 0o600))
}

func TestTeardownRemovesNoData(t *testing.T) {
	for name, where := range map[string]func(structs.NodeRequest) string{
		"in the target":     func(r structs.NodeRequest) string { return r.TargetPath + "/file" },
		"as the target":     func(r structs.NodeRequest) string { return r.TargetPath },
		"beside the target": func(r structs.NodeRequest) string { return r.TargetPath + "-sibling" },
		"in staging":        func(r structs.NodeRequest) string { return r.StagingPath + "/deep/file" },
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, csitest.Everything())
			writeFile(t, where(f.node))
			f.must(t, wayDown...)
			assert.FileExists(t, where(f.node))
			assert.Equal(t, name != "beside the target", f.log.String() != "", "whether it was logged")
		})
	}
}

func TestEmptyTargetThatThePluginLeftIsRemoved(t *testing.T) {
	f := newFixture(t, csitest.Everything())
	require.NoError(t, os.MkdirAll(f.node.TargetPath, 0o750))
	f.must(t, structs.CallUnmount)
	assert.Empty(t, f.leftInRoot(t))
	assert.DirExists(t, f.config.MountRoot)
}

func TestParentsOutsideTheMountRootAreKept(t *testing.T) {
	f := newFixture(t, csitest.Everything())
	outside := f.config.MountRoot + "-adopted"
	f.node.StagingPath, f.node.TargetPath = outside+"/a/staging", outside+"/b/target"
	f.must(t, sixCalls...)
	assert.NoDirExists(t, f.node.StagingPath)
	assert.DirExists(t, outside+"/a")
	assert.DirExists(t, outside+"/b")
}

func TestDirectoriesOfAFailedSetUpLastUntilTheTeardown(t *testing.T) {
	for _, code := range []codes.Code{codes.NotFound, codes.Internal} {
		f := newFixture(t, csitest.Everything())
		for _, call := range wayUp[1:] {
			f.plugin.On(methods[call], csitest.Fail(status.Error(code, "no")))
			require.Error(t, f.call(t.Context(), call))
		}
		assert.Len(t, f.leftInRoot(t), 2, code)
		f.must(t, wayDown...)
		assert.Empty(t, f.leftInRoot(t), code)
	}
}

func TestFailedTeardownKeepsTheStagingDirectory(t *testing.T) {
	f := newFixture(t, csitest.Everything())
	f.must(t, structs.CallAttach, structs.CallStage)
	f.plugin.On(methods[structs.CallUnstage], csitest.Fail(status.Error(codes.NotFound, "no")))
	require.Error(t, f.call(t.Context(), structs.CallUnstage))
	assert.DirExists(t, f.node.StagingPath)
}

func TestTeardownSparesTheDirectoryOfAMountInFlight(t *testing.T) {
	f := newFixture(t, csitest.Features{})
	other := newFixture(t, csitest.Features{}, func(c *csi.Config) { c.MountRoot = f.config.MountRoot })
	other.node.TargetPath += "-other"
	f.plugin.On(methods[structs.CallMount], func(ctx context.Context, request any, serve grpc.UnaryHandler) (any, error) {
		assert.NoError(t, other.call(ctx, structs.CallUnmount))
		return serve(ctx, request)
	})
	f.must(t, structs.CallMount, structs.CallUnmount)
	assert.Empty(t, f.leftInRoot(t))
}

func TestDirectoryThatCannotBeMade(t *testing.T) {
	f := newFixture(t, csitest.Everything())
	writeFile(t, filepath.Dir(f.node.StagingPath))
	err := f.call(t.Context(), structs.CallStage)
	assert.ErrorContains(t, err, "not a directory")
	assert.Equal(t, refused, outcomeOf(err))
	assert.Empty(t, csitest.Requests[spec.NodeStageVolumeRequest](f.plugin))
}
