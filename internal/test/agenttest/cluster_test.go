package agenttest

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim"
	"github.com/volclaim/volclaim/hub"
	"github.com/volclaim/volclaim/internal/server/authority"
	"github.com/volclaim/volclaim/internal/server/raftnode"
	"github.com/volclaim/volclaim/internal/server/role"
	"github.com/volclaim/volclaim/internal/test/csitest"
	"github.com/volclaim/volclaim/internal/test/testlog"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

// patience is for what must happen. It is less than the default settle time, so a
// test that would have to wait that out fails.
const patience = 90 * time.Second

// times are those of a cluster. The zero value has the product's defaults.
type times struct{ Election, DownAfter, Check, Lease, Watchdog time.Duration }

var (
	// calm is for tests in which no node may be marked down, however busy the machine is.
	calm  = times{Election: 500 * time.Millisecond, DownAfter: 20 * time.Second, Check: 20 * time.Millisecond}
	brisk = times{Election: 300 * time.Millisecond, DownAfter: 2 * time.Second, Check: 50 * time.Millisecond, Lease: 3 * time.Second, Watchdog: time.Second}
)

// cluster is servers in this process, named s0, s1 and so on, and the storage of their machines.
type cluster struct {
	*network
	t       testing.TB
	times   times
	ca      authority.Authority
	storage *csitest.Backend
	dir     string
	logs    testlog.Buffer
	ids     []string

	// configure has the last word on each hub's configuration.
	configure func(*hub.Config)

	// level, unless it is zero, is the format level at which the cluster is founded and held.
	level int

	auditInterval time.Duration // zero for the default

	servers sync.Map // *server by ID, while it runs
	writers writers
}

type server struct {
	*volclaim.Server
	hub   *hub.Hub
	close func()
}

// newCluster starts size servers. With none, the test starts a hub of its own.
func newCluster(t testing.TB, size int, times times) *cluster {
	c := &cluster{network: newNetwork(t), t: t, times: times, dir: t.TempDir(), configure: func(*hub.Config) {}}
	var err error
	c.ca, err = authority.New("test", time.Hour)
	require.NoError(t, err)
	features := csitest.Everything()
	features.Modify = true
	c.storage, err = csitest.New(features)
	require.NoError(t, err)
	t.Cleanup(func() {
		for _, id := range c.ids {
			c.stop(id)
		}
		assert.NoError(t, c.storage.Close(), "the plugin was misused")
		assert.Empty(t, c.writers.overlaps)
		if t.Failed() {
			t.Log(c.logs.String())
		}
	})
	for range size {
		c.addServer()
	}
	return c
}

func (c *cluster) addServer() {
	id := fmt.Sprint("s", len(c.ids))
	c.ids = append(c.ids, id)
	require.NoError(c.t, c.start(id).WaitReady(c.ctx()))
}

func (c *cluster) ctx() context.Context {
	ctx, cancel := context.WithTimeout(c.t.Context(), patience)
	c.t.Cleanup(cancel)
	return ctx
}

func (c *cluster) logger(who string) *slog.Logger {
	return slog.New(slog.NewTextHandler(&c.logs, nil)).With("who", who)
}

// tlsFor returns a configuration that is also good for listening, whoever holds it.
func tlsFor(ca authority.Authority, holder role.Role) *tls.Config {
	cert, err := ca.Issue(holder, time.Hour, "127.0.0.1")
	if err != nil {
		panic(err)
	}
	pool := x509.NewCertPool()
	pool.AddCert(ca.Root.Leaf)
	return authority.MutualTLS(cert, pool)
}

func nodeRole(id string) role.Role { return role.Role{Kind: role.Node, Name: id} }

func (c *cluster) newHub(id string) *hub.Hub {
	cfg := hub.Config{TLS: tlsFor(c.ca, role.Role{Kind: role.Server}), DownAfter: c.times.DownAfter, Logger: c.logger(id)}
	c.configure(&cfg)
	h, err := hub.New(cfg)
	require.NoError(c.t, err)
	return h
}

// serveHub returns a function that stops the hub, and waits for that.
func (c *cluster) serveHub(id string, h *hub.Hub, engine *volclaim.Engine) func() {
	ctx, cancel := context.WithCancel(context.Background())
	listener := c.open(port{id, "hub"})
	var serving sync.WaitGroup
	serving.Go(func() { assert.NoError(c.t, h.Serve(ctx, engine, listener)) })
	return func() {
		c.unplug(port{id, "hub"})
		cancel()
		serving.Wait()
	}
}

