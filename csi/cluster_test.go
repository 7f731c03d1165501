package csi_test

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim"
	"github.com/volclaim/volclaim/csi"
	"github.com/volclaim/volclaim/internal/test/testlog"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

// cluster is the whole library: durable servers whose drivers are CSI clients.
// Its calls do not use the test's context, so that they work in a cleanup too.
type cluster struct {
	t      *testing.T
	dir    string
	log    *testlog.Buffer
	router csi.Router

	mu      sync.Mutex
	servers []*volclaim.Server
}

var db = structs.VolumeKey{ID: "db"}

// newCluster opens one server, and records and watches the clients.
func newCluster(t *testing.T, clients ...*csi.Client) *cluster {
	t.Helper()
	c := openCluster(t, func(router driver) driver { return router })
	c.connect("", clients...)
	return c
}

// openCluster opens one server, whose driver is what wrap makes of the router.
func openCluster(t *testing.T, wrap func(driver) driver) *cluster {
	t.Helper()
	c := &cluster{t: t, dir: t.TempDir(), log: &testlog.Buffer{}}
	server, err := volclaim.Open(volclaim.ServerConfig{Dir: c.dir, Config: c.config(wrap(&c.router))})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, server.Close()) })
	c.servers = []*volclaim.Server{server}
	return c
}

func (c *cluster) config(d driver) volclaim.Config {
	return volclaim.Config{
		ControllerDriver: d,
		NodeDriver:       d,
		Logger:           slog.New(slog.NewTextHandler(c.log, &slog.HandlerOptions{Level: slog.LevelDebug})),
	}
}

// connect records the clients and their nodes, and watches them until stop is
// called or the test ends.
func (c *cluster) connect(bootID string, clients ...*csi.Client) (stop func()) {
	c.t.Helper()
	var nodes []structs.Command
	var infos []csi.Info
	for _, client := range clients {
		c.router.Add(client)
		infos = append(infos, client.Info())
		if node := client.Info().Node; node != nil {
			nodes = append(nodes, structs.UpsertNode{ID: node.Node, BootID: bootID})
		}
	}
	c.apply(append(nodes, csi.Commands(infos...)...)...)

	ctx, cancel := context.WithCancel(c.t.Context())
	var watches sync.WaitGroup
	for _, client := range clients {
		watches.Go(func() { client.Watch(ctx, c.tryApply) })
	}
	stop = func() {
		cancel()
		watches.Wait()
	}
	c.t.Cleanup(stop)
	return stop
}

// patiently returns a context long enough for real storage. It ends well before
// the test's own deadline, so that a failure can explain itself and clean up.
func patiently(t *testing.T) context.Context {
	limit := 10 * patience
	if deadline, ok := t.Deadline(); ok {
		limit = min(limit, time.Until(deadline)/2)
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(t.Context()), limit)
	t.Cleanup(cancel)
	return ctx
}

// onAnyServer repeats a call on one server after another until its outcome is
// known, as a host would.
func (c *cluster) onAnyServer(ctx context.Context, call func(*volclaim.Server) error) error {
	for i := 0; ; i++ {
		c.mu.Lock()
		server, alone := c.servers[i%len(c.servers)], len(c.servers) == 1
		c.mu.Unlock()
		err := call(server)
		again := errors.Is(err, volclaim.ErrUnknownOutcome) || errors.Is(err, volclaim.ErrClosed) && !alone
		if !again || ctx.Err() != nil {
			return err
		}
	}
}

func (c *cluster) tryApply(ctx context.Context, commands []structs.Command) error {
	repeat := false
	return c.onAnyServer(ctx, func(server *volclaim.Server) error {
		_, err := server.Apply(ctx, commands...)
		if repeat && (errors.Is(err, structs.ReasonVolumeNotFound) || errors.Is(err, structs.ReasonSnapshotNotFound)) {
			return nil // the first copy of a deletion has done its work
		}
		repeat = true
		return err
	})
}

func (c *cluster) apply(commands ...structs.Command) {
	c.t.Helper()
	require.NoError(c.t, c.tryApply(patiently(c.t), commands))
}

// await returns the first state of which done is true.
func (c *cluster) await(what string, done func(*state.Snapshot) bool) *state.Snapshot {
	c.t.Helper()
	ctx := patiently(c.t)
	var last *state.Snapshot
	err := c.onAnyServer(ctx, func(server *volclaim.Server) error {
		_, err := server.Wait(ctx, func(s *state.Snapshot) bool {
			last = s
			return done(s)
		})
		return err
	})
	if err != nil && last != nil {
		volumes, _ := last.Volumes(state.VolumeQuery{})
		c.t.Log(volumes.Items)
	}
	require.NoError(c.t, err, what)
	return last
}

func (c *cluster) state() *state.Snapshot {
	c.t.Helper()
	return c.await("any state", func(*state.Snapshot) bool { return true })
}

func placement(allocation, node, volume string) []structs.Placement {
	return []structs.Placement{{
		Allocation: structs.Allocation{ID: allocation, Node: node},
		Volumes:    []structs.VolumeRequest{{ID: volume}},
	}}
}

func (c *cluster) place(allocation, node string) {
	c.t.Helper()
	c.apply(structs.Plan{Place: placement(allocation, node, db.ID)})
}

// mounted waits for the allocation's volume, and returns its path.
func (c *cluster) mounted(allocation string) string {
	c.t.Helper()
	var mounts []structs.Mount
	c.await("the mount of "+allocation, func(s *state.Snapshot) bool {
		mounts, _ = s.Mounts(allocation)
		return len(mounts) > 0
	})
	require.Len(c.t, mounts, 1)
	return mounts[0].Path
}

// end deletes the allocation, and waits for the watcher to free the volume.
func (c *cluster) end(allocation string, volume structs.VolumeKey) {
	c.t.Helper()
	c.apply(structs.DeleteAllocation{ID: allocation})
	ctx := patiently(c.t)
	require.NoError(c.t, c.onAnyServer(ctx, func(server *volclaim.Server) error {
		return server.WaitFree(ctx, volclaim.FreeQuery{Volume: volume})
	}))
}

// blocked waits until a claim meets the obstacle, and returns the explanation.
func (c *cluster) blocked(obstacle structs.Obstacle) *structs.Blocker {
	c.t.Helper()
	var found *structs.Blocker
	c.await(string(obstacle), func(s *state.Snapshot) bool {
		volume, _ := s.Volume(db)
		return slices.ContainsFunc(volume.Claims(), func(claim structs.ClaimView) bool {
			found = claim.Blocker.Root()
			return found != nil && found.Obstacle == obstacle
		})
	})
	return found
}

func (c *cluster) attachments(plugin string) []structs.AttachmentView {
	c.t.Helper()
	page, err := c.state().Attachments(plugin, state.Paging{})
	require.NoError(c.t, err)
	return page.Items
}
