package csi_test

import (
	"context"
	"fmt"
	"maps"
	"net"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim"
	"github.com/volclaim/volclaim/internal/test/testlog"
	"github.com/volclaim/volclaim/structs"
)

// failingCluster has three servers. Whichever leads is killed at the first call
// of each step, before it can record the answer, and then starts again.
type failingCluster struct {
	*cluster

	// callFirst says that the plugin gets the call before the leader dies.
	callFirst bool

	// sockets outlast their servers, so that nobody else can get a port in between.
	sockets  []*net.TCPListener
	restarts sync.WaitGroup

	// These are guarded by the cluster's mutex.
	killedAt map[string]bool
	closing  bool
}

func newFailingCluster(t *testing.T, callFirst bool) *failingCluster {
	c := &failingCluster{
		cluster:   &cluster{t: t, dir: t.TempDir(), log: &testlog.Buffer{}},
		callFirst: callFirst,
		killedAt:  map[string]bool{},
	}
	t.Cleanup(func() {
		c.mu.Lock()
		c.closing = true
		c.mu.Unlock()
		c.restarts.Wait()
		for _, server := range c.servers {
			assert.NoError(t, server.Close())
		}
		for _, socket := range c.sockets {
			assert.NoError(t, socket.Close())
		}
	})
	for i := range 3 {
		socket, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
		require.NoError(t, err)
		c.sockets = append(c.sockets, socket)
		server, err := c.open(i)
		require.NoError(t, err)
		c.servers = append(c.servers, server)
		require.NoError(t, server.WaitReady(patiently(t)))
	}
	eventually(t, func() bool {
		members, _ := c.servers[0].Members(t.Context())
		return len(members) == 3 && !slices.ContainsFunc(members, func(m volclaim.Member) bool { return !m.Voter })
	}, "three voters")
	return c
}

func (c *failingCluster) open(i int) (*volclaim.Server, error) {
	file, err := c.sockets[i].File()
	if err != nil {
		return nil, err
	}
	defer func() { assert.NoError(c.t, file.Close()) }()
	config := volclaim.ServerConfig{
		Config:          c.config(killingDriver{&c.router, c, i}),
		Dir:             filepath.Join(c.dir, fmt.Sprint(i)),
		Bootstrap:       i == 0,
		ElectionTimeout: 300 * time.Millisecond,
	}
	if i > 0 {
		config.Join = []string{c.sockets[0].Addr().String()}
	}
	config.Listener, err = net.FileListener(file)
	if err != nil {
		return nil, err
	}
	return volclaim.Open(config)
}

// kills lists, sorted, the steps at which a leader was killed.
func (c *failingCluster) kills() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Sorted(maps.Keys(c.killedAt))
}

// killingDriver is the driver of one server of a failingCluster.
type killingDriver struct {
	driver
	cluster *failingCluster
	server  int
}

// at makes a call, unless it is the first of its step: then the server dies in it.
func (d killingDriver) at(ctx context.Context, step string, call func() error) error {
	c := d.cluster
	c.mu.Lock()
	victim := c.servers[d.server]
	fatal := !c.killedAt[step] && !c.closing
	if fatal {
		c.killedAt[step] = true
		c.restarts.Add(1)
	}
	c.mu.Unlock()
	if !fatal {
		return call()
	}

	if c.callFirst {
		_ = call() // the answer dies with the server
	}
	go func() {
		defer c.restarts.Done()
		assert.NoError(c.t, victim.Close())
		server, err := c.open(d.server)
		if assert.NoError(c.t, err) {
			c.mu.Lock()
			defer c.mu.Unlock()
			c.servers[d.server] = server
		}
	}()
	<-ctx.Done()
	return ctx.Err()
}

func (d killingDriver) Attach(ctx context.Context, r structs.ControllerRequest) (result structs.AttachResult, err error) {
	err = d.at(ctx, "attach", func() (err error) {
		result, err = d.driver.Attach(ctx, r)
		return err
	})
	return result, err
}

func (d killingDriver) CreateVolume(ctx context.Context, r structs.CreateVolumeRequest) (result structs.CreateVolumeResult, err error) {
	err = d.at(ctx, "create "+r.Volume.ID, func() (err error) {
		result, err = d.driver.CreateVolume(ctx, r)
		return err
	})
	return result, err
}

func (d killingDriver) ExpandVolume(ctx context.Context, r structs.ExpandRequest) (result structs.ExpandResult, err error) {
	err = d.at(ctx, "expand", func() (err error) {
		result, err = d.driver.ExpandVolume(ctx, r)
		return err
	})
	return result, err
}

func (d killingDriver) CreateSnapshot(ctx context.Context, r structs.CreateSnapshotRequest) (result structs.CreateSnapshotResult, err error) {
	err = d.at(ctx, "snapshot", func() (err error) {
		result, err = d.driver.CreateSnapshot(ctx, r)
		return err
	})
	return result, err
}

func (d killingDriver) Stage(ctx context.Context, r structs.NodeRequest) error {
	return d.at(ctx, "stage", func() error { return d.driver.Stage(ctx, r) })
}

func (d killingDriver) Mount(ctx context.Context, r structs.NodeRequest) error {
	return d.at(ctx, "mount", func() error { return d.driver.Mount(ctx, r) })
}

func (d killingDriver) NodeExpandVolume(ctx context.Context, r structs.NodeExpandRequest) error {
	return d.at(ctx, "node-expand", func() error { return d.driver.NodeExpandVolume(ctx, r) })
}

func (d killingDriver) Unmount(ctx context.Context, r structs.NodeRequest) error {
	return d.at(ctx, "unmount", func() error { return d.driver.Unmount(ctx, r) })
}

func (d killingDriver) Unstage(ctx context.Context, r structs.NodeRequest) error {
	return d.at(ctx, "unstage", func() error { return d.driver.Unstage(ctx, r) })
}

func (d killingDriver) Detach(ctx context.Context, r structs.ControllerRequest) error {
	return d.at(ctx, "detach", func() error { return d.driver.Detach(ctx, r) })
}

func (d killingDriver) DeleteVolume(ctx context.Context, r structs.DeleteRequest) error {
	return d.at(ctx, "delete "+r.Volume.ID, func() error { return d.driver.DeleteVolume(ctx, r) })
}

func (d killingDriver) DeleteSnapshot(ctx context.Context, r structs.DeleteRequest) error {
	return d.at(ctx, "delete-snapshot", func() error { return d.driver.DeleteSnapshot(ctx, r) })
}