func (c *cluster) start(id string) *server {
	h := c.newHub(id)
	cfg := volclaim.ServerConfig{
		Config: volclaim.Config{ControllerDriver: h, NodeDriver: h, AuditInterval: c.auditInterval, Logger: c.logger(id)},
		Dir:    filepath.Join(c.dir, id), ID: id, Listener: c.open(port{id, "raft"}), Advertise: id + ":1",
		ElectionTimeout: c.times.Election, Bootstrap: id == "s0",
	}
	if id != "s0" {
		cfg.Join = []string{"s0:1"}
	}
	cfg.HoldFormatLevel = c.level != 0
	if _, err := os.Stat(cfg.Dir); err != nil {
		raftnode.HooksOf(&cfg).Level = c.level
	}
	raftnode.HooksOf(&cfg).Dial = func(ctx context.Context, address string) (net.Conn, error) {
		to, _, _ := net.SplitHostPort(address)
		return new(net.Dialer).DialContext(ctx, "tcp", c.entrance(route{id, port{to, "raft"}}))
	}
	opened, err := volclaim.Open(cfg)
	require.NoError(c.t, err)
	stopHub := c.serveHub(id, h, opened.Engine)
	s := &server{Server: opened, hub: h, close: func() {
		stopHub()
		c.unplug(port{id, "raft"})
		assert.NoError(c.t, opened.Close())
	}}
	c.servers.Store(id, s)
	return s
}

func (c *cluster) stop(id string) {
	if s, running := c.servers.LoadAndDelete(id); running {
		s.(*server).close()
	}
}

// killLeader ends the leader with no last word to anyone, and returns its ID.
func (c *cluster) killLeader() string {
	id := c.leader().Self().ID
	c.isolate(id, true)
	c.stop(id)
	return id
}

func (c *cluster) revive(id string) {
	c.isolate(id, false)
	require.NoError(c.t, c.start(id).WaitReady(c.ctx()))
}

// leading returns a server that believes that it leads, or nil.
func (c *cluster) leading() (found *server) {
	for _, s := range c.servers.Range {
		if s.(*server).Leading() {
			found = s.(*server)
		}
	}
	return found
}

func (c *cluster) leader() (found *server) {
	c.eventually("a leader", func() bool {
		found = c.leading()
		return found != nil
	})
	return found
}

func (c *cluster) eventually(what string, condition func() bool) {
	c.t.Helper()
	require.Eventually(c.t, condition, patience, 5*time.Millisecond, what)
}

func (c *cluster) apply(commands ...structs.Command) {
	c.t.Helper()
	_, err := c.leader().Apply(c.ctx(), commands...)
	require.NoError(c.t, err)
}

func (c *cluster) read() *state.Snapshot {
	snap, err := c.leader().Read(c.ctx(), volclaim.ReadOptions{})
	require.NoError(c.t, err)
	return snap
}

// await waits until the leader's state is as wanted.
func (c *cluster) await(what string, done func(*state.Snapshot) bool) {
	c.t.Helper()
	c.eventually(what, func() bool {
		leader := c.leading()
		if leader == nil {
			return false
		}
		snap, err := leader.Read(c.t.Context(), volclaim.ReadOptions{Local: true})
		return err == nil && done(snap)
	})
}

func (c *cluster) awaitNode(id, what string, done func(structs.NodeView) bool) {
	c.t.Helper()
	c.await("node "+id+" "+what, func(snap *state.Snapshot) bool {
		node, _ := snap.Node(id)
		return done(node)
	})
}

func (c *cluster) awaitStatus(id string, status structs.NodeStatus) {
	c.t.Helper()
	c.awaitNode(id, string(status), func(node structs.NodeView) bool { return node.Status == status })
}

func (c *cluster) awaitLog(text string) {
	c.t.Helper()
	c.eventually("a log line with "+text, func() bool { return strings.Contains(c.logs.String(), text) })
}

// addVolume makes a disk, and registers it under the same name.
func (c *cluster) addVolume(v structs.Volume) {
	c.storage.Create(v.ID, v.Context)
	v.Plugin, v.ExternalID = cmp.Or(v.Plugin, csitest.Name), v.ID
	c.apply(structs.Register(v))
}

func placement(allocation, node, volume string) structs.Plan {
	return structs.Plan{Place: []structs.Placement{{
		Allocation: structs.Allocation{ID: allocation, Node: node}, Volumes: []structs.VolumeRequest{{ID: volume}},
	}}}
}

func lost(allocation string) structs.Command {
	return structs.SetAllocationStatus{ID: allocation, Status: structs.AllocationLost}
}

func key(volume string) structs.VolumeKey { return structs.VolumeKey{ID: volume}.Canonical() }

var operator = structs.Decision{By: "test", Why: "to see what happens"}
