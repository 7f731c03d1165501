//go:build linux

package main

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/internal/test/csitest"
	"github.com/volclaim/volclaim/structs"
)

var hostpath = flag.String("hostpath", "", "the program of the reference CSI driver, to run PostgreSQL on it; this needs root, in a mount namespace of its own")

const replicas = 2

// counter numbers its writes, and goes on from the last that its volume has. It acknowledges
// each in the ledger, with its volume's name and its version. $1 is the ledger, and $2 the version.
const counter = `
[ -s name ] || echo $$ >name
read -r name <name
n=$(tail -n 1 writes 2>/dev/null)
while n=$((n + 1)) && echo $n >>writes; do echo "$name $2 $n" >>"$1"; sleep 0.1; done`

// database is a counter whose writes are rows.
const database = `
set -e
PATH=$(pg_config --bindir):$PATH
[ -s name ] || { rm -rf db; initdb -N -D db >/dev/null; echo $$ >name; }
read -r name <name
export PGHOST=@orchestrator-$$
postgres -D db -h '' -k $PGHOST &
trap wait TERM
until psql -qc 'create table if not exists writes (n int primary key)' postgres 2>/dev/null; do sleep 0.1; done
while n=$(psql -qAtc 'insert into writes select count(*) + 1 from writes returning n' postgres); do echo "$name $2 $n" >>"$1"; sleep 0.1; done`

var workers = []string{"n1", "n2"}

func TestWithTheTestPlugin(t *testing.T) {
	storage, err := csitest.New(csitest.Everything())
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, storage.Close(), "the plugin was misused") })
	for _, name := range workers {
		plugins := filepath.Join(storage.Dir(), name, "plugins")
		require.NoError(t, os.MkdirAll(plugins, 0o700))
		_, err := storage.Serve(csitest.Role{Machine: "m-" + name, Controller: true, Socket: filepath.Join(plugins, "csi.sock")})
		require.NoError(t, err)
	}
	c := newCluster(t, storage.Dir(), "s1", "s2", "s3", "s4")
	c.links = csitest.Name
	c.liveThroughTrouble(job{Plugin: csitest.Name}, counter)
}

func TestPostgreSQLOnTheReferenceDriver(t *testing.T) {
	newCluster(t, startReferenceDriver(t), "s1", "s2", "s3", "s4").liveThroughTrouble(onReferenceDriver, database)
}

// onReferenceDriver runs as the user nobody.
var onReferenceDriver = job{Plugin: "hostpath.csi.k8s.io", Owner: &structs.Owner{UID: 65534, GID: 65534}}

// startReferenceDriver returns a directory for a cluster. The driver keeps its books in one process, so both workers use the same one.
func startReferenceDriver(t *testing.T) string {
	if *hostpath == "" {
		t.Skip("give -hostpath")
	}
	own, ownErr := os.Readlink("/proc/self/ns/mnt")
	parents, parentsErr := os.Readlink(fmt.Sprintf("/proc/%d/ns/mnt", os.Getppid()))
	require.NoError(t, errors.Join(ownErr, parentsErr))
	require.NotEqual(t, parents, own, "give go test the flag -exec 'unshare --mount'")

	dir, plugins := t.TempDir(), t.TempDir()
	require.NoError(t, errors.Join(os.Chmod(filepath.Dir(dir), 0o711), syscall.Mount("none", dir, "tmpfs", 0, "mode=711")))
	t.Cleanup(func() { assert.NoError(t, syscall.Unmount(dir, syscall.MNT_DETACH)) })
	driver := exec.CommandContext(t.Context(), *hostpath, "--endpoint", "unix://"+filepath.Join(plugins, "csi.sock"),
		"--statedir", filepath.Join(dir, "disks"), "--nodeid", "m1", "--enable-attach", "--check-volume-lifecycle")
	require.NoError(t, driver.Start())
	t.Cleanup(func() { _ = driver.Wait() })
	for _, name := range workers {
		require.NoError(t, errors.Join(os.Mkdir(filepath.Join(dir, name), 0o711), os.Symlink(plugins, filepath.Join(dir, name, "plugins"))))
	}
	return dir
}

