package storagesim_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/internal/sim/storagesim"
	"github.com/volclaim/volclaim/structs"
)

// bench makes calls by hand, as a faulty watcher might.
type bench struct {
	*storagesim.Storage
	t     *testing.T
	disk  storagesim.Disk
	flags []string
	late  []func()
}

func (b *bench) Now() time.Time                                    { return time.Time{} }
func (b *bench) After(_ time.Duration, f func())                   { b.late = append(b.late, f) }
func (b *bench) Await(context.Context, time.Time, time.Time) error { return nil }

var (
	ebs      = structs.PluginRequest{Plugin: "ebs", Volume: structs.VolumeKey{ID: "db"}.Canonical()}
	creation = structs.CreateVolumeRequest{PluginRequest: ebs, Name: "db-1", Topologies: []structs.Topology{{"zone": "a"}}}
)

// newBench has a created disk in zone a, two machines, and an allocation on n1.
func newBench(t *testing.T) *bench {
	b := &bench{t: t}
	b.Storage = storagesim.New(storagesim.Config{Clock: b, HandsOver: true})
	b.NodeReady("n1", "n1")
	b.NodeReady("n2", "n2")
	b.StartAllocation("a1", "n1")
	made, err := b.CreateVolume(t.Context(), creation)
	require.NoError(t, err)
	b.disk = storagesim.Disk{Plugin: "ebs", ExternalID: made.ExternalID}
	return b
}

// call makes calls on a node's first machine, and returns the last one's error.
func (b *bench) call(node string, calls ...structs.Call) error {
	ctx := b.t.Context()
	attachment := structs.Attachment{
		Volume: ebs.Volume, Plugin: "ebs", ExternalID: b.disk.ExternalID, ExternalNodeID: node,
		Capability: structs.Capability{Mode: structs.SingleNodeWriter}, MountFlags: b.flags,
	}
	controller := structs.ControllerRequest{Attachment: attachment, Node: node}
	request := structs.NodeRequest{Attachment: attachment, Node: node, StagingPath: "/stage", TargetPath: "/mount", Allocation: "a1"}
	verbs := map[structs.Call]func() error{
		attach:  func() error { _, err := b.Attach(ctx, controller); return err },
		stage:   func() error { return b.Stage(ctx, request) },
		mount:   func() error { return b.Mount(ctx, request) },
		unmount: func() error { return b.Unmount(ctx, request) },
		unstage: func() error { return b.Unstage(ctx, request) },
		detach:  func() error { return b.Detach(ctx, controller) },
		remove: func() error {
			return b.DeleteVolume(ctx, structs.DeleteRequest{PluginRequest: ebs, ExternalID: b.disk.ExternalID})
		},
	}
	var err error
	for _, call := range calls {
		err = verbs[call]()
	}
	return err
}

const (
	attach, stage, mount     = structs.CallAttach, structs.CallStage, structs.CallMount
	unmount, unstage, detach = structs.CallUnmount, structs.CallUnstage, structs.CallDetach
	remove                   = structs.CallDelete
)

func (b *bench) use() {
	require.NoError(b.t, b.call("n1", attach, stage, mount))
	b.HandOver("/mount")
}

func (b *bench) failOnce(call structs.Call, how storagesim.How) {
	b.Fail(storagesim.Fault{Tally: storagesim.Tally{Call: call}, How: how, Times: 1})
}

