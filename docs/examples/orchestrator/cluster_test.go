//go:build linux

package main

import (
	"context"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"io"
	"iter"
	"maps"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/internal/admin/api"
	"github.com/volclaim/volclaim/internal/server/authority"
	"github.com/volclaim/volclaim/internal/server/role"
	"github.com/volclaim/volclaim/runner"
	"github.com/volclaim/volclaim/structs"
)

const (
	// host is a loopback address that connections do not come from, so a port that is free there stays free.
	host  = "127.0.0.25"
	token = "the-token-of-the-test"

	asProgram = "ORCHESTRATOR_TEST_PROGRAM"
)

// TestMain lets the test's own program serve as the orchestrator.
func TestMain(m *testing.M) {
	if os.Getenv(asProgram) != "" {
		main()
		return
	}
	m.Run()
}

// cluster runs each server and each worker as a process.
type cluster struct {
	t     *testing.T
	dir   string
	ca    authority.Authority
	links string // the plugin that makes links, if it does

	ports     map[string]ports // by server
	processes map[string]*exec.Cmd
}

type ports struct{ raft, agents, http string }

func newCluster(t *testing.T, dir string, servers ...string) *cluster {
	ca, err := authority.New("test", time.Hour)
	require.NoError(t, err)
	c := &cluster{t: t, dir: dir, ca: ca, ports: map[string]ports{}, processes: map[string]*exec.Cmd{}}
	c.write("ca.pem", pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: ca.Root.Certificate[0]}))

	var held []net.Listener
	free := func() string {
		listener, err := net.Listen("tcp", host+":0")
		require.NoError(t, err)
		held = append(held, listener)
		return listener.Addr().String()
	}
	for _, name := range servers {
		c.ports[name] = ports{free(), free(), free()}
	}
	for _, listener := range held {
		require.NoError(t, listener.Close())
	}
	t.Cleanup(c.close)
	return c
}

func (c *cluster) close() {
	for name := range c.processes {
		c.kill(name)
	}
	// Tasks outlive their workers. A runner that is told of no allocation ends them.
	left, _ := filepath.Glob(c.path("*-tasks"))
	for _, dir := range left {
		r, err := runner.Open(runner.Config{Dir: dir})
		require.NoError(c.t, err)
		require.NoError(c.t, r.Follow(context.Background(), nothingPlaced{c: c, dir: dir}, nil))
	}
	if logs, _ := filepath.Glob(c.path("*.log")); c.t.Failed() {
		for _, path := range logs {
			c.t.Logf("%s:\n%s", path, c.read(filepath.Base(path)))
		}
	}
}

// nothingPlaced is an agent with no allocations, for as long as a runner's directory has tasks.
type nothingPlaced struct {
	runner.Agent
	c   *cluster
	dir string
}

func (n nothingPlaced) Allocations(context.Context) iter.Seq[[]structs.Allocation] {
	return func(yield func([]structs.Allocation) bool) {
		yield(nil)
		n.c.eventually("the tasks have ended", func() bool {
			left, err := os.ReadDir(n.dir)
			return err == nil && len(left) == 0
		})
	}
}

func (c *cluster) path(name string) string { return filepath.Join(c.dir, name) }

func (c *cluster) read(name string) string {
	data, _ := os.ReadFile(c.path(name))
	return string(data)
}

// write replaces a file in one step.
func (c *cluster) write(name string, data []byte) {
	require.NoError(c.t, errors.Join(os.WriteFile(c.path("new"), data, 0o600), os.Rename(c.path("new"), c.path(name))))
}

// certify gives a server or a worker a new certificate.
func (c *cluster) certify(name string) {
	holder, hosts := role.Role{Kind: role.Node, Name: name}, []string(nil)
	if _, isServer := c.ports[name]; isServer {
		holder, hosts = role.Role{Kind: role.Server}, []string{host}
	}
	cert, err := c.ca.Issue(holder, time.Hour, hosts...)
	require.NoError(c.t, err)
	key, err := x509.MarshalPKCS8PrivateKey(cert.PrivateKey)
	require.NoError(c.t, err)
	c.write(name+".pem", append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert.Certificate[0]}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})...))
}

func (c *cluster) start(name string, args ...string) {
	program, err := os.Executable()
	require.NoError(c.t, err)
	output, err := os.OpenFile(c.path(name+".log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	require.NoError(c.t, err)
	c.certify(name)
	process := exec.Command(program, append(args, "-dir", c.path(name), "-cert", name+".pem")...) //nolint:noctx // The cleanup kills it.
	process.Dir, process.Stderr, process.Env = c.dir, output, append(os.Environ(), asProgram+"=1", "VOLCLAIM_TOKEN="+token)
	require.NoError(c.t, errors.Join(process.Start(), output.Close()))
	c.processes[name] = process
}

// startServer joins the servers that run, or founds the cluster.
func (c *cluster) startServer(name string) {
	var peers []string
	for _, other := range c.servers() {
		peers = append(peers, c.ports[other].raft)
	}
	p := c.ports[name]
	c.start(name, "-listen", p.raft, "-agents", p.agents, "-http", p.http, "-peers", strings.Join(peers, " "))
	c.eventually(name+" is a voter", func() bool { return c.member(name).Voter })
}

func (c *cluster) startWorker(name string) {
	var hubs []string
	for _, p := range c.ports {
		hubs = append(hubs, p.agents)
	}
	c.start(name, "-node", name, "-peers", strings.Join(hubs, " "), "-plugin-without-mounts", c.links)
}

func (c *cluster) kill(name string) {
	require.NoError(c.t, c.processes[name].Process.Kill())
	require.Error(c.t, c.processes[name].Wait())
	delete(c.processes, name)
}

// servers returns those that run.
func (c *cluster) servers() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(c.ports)), func(name string) bool { return c.processes[name] == nil })
}

func (c *cluster) eventually(what string, condition func() bool) {
	c.t.Helper()
	for deadline := time.Now().Add(2 * time.Minute); !condition(); time.Sleep(50 * time.Millisecond) {
		require.True(c.t, time.Now().Before(deadline), "waiting until %s", what)
	}
}

// call makes an operator's request, and returns the body of the answer if it has succeeded.
func (c *cluster) call(method, path, body string) (answer []byte, ok bool) {
	request, err := http.NewRequestWithContext(c.t.Context(), method, "http://"+c.ports[c.servers()[0]].http+"/v1/"+path, strings.NewReader(body))
	require.NoError(c.t, err)
	request.Header.Set("Authorization", "Bearer "+token)
	request.Close = true
	response, err := new(http.Transport).RoundTrip(request)
	if err != nil {
		return nil, false
	}
	answer, err = io.ReadAll(response.Body)
	return answer, errors.Join(err, response.Body.Close()) == nil && response.StatusCode == http.StatusOK
}

func (c *cluster) post(path, body string) {
	c.t.Helper()
	c.eventually(path+" is accepted", func() bool {
		_, ok := c.call(http.MethodPost, path, body)
		return ok
	})
}

// list is empty while there is no leader.
func list[Item any](c *cluster, path string) []Item {
	var page api.List[Item]
	if answer, ok := c.call(http.MethodGet, path, ""); ok {
		require.NoError(c.t, json.Unmarshal(answer, &page))
	}
	return page.Items
}

func (c *cluster) member(name string) api.Member {
	for _, m := range list[api.Member](c, "members") {
		if m.Address == c.ports[name].raft {
			return m
		}
	}
	return api.Member{}
}
