package faulttest

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/volclaim/volclaim"
	"github.com/volclaim/volclaim/fsm"
	"github.com/volclaim/volclaim/internal/server/raftnode"
	"github.com/volclaim/volclaim/internal/server/seam"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	patience = 90 * time.Second // for what must happen
	election = 200 * time.Millisecond
)

func within(t *testing.T, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	t.Cleanup(cancel)
	return ctx
}

func eventually(t *testing.T, what string, condition func() bool) {
	t.Helper()
	require.Eventually(t, condition, patience, 2*time.Millisecond, what)
}

func await(t *testing.T, what string, c <-chan struct{}) {
	t.Helper()
	select {
	case <-c:
	case <-time.After(patience):
		require.FailNow(t, "waited in vain for "+what)
	}
}

// cluster is servers in this process, named s0, s1 and so on.
type cluster struct {
	*network
	t    *testing.T
	root string
	ids  []string

	// configure has the last word on a server's configuration, at each start.
	configure func(*volclaim.ServerConfig)

	running sync.Map // *volclaim.Server by ID
	skews   sync.Map // by ID: the time.Duration by which its wall clock is ahead
}

func newCluster(t *testing.T, size int, configure func(*volclaim.ServerConfig)) *cluster {
	c := &cluster{network: newNetwork(), t: t, root: t.TempDir(), configure: configure}
	t.Cleanup(func() { c.stop(c.ids...) })
	for i := range size {
		c.ids = append(c.ids, fmt.Sprint("s", i))
		c.start(c.ids[i])
		require.NoError(t, c.server(c.ids[i]).WaitReady(within(t, patience)))
	}
	return c
}

func serverConfig(root, id string, n *network, listener net.Listener) volclaim.ServerConfig {
	cfg := volclaim.ServerConfig{
		Config: volclaim.Config{Logger: slog.New(slog.DiscardHandler)},
		Dir:    filepath.Join(root, id), ID: id, Listener: listener, Advertise: addressOf(id),
		Bootstrap: id == "s0", ElectionTimeout: election,
	}
	if !cfg.Bootstrap {
		cfg.Join = []string{addressOf("s0")}
	}
	raftnode.HooksOf(&cfg).Dial = n.dialer(id)
	return cfg
}

func loopback(t *testing.T) *net.TCPListener {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	require.NoError(t, err)
	return listener
}

func (c *cluster) open(id string) error {
	listener := loopback(c.t)
	cfg := serverConfig(c.root, id, c.network, listener)
	seam.Set(&cfg.Config, seam.Hooks{Now: func() time.Time {
		skew, _ := c.skews.LoadOrStore(id, time.Duration(0))
		return time.Now().Round(0).Add(skew.(time.Duration))
	}})
	if c.configure != nil {
		c.configure(&cfg)
	}
	server, err := volclaim.Open(cfg)
	if err == nil {
		c.plug(id, listener.Addr().String())
		c.running.Store(id, server)
	}
	return err
}

// setClock steps a server's wall clock, so that it is ahead of the true time by skew.
func (c *cluster) setClock(id string, skew time.Duration) { c.skews.Store(id, skew) }

func (c *cluster) start(ids ...string) {
	for _, id := range ids {
		require.NoError(c.t, c.open(id))
	}
}

func (c *cluster) stop(ids ...string) {
	for _, id := range ids {
		if server := c.server(id); server != nil {
			c.plug(id, "")
			c.running.Delete(id)
			assert.NoError(c.t, server.Close())
		}
	}
}

// server returns nil for one that is stopped.
func (c *cluster) server(id string) *volclaim.Server {
	found, _ := c.running.Load(id)
	server, _ := found.(*volclaim.Server)
	return server
}

func (c *cluster) leader() (id string) {
	eventually(c.t, "a leader", func() bool {
		return slices.ContainsFunc(c.ids, func(candidate string) bool {
			id = candidate
			return c.server(id) != nil && c.server(id).Leading()
		})
	})
	return id
}

func (c *cluster) others(id string) []string {
	return slices.DeleteFunc(slices.Clone(c.ids), func(other string) bool { return other == id })
}

func isolating(side ...string) partition {
	return func(from, to string) bool { return slices.Contains(side, from) != slices.Contains(side, to) }
}

// commit repeats commands until their outcome is known.
func commit(ctx context.Context, server *volclaim.Server, commands ...structs.Command) error {
	for {
		_, err := server.Apply(ctx, commands...)
		if !errors.Is(err, volclaim.ErrUnknownOutcome) || ctx.Err() != nil || server.Err() != nil {
			return err
		}
	}
}

func (c *cluster) apply(id string, commands ...structs.Command) {
	c.t.Helper()
	require.NoError(c.t, commit(within(c.t, patience), c.server(id), commands...))
}

func (c *cluster) read(id string) *state.Snapshot {
	c.t.Helper()
	snap, err := c.server(id).Read(within(c.t, patience), volclaim.ReadOptions{})
	require.NoError(c.t, err)
	return snap
}

// agreed returns the state once all servers are at one index. Their digests must then be equal.
func (c *cluster) agreed() *state.Snapshot {
	c.t.Helper()
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); {
		var snaps []*state.Snapshot
		for _, id := range c.ids {
			snaps = append(snaps, c.read(id))
		}
		if slices.ContainsFunc(snaps, func(s *state.Snapshot) bool { return s.Index() != snaps[0].Index() }) {
			continue
		}
		for i, snap := range snaps {
			require.NoError(c.t, snap.Verify(), c.ids[i])
			require.Equal(c.t, fsm.Digest(snaps[0]), fsm.Digest(snap), "%s differs at index %d", c.ids[i], snap.Index())
		}
		return snaps[0]
	}
	require.FailNow(c.t, "the servers never came to rest")
	return nil
}
