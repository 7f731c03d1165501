package csi_test

import (
	"context"
	"log/slog"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/volclaim/volclaim/csi"
	"github.com/volclaim/volclaim/internal/test/csitest"
	"github.com/volclaim/volclaim/internal/test/testlog"
	"github.com/volclaim/volclaim/structs"
)

// patience bounds every wait; only a failing test uses it up.
const patience = time.Minute

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// fixture is a client of one instance on node n1, whose machine is m1, and a
// volume "disk" to use there.
type fixture struct {
	backend *csitest.Backend
	plugin  *csitest.Instance
	client  *csi.Client
	config  csi.Config
	log     *testlog.Buffer

	controller structs.ControllerRequest
	node       structs.NodeRequest
}

func newBackend(t testing.TB, features csitest.Features) *csitest.Backend {
	t.Helper()
	backend, err := csitest.New(features)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, backend.Close(), "the plugin saw the specification broken") })
	return backend
}

func serve(t testing.TB, backend *csitest.Backend, role csitest.Role) *csitest.Instance {
	t.Helper()
	instance, err := backend.Serve(role)
	require.NoError(t, err)
	return instance
}

func dial(t testing.TB, config csi.Config) *csi.Client {
	t.Helper()
	client, err := csi.Dial(t.Context(), config)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, client.Close()) })
	return client
}

func newFixture(t testing.TB, features csitest.Features, adjust ...func(*csi.Config)) *fixture {
	t.Helper()
	f := &fixture{backend: newBackend(t, features), log: &testlog.Buffer{}}
	f.plugin = serve(t, f.backend, csitest.Role{Machine: "m1", Controller: true})
	f.config = csi.Config{
		Endpoint:      "unix://" + f.plugin.Socket(),
		Node:          "n1",
		Controller:    "c1",
		MountRoot:     t.TempDir(),
		ProbeInterval: 5 * time.Millisecond,
		ProbeTimeout:  patience,
		Logger:        slog.New(slog.NewTextHandler(f.log, nil)),
	}
	for _, change := range adjust {
		change(&f.config)
	}
	f.client = dial(t, f.config)

	attachment := structs.Attachment{
		Volume:         structs.VolumeKey{Namespace: "prod", ID: "db"},
		Plugin:         csitest.Name,
		ExternalID:     "disk",
		ExternalNodeID: "m1",
		Capability:     structs.Capability{Mode: structs.SingleNodeWriter},
		Context:        map[string]string{"pool": "fast"},
	}
	f.backend.Create("disk", attachment.Context)
	f.controller = structs.ControllerRequest{Attachment: attachment, Node: "n1", Controller: "c1"}
	f.node = structs.NodeRequest{Attachment: attachment, Node: "n1", TargetPath: filepath.Join(f.config.MountRoot, "mounts", "disk", "1")}
	if features.Attach {
		f.node.PublishContext = csitest.PublishContext("m1")
	}
	if features.Stage {
		f.node.StagingPath = filepath.Join(f.config.MountRoot, "staging", "disk")
	}
	return f
}

// change edits the attachment in both requests.
func (f *fixture) change(edit func(*structs.Attachment)) {
	edit(&f.controller.Attachment)
	edit(&f.node.Attachment)
}

// The six calls in the order of a volume's life, and their names in CSI.
var (
	sixCalls = []structs.Call{
		structs.CallAttach, structs.CallStage, structs.CallMount, structs.CallUnmount, structs.CallUnstage, structs.CallDetach,
	}
	wayUp, wayDown = sixCalls[:3], sixCalls[3:]

	methods = map[structs.Call]string{
		structs.CallAttach: "ControllerPublishVolume", structs.CallDetach: "ControllerUnpublishVolume",
		structs.CallStage: "NodeStageVolume", structs.CallUnstage: "NodeUnstageVolume",
		structs.CallMount: "NodePublishVolume", structs.CallUnmount: "NodeUnpublishVolume",
	}
)

type driver interface {
	structs.ControllerDriver
	structs.NodeDriver
	structs.Provisioner
	structs.Expander
	structs.NodeExpander
	structs.Snapshotter
	structs.Auditor
}

func (f *fixture) call(ctx context.Context, call structs.Call) error {
	return f.callOn(ctx, f.client, call)
}

func (f *fixture) callOn(ctx context.Context, d driver, call structs.Call) error {
	switch call { //nolint:exhaustive // these are the calls of the two basic drivers
	case structs.CallAttach:
		_, err := d.Attach(ctx, f.controller)
		return err
	case structs.CallStage:
		return d.Stage(ctx, f.node)
	case structs.CallMount:
		return d.Mount(ctx, f.node)
	case structs.CallUnmount:
		return d.Unmount(ctx, f.node)
	case structs.CallUnstage:
		return d.Unstage(ctx, f.node)
	case structs.CallDetach:
		return d.Detach(ctx, f.controller)
	default:
		panic("the fixture cannot make the call " + call)
	}
}

func (f *fixture) must(t *testing.T, calls ...structs.Call) {
	t.Helper()
	for _, call := range calls {
		require.NoError(t, f.call(t.Context(), call), call)
	}
}

// leftInRoot lists what is directly under the mount root.
func (f *fixture) leftInRoot(t *testing.T) []string {
	t.Helper()
	left, err := filepath.Glob(filepath.Join(f.config.MountRoot, "*"))
	require.NoError(t, err)
	return left
}

// only returns the one request of type T that the plugin got.
func only[T any](t *testing.T, plugin *csitest.Instance) *T {
	t.Helper()
	requests := csitest.Requests[T](plugin)
	require.Len(t, requests, 1)
	return requests[0]
}

func eventually(t *testing.T, condition func() bool, what string) {
	t.Helper()
	require.Eventually(t, condition, patience, time.Millisecond, what)
}

// background runs work until the test ends.
func background(t *testing.T, work func(context.Context)) {
	var running sync.WaitGroup
	running.Go(func() { work(t.Context()) })
	t.Cleanup(running.Wait)
}
