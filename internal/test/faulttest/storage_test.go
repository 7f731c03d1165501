package faulttest

import (
	"context"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim"
	"github.com/volclaim/volclaim/internal/sim/storagesim"
	"github.com/volclaim/volclaim/structs"
)

var nodes = []string{"n1", "n2", "n3"}

// fleet registers the nodes, and volumes of one access mode.
func fleet(settle time.Duration, mode structs.AccessMode, volumes ...string) []structs.Command {
	commands := []structs.Command{
		structs.SetPolicy{SettleTime: settle},
		structs.UpsertPlugin{ID: "disk", Attach: true, Stage: true},
		structs.UpsertController{Plugin: "disk", ID: "c1", Healthy: true},
	}
	for _, id := range nodes {
		commands = append(commands, structs.UpsertNode{ID: id}, structs.UpsertNodePlugin{Plugin: "disk", Node: id, ExternalNodeID: id, Healthy: true})
	}
	for _, id := range volumes {
		commands = append(commands, structs.Register{ID: id, Plugin: "disk", ExternalID: id, Capabilities: []structs.Capability{{Mode: mode}}})
	}
	return commands
}

func place(allocation, node, volume string) structs.Plan {
	return structs.Plan{Place: []structs.Placement{{
		Allocation: structs.Allocation{ID: allocation, Node: node}, Volumes: []structs.VolumeRequest{{ID: volume}},
	}}}
}

func diskOf(volume string) storagesim.Disk {
	return storagesim.Disk{Plugin: "disk", ExternalID: volume}
}

// conduct is how a driver goes about a call. The call takes effect whenever it calls land.
type conduct func(ctx context.Context, call structs.Call, land func() error) error

// driver is the way from one server to the storage.
type driver struct {
	storage *storagesim.Storage
	conduct conduct
}

func (d driver) install(cfg *volclaim.ServerConfig) { cfg.ControllerDriver, cfg.NodeDriver = d, d }

func (d driver) Attach(ctx context.Context, r structs.ControllerRequest) (structs.AttachResult, error) {
	return structs.AttachResult{}, d.conduct(ctx, structs.CallAttach, func() error { _, err := d.storage.Attach(ctx, r); return err })
}

func (d driver) Detach(ctx context.Context, r structs.ControllerRequest) error {
	return d.conduct(ctx, structs.CallDetach, func() error { return d.storage.Detach(ctx, r) })
}

func (d driver) Stage(ctx context.Context, r structs.NodeRequest) error {
	return d.conduct(ctx, structs.CallStage, func() error { return d.storage.Stage(ctx, r) })
}

func (d driver) Mount(ctx context.Context, r structs.NodeRequest) error {
	return d.conduct(ctx, structs.CallMount, func() error { return d.storage.Mount(ctx, r) })
}

func (d driver) Unmount(ctx context.Context, r structs.NodeRequest) error {
	return d.conduct(ctx, structs.CallUnmount, func() error { return d.storage.Unmount(ctx, r) })
}

func (d driver) Unstage(ctx context.Context, r structs.NodeRequest) error {
	return d.conduct(ctx, structs.CallUnstage, func() error { return d.storage.Unstage(ctx, r) })
}

func (c *cluster) waitMounted(id, allocation string) {
	c.t.Helper()
	_, err := c.server(id).WaitMounted(within(c.t, patience), volclaim.MountQuery{Allocation: allocation})
	require.NoError(c.t, err)
}

// requireReleased waits for a volume to come free, and holds that against the storage's own books.
func (c *cluster) requireReleased(id string, storage *storagesim.Storage, volume string) {
	c.t.Helper()
	err := c.server(id).WaitFree(within(c.t, patience), volclaim.FreeQuery{Volume: structs.VolumeKey{ID: volume}})
	require.NoError(c.t, storage.Err())
	require.NoError(c.t, err)
	assert.Empty(c.t, storage.Attached(diskOf(volume)))
	assert.Empty(c.t, storage.Staged(diskOf(volume)))
	assert.Empty(c.t, storage.Mounts(diskOf(volume)))
}
