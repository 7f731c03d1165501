package upgrade

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/internal/admin/api"
)

const (
	root     = "../../.."
	patience = 2 * time.Minute

	// host is not where outgoing connections get their ports, so none takes that of a stopped server.
	host = "127.0.0.2"
)

var (
	servers = []string{"s1", "s2", "s3"}
	nodes   = []string{"n1", "n2"}
)

func run(t *testing.T, dir, program string, args ...string) {
	t.Helper()
	command := exec.CommandContext(t.Context(), program, args...)
	command.Dir = dir
	output, err := command.CombinedOutput()
	require.NoError(t, err, "%s", output)
}

// checkOut returns the source tree of a commit.
func checkOut(t *testing.T, commit string) string {
	tree := t.TempDir()
	run(t, root, "git", "archive", "-o", filepath.Join(tree, "source.tar"), commit)
	run(t, tree, "tar", "-xf", "source.tar")
	return tree
}

// build returns the path of a program, as built in a source tree.
func build(t *testing.T, tree, pkg string) string {
	program := filepath.Join(t.TempDir(), filepath.Base(pkg))
	run(t, tree, "go", "build", "-trimpath", "-o", program, pkg)
	return program
}

// cluster is servers, agents and plugins, each a process with a name.
type cluster struct {
	t   *testing.T
	dir string

	// operator is the release's command, since operators' scripts are upgraded last.
	// A backup takes today's, as the command verifies what it saves.
	operator, today string

	ports   map[string]serverPorts
	running map[string]*exec.Cmd
}

type serverPorts struct{ raft, agents, http string }

func newCluster(t *testing.T, operator, today string) *cluster {
	c := &cluster{t: t, dir: t.TempDir(), operator: operator, today: today, ports: map[string]serverPorts{}, running: map[string]*exec.Cmd{}}
	run(t, c.dir, operator, "cert", "server", host)
	for _, id := range nodes {
		run(t, c.dir, operator, "cert", "node", id)
	}
	free := freeAddresses(t, 3*len(servers))
	for i, id := range servers {
		c.ports[id] = serverPorts{free[3*i], free[3*i+1], free[3*i+2]}
	}
	// It stops nothing, and only tells the test that it was asked to.
	require.NoError(t, os.WriteFile(c.path("stop"), []byte("#!/bin/sh\ntouch \"$1.stopped\"\n"), 0o700))

	t.Cleanup(func() {
		for _, process := range c.running {
			_ = process.Wait() // The test's context has ended, which kills it.
		}
		if t.Failed() {
			for _, name := range slices.Concat(servers, nodes) {
				log, _ := os.ReadFile(c.path(name + ".log"))
				t.Logf("%s:\n%s", name, log)
			}
		}
	})
	return c
}

func freeAddresses(t *testing.T, n int) (addresses []string) {
	for range n {
		listener, err := net.Listen("tcp", host+":0")
		require.NoError(t, err)
		defer func() { require.NoError(t, listener.Close()) }()
		addresses = append(addresses, listener.Addr().String())
	}
	return addresses
}

func (c *cluster) path(parts ...string) string { return filepath.Join(c.dir, filepath.Join(parts...)) }

func (c *cluster) start(name, program string, args ...string) {
	log, err := os.OpenFile(c.path(name+".log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	require.NoError(c.t, err)
	process := exec.CommandContext(c.t.Context(), program, args...)
	process.Dir, process.Stdout, process.Stderr = c.dir, log, log
	require.NoError(c.t, process.Start())
	require.NoError(c.t, log.Close())
	c.running[name] = process
}

// stop lets a process finish its calls and close. It must not have failed.
func (c *cluster) stop(name string) {
	process := c.running[name]
	delete(c.running, name)
	require.NoError(c.t, process.Process.Signal(syscall.SIGTERM), name)
	require.NoError(c.t, process.Wait(), name)
}

// startServer returns once the server has caught up, and votes.
func (c *cluster) startServer(id, program string) {
	ports, first := c.ports[id], servers[0]
	membership := "--join=" + c.ports[first].raft
	if id == first {
		membership = "--bootstrap"
	}
	c.start(id, program, "server", "--id", id, "--dir", id, membership,
		"--listen", ports.raft, "--agents", ports.agents, "--http", ports.http,
		"--tls-ca", "certs/ca.pem", "--tls-cert", "certs/server-"+host+".pem")
	c.await(id+" votes", func() bool {
		var members api.List[api.Member]
		return c.read(id, &members, "cluster", "members") == nil &&
			slices.ContainsFunc(members.Items, func(m api.Member) bool { return m.ID == id && m.Live && m.Voter })
	})
}

func (c *cluster) startAgent(id, program string) {
	var hubs []string
	for _, server := range servers {
		hubs = append(hubs, c.ports[server].agents)
	}
	c.start(id, program, "agent", "--dir", id, "--server", strings.Join(hubs, ","),
		"--plugin-without-mounts", "dir", "--stop-program", c.path("stop"),
		"--tls-ca", "certs/ca.pem", "--tls-cert", "certs/node-"+id+".pem")
}

func (c *cluster) await(what string, done func() bool) {
	c.t.Helper()
	require.Eventually(c.t, func() bool { return c.t.Failed() || done() }, patience, 100*time.Millisecond, "waited until %s", what)
	require.False(c.t, c.t.Failed())
}

// ask runs an operator's command against one server.
func (c *cluster) ask(server string, args ...string) ([]byte, error) {
	return c.askWith(c.operator, server, args...)
}

func (c *cluster) askWith(program, server string, args ...string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(c.t.Context(), patience)
	defer cancel()
	command := exec.CommandContext(ctx, program, args...)
	command.Env = []string{"VOLCLAIM_OPERATOR=tester", "VOLCLAIM_ADDR=http://" + c.ports[server].http}
	if token := c.path(server, "operator.token"); exists(token) {
		command.Env = append(command.Env, "VOLCLAIM_TOKEN_FILE="+token)
	}
	var complaint strings.Builder
	command.Stderr = &complaint
	output, err := command.Output()
	if err != nil {
		return nil, fmt.Errorf("%v on %s: %w: %s%s", args, server, err, output, &complaint)
	}
	return output, nil
}

// read decodes what a command prints as JSON.
func (c *cluster) read(server string, answer any, args ...string) error {
	output, err := c.ask(server, append(args, "--json")...)
	if err != nil {
		return err
	}
	return json.Unmarshal(output, answer)
}

func (c *cluster) leader() (id string) {
	var members api.List[api.Member]
	require.NoError(c.t, c.read(servers[0], &members, "cluster", "members"))
	i := slices.IndexFunc(members.Items, func(m api.Member) bool { return m.Leader })
	require.NotEqual(c.t, -1, i)
	return members.Items[i].ID
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
