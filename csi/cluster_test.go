package csi_test

import (
	"context"
	"log/slog"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim"
	"github.com/volclaim/volclaim/csi"
	"github.com/volclaim/volclaim/internal/test/testlog"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

// cluster is the whole library: a durable server whose drivers are CSI clients.
// Its calls do not use the test's context, so that they work in a cleanup too.
type cluster struct {
	t      *testing.T
	dir    string
	log    *testlog.Buffer
	server *volclaim.Server
}

var db = structs.VolumeKey{ID: "db"}

// newCluster opens a server, and records and watches the clients.
func newCluster(t *testing.T, clients ...*csi.Client) *cluster {
	t.Helper()
	c := &cluster{t: t, dir: t.TempDir(), log: &testlog.Buffer{}}
	var router csi.Router
	var err error
	c.server, err = volclaim.Open(volclaim.ServerConfig{Dir: c.dir, Config: volclaim.Config{
		ControllerDriver: &router,
		NodeDriver:       &router,
		Logger:           slog.New(slog.NewTextHandler(c.log, &slog.HandlerOptions{Level: slog.LevelDebug})),
	}})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, c.server.Close()) })

	var infos []csi.Info
	for _, client := range clients {
		router.Add(client)
		infos = append(infos, client.Info())
		if node := client.Info().Node; node != nil {
			c.apply(structs.UpsertNode{ID: node.Node})
		}
	}
	c.apply(csi.Commands(infos...)...)
	for _, client := range clients {
		background(t, func(ctx context.Context) {
			client.Watch(ctx, func(ctx context.Context, commands []structs.Command) error {
				_, err := c.server.Apply(ctx, commands...)
				return err
			})
		})
	}
	return c
}

// patiently returns a context long enough for real storage.
func patiently(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(t.Context()), 5*patience)
	t.Cleanup(cancel)
	return ctx
}

func (c *cluster) apply(commands ...structs.Command) {
	c.t.Helper()
	_, err := c.server.Apply(patiently(c.t), commands...)
	require.NoError(c.t, err)
}

func (c *cluster) place(allocation, node string) {
	c.t.Helper()
	c.apply(structs.Plan{Place: []structs.Placement{{
		Allocation: structs.Allocation{ID: allocation, Node: node},
		Volumes:    []structs.VolumeRequest{{ID: db.ID}},
	}}})
}

// mounted waits for the allocation's volume, and returns its path.
func (c *cluster) mounted(allocation string) string {
	c.t.Helper()
	mounts, err := c.server.WaitMounted(patiently(c.t), volclaim.MountQuery{Allocation: allocation})
	require.NoError(c.t, err)
	require.Len(c.t, mounts, 1)
	return mounts[0].Path
}

// end deletes the allocation, and waits for the watcher to free the volume.
func (c *cluster) end(allocation string) {
	c.t.Helper()
	c.apply(structs.DeleteAllocation{ID: allocation})
	require.NoError(c.t, c.server.WaitFree(patiently(c.t), volclaim.FreeQuery{Volume: db}))
}

// blocked waits until a claim meets the obstacle, and returns the explanation.
func (c *cluster) blocked(obstacle structs.Obstacle) *structs.Blocker {
	c.t.Helper()
	var found *structs.Blocker
	_, err := c.server.Wait(patiently(c.t), func(s *state.Snapshot) bool {
		volume, _ := s.Volume(db)
		for _, claim := range volume.Claims() {
			if found = claim.Blocker.Root(); found != nil && found.Obstacle == obstacle {
				return true
			}
		}
		return false
	})
	require.NoError(c.t, err)
	return found
}

func (c *cluster) attachments(plugin string) []structs.AttachmentView {
	c.t.Helper()
	snapshot, err := c.server.Read(patiently(c.t), volclaim.ReadOptions{})
	require.NoError(c.t, err)
	page, err := snapshot.Attachments(plugin, state.Paging{})
	require.NoError(c.t, err)
	return page.Items
}