func TestEveryRuleCanBeBroken(t *testing.T) {
	for name, test := range map[string]struct {
		play func(*bench) error
		want string
	}{
		"two machines":    {func(b *bench) error { b.use(); return b.call("n2", attach) }, "shared by mistake"},
		"no attach":       {func(b *bench) error { return b.call("n1", stage) }, "out of order"},
		"unmount in use":  {func(b *bench) error { b.use(); return b.call("n1", unmount) }, "beneath an allocation"},
		"delete attached": {func(b *bench) error { return b.call("n1", attach, remove) }, "the disk is in use"},
		"other flags": {func(b *bench) error {
			require.NoError(t, b.call("n1", attach))
			b.flags = []string{"noatime"}
			return b.call("n1", detach)
		}, "flags differ"},
		"the new machine vouches for the old": {func(b *bench) error {
			b.use()
			b.Replace("n1", "i-new")
			b.LoseAllocation("a1")
			require.NoError(t, b.call("n1", unmount, unstage))
			return b.call("n1", detach)
		}, "beneath an allocation"},
		"detach beneath what a restore forgot": {func(b *bench) error {
			b.use()
			b.Rewind(nil, nil)
			return b.call("n1", detach)
		}, "beneath an allocation"},
		"drift excuses only until it is mended": {func(b *bench) error {
			b.use()
			b.DriftDetach(b.disk, "n1")
			return b.call("n1", attach, detach, stage)
		}, "out of order"},
		"not-found is believed of an attach that succeeded": {func(b *bench) error {
			b.failOnce(attach, storagesim.NotFound)
			b.failOnce(detach, storagesim.NotFound)
			require.Error(t, b.call("n1", attach, attach, stage, unstage, detach))
			return b.call("n2", attach)
		}, "shared by mistake"},
		"outside the topology": {func(b *bench) error {
			b.AddTopology("ebs", "n1", structs.Topology{"Zone": "b"})
			return b.call("n1", attach)
		}, "outside the disk's topology"},
		"delete during a copy": {func(b *bench) error {
			b.failOnce(structs.CallSnapshot, storagesim.Late)
			_, err := b.CreateSnapshot(t.Context(), structs.CreateSnapshotRequest{PluginRequest: ebs, Name: "s", SourceVolume: b.disk.ExternalID})
			require.Error(t, err)
			return b.call("", remove)
		}, "still being copied"},
		"expand offline while attached": {func(b *bench) error {
			b.SetPlugin(structs.Plugin{ID: "ebs", Attach: true, Features: structs.PluginFeatures{Expand: true, ExpandOffline: true}})
			require.NoError(t, b.call("n1", attach))
			_, err := b.ExpandVolume(t.Context(), structs.ExpandRequest{PluginRequest: ebs, ExternalID: b.disk.ExternalID, Bytes: 2 * storagesim.GiB})
			return err
		}, "the disk is in use"},
		"another request under one name": {func(b *bench) error {
			other := creation
			other.Bytes = 5
			_, err := b.CreateVolume(t.Context(), other)
			return err
		}, "another request"},
	} {
		b := newBench(t)
		assert.ErrorContains(t, test.play(b), test.want, name)
		assert.ErrorContains(t, b.Err(), test.want, name)
	}
}

func TestWhatTheCallerCannotKnowIsNoViolation(t *testing.T) {
	for name, test := range map[string]struct {
		play func(*bench) error
		want error
	}{
		"a mount that was never handed over": {func(b *bench) error { return b.call("n1", attach, stage, mount, unmount) }, nil},
		"a lost disk":                        {func(b *bench) error { b.use(); b.DriftDetach(b.disk, "n1"); return b.call("n1", stage) }, structs.ErrFinished},
		"a lost staging": {func(b *bench) error {
			b.use()
			b.DriftDetach(b.disk, "n1")
			return b.call("n1", attach, mount)
		}, structs.ErrFinished},
		"a stray elsewhere":     {func(b *bench) error { b.DriftAttach(b.disk, "n2", "n2"); return b.call("n1", attach) }, structs.ErrNoEffect},
		"the detach of a stray": {func(b *bench) error { b.DriftAttach(b.disk, "n2", "n2"); return b.call("n2", detach) }, nil},
		"a damaged staging": {func(b *bench) error {
			require.NoError(t, b.call("n1", attach, stage))
			b.DriftDamage(b.disk, "n1")
			require.ErrorIs(t, b.call("n1", stage, mount), structs.ErrNoEffect)
			return b.call("n1", unstage, stage, mount)
		}, nil},
		"a fenced old machine": {func(b *bench) error {
			b.use()
			b.Replace("n1", "i-new")
			b.MachineFenced("n1", "n1", false)
			return b.call("n1", detach)
		}, nil},
		"a storage that lied twice": {func(b *bench) error {
			b.failOnce(attach, storagesim.Partial)
			b.failOnce(attach, storagesim.NotFound)
			b.failOnce(detach, storagesim.NotFound)
			require.ErrorIs(t, b.call("n1", attach, attach, detach), structs.ErrNotFound)
			return b.call("n2", attach)
		}, structs.ErrNoEffect},
	} {
		b := newBench(t)
		assert.ErrorIs(t, test.play(b), test.want, name)
		assert.NoError(t, b.Err(), name)
	}
}

func TestLateCreateMakesADeletedDiskAgain(t *testing.T) {
	b := newBench(t)
	b.failOnce(structs.CallCreate, storagesim.Late)
	for range 2 {
		_, _ = b.CreateVolume(t.Context(), creation)
	}
	require.Len(t, b.Made(), 1)
	require.NoError(t, b.call("", remove))
	require.Empty(t, b.Made())

	b.late[0]()
	require.NoError(t, b.call("", remove))
	assert.Len(t, b.Made(), 1, "it has another ID")
}