func (c *cluster) liveThroughTrouble(j job, program string) {
	c.write("ledger", nil)
	require.NoError(c.t, os.Chmod(c.path("ledger"), 0o666))
	roll := func(version string) []structs.AllocationView {
		args, err := json.Marshal([]string{"sh", "-c", program, "app", c.path("ledger"), version})
		require.NoError(c.t, err)
		j.Replicas, j.Args = replicas, args
		text, err := json.Marshal(j)
		require.NoError(c.t, err)
		c.write("job.json", text)
		return c.awaitWriters(version, "")
	}

	for _, name := range []string{"s1", "s2", "s3"} {
		c.startServer(name)
	}
	for _, name := range workers {
		c.startWorker(name)
	}
	roll("v1")
	drained := roll("v2")[0].Node

	c.post("commands", fmt.Sprintf(`{"commands": [{"type": "DrainNode", "command": {"id": %q, "draining": true}}]}`, drained))
	before := c.awaitWriters("v2", drained)

	c.kill(before[0].Node)
	c.awaitWriters("v2", drained)
	connections := func() int { return strings.Count(c.read(before[0].Node+".log"), "connected to the leader") }
	earlier := connections()
	c.startWorker(before[0].Node)
	c.eventually("the worker is back", func() bool { return connections() > earlier })

	// The election makes every process connect anew, and so show its new certificate.
	for name := range c.processes {
		c.certify(name)
	}
	i := slices.IndexFunc(c.servers(), func(name string) bool { return c.member(name).Leader })
	require.NotEqual(c.t, -1, i)
	leader := c.servers()[i]
	id := c.member(leader).ID
	c.kill(leader)
	for name := range c.processes {
		c.eventually(name+" has its new certificate", func() bool { return strings.Contains(c.read(name+".log"), "renewed certificate") })
	}
	c.post("members/remove?why=dead&id="+id, "")
	c.startServer("s4")
	require.Equal(c.t, before, c.awaitWriters("v2", drained), "no replica was disturbed")

	roll("v3") // The restarted worker stops the tasks of the one before it.
	c.acknowledged("")
}

// awaitWriters returns the replicas once all run, none on a certain node, and each has written anew in a version.
func (c *cluster) awaitWriters(version, notOn string) (running []structs.AllocationView) {
	c.t.Helper()
	var before map[string]int
	c.eventually("all replicas write in "+version, func() bool {
		running = list[structs.AllocationView](c, "allocations")
		if len(running) != replicas || slices.ContainsFunc(running, func(a structs.AllocationView) bool {
			return a.Stop || a.Status != structs.AllocationRunning || a.Node == notOn
		}) {
			before = nil
			return false
		}
		// Only writes after the records were seen to be settled count, and the records are then read once more.
		now := c.acknowledged(version)
		if len(before) < replicas {
			before = now
			return false
		}
		for volume, last := range before {
			if now[volume] <= last {
				return false
			}
		}
		return true
	})
	return running
}

// acknowledged returns the last write of a version to each volume. It fails the test if a number was
// acknowledged twice, as it would be after a lost write or with two writers, or if a replica got a new volume.
func (c *cluster) acknowledged(version string) map[string]int {
	last, ofVersion := map[string]int{}, map[string]int{}
	for line := range strings.Lines(c.read("ledger")) {
		var volume, by string
		var n int
		if _, err := fmt.Sscanln(line, &volume, &by, &n); err != nil || !strings.HasSuffix(line, "\n") {
			continue // It is being written.
		}
		require.Greater(c.t, n, last[volume], "a write to volume %s was lost", volume)
		if last[volume] = n; by == version {
			ofVersion[volume] = n
		}
	}
	require.LessOrEqual(c.t, len(last), replicas)
	return ofVersion
}

func TestItFitsOnAPage(t *testing.T) {
	source, err := os.ReadFile("main.go")
	require.NoError(t, err)
	assert.LessOrEqual(t, strings.Count(string(source), "\n"), 150)
}
