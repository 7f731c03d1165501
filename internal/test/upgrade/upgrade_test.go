package upgrade

import (
	"flag"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/fsm"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

var release = flag.String("release", "", "the commit to upgrade from")

// releasedLevel is the newest format level that the release understands.
const releasedLevel = 2

func TestRollingUpgrade(t *testing.T) {
	if *release == "" {
		t.Skip(`it needs git history: run "make upgrade"`)
	}
	tree := checkOut(t, *release)
	old, today := build(t, tree, "./cmd/volclaim"), build(t, root, "./cmd/volclaim")
	plugin := build(t, tree, "./docs/examples/dirplugin")

	t.Log("Servers and agents of the release. One volume is written to throughout, and another moves from node to node.")
	c := newCluster(t, old, today)
	for _, id := range servers {
		c.startServer(id, old)
	}
	for _, id := range nodes {
		c.start(id+"-plugin", plugin, "-disks", "disks", "-machine", id, "-socket", id+"/plugins/dir.sock")
		c.startAgent(id, old)
	}
	require.NoError(t, c.do("plugin", "settle-time", "dir", "6s"))
	require.NoError(t, c.do("volume", "create", "steady", "--plugin", "dir"))
	require.NoError(t, c.do("volume", "create", "moving", "--plugin", "dir"))
	mount, err := c.place("writer", "n1", "steady")
	require.NoError(t, err)
	writer, mover := c.writeSteadily(mount), c.keepMoving("moving")
	c.requireWorking(mover, releasedLevel)

	restartServer := func(id, program string, level int) {
		c.stop(id)
		c.startServer(id, program)
		c.requireWorking(mover, level)
	}
	last := c.leader()
	followers := slices.DeleteFunc(slices.Clone(servers), func(id string) bool { return id == last })

	t.Log("A new follower of an old leader can go back, as the level has not risen.")
	restartServer(followers[0], today, releasedLevel)
	restartServer(followers[0], old, releasedLevel)

	t.Log("Two new servers, and an old one that comes to follow them.")
	restartServer(followers[0], today, releasedLevel)
	restartServer(followers[1], today, releasedLevel)
	c.stop(last)
	c.awaitMoves(mover)
	c.startServer(last, old)
	c.requireWorking(mover, releasedLevel)

	t.Log("With the last server, the level rises by itself. The agents are still the release's.")
	restartServer(last, today, structs.FormatLevel)
	restartServer(c.leader(), today, structs.FormatLevel)

	t.Log("The agents are upgraded, the first beneath the writer.")
	for _, id := range nodes {
		c.stop(id)
		c.startAgent(id, today)
		c.requireWorking(mover, structs.FormatLevel)
	}

	c.requireLines("moving", mover)
	c.requireLines("steady", writer)
	require.NoFileExists(t, c.path("writer.stopped"))
	t.Logf("At level %d after %d moves. The writer was never stopped, and has all its %d lines.",
		structs.FormatLevel, mover.steps.Load(), writer.steps.Load())

	t.Log("Today's agent releases what the release has mounted.")
	require.NoError(t, c.do("allocation", "end", "writer", "--yes", "--why", "the test is over"))
	_, err = c.place("successor", "n2", "steady")
	require.NoError(t, err)
	require.False(t, exists(mount))
}

// awaitMoves waits until a whole move has begun and ended on each node.
func (c *cluster) awaitMoves(mover *repeater) {
	c.t.Helper()
	goal := mover.steps.Load() + int64(len(nodes)) + 1
	c.await("the volume has moved", func() bool { return mover.steps.Load() >= goal })
}

// requireWorking wants volumes to move, and all servers to come to the same state, at a format level.
func (c *cluster) requireWorking(mover *repeater, level int) {
	c.t.Helper()
	c.await("the level is reached", func() bool { return c.stateOf(servers[0]).FormatLevel() >= level })
	c.awaitMoves(mover)
	mover.paused.Lock()
	defer mover.paused.Unlock()
	for i := 1; i < len(servers); {
		first, other := c.stateOf(servers[0]), c.stateOf(servers[i])
		if first.Index() != other.Index() {
			continue // The last move's teardown goes on.
		}
		require.Equal(c.t, fsm.Digest(first), fsm.Digest(other), servers[i])
		require.Equal(c.t, level, other.FormatLevel())
		require.NoError(c.t, other.Verify())
		i++
	}
}

// stateOf returns what a server's own state machine has made of the log.
func (c *cluster) stateOf(server string) *state.Snapshot {
	path := filepath.Join(c.t.TempDir(), "backup")
	require.NoError(c.t, c.onAnyServer(func(string) error {
		_, err := c.askWith(c.today, server, "backup", path)
		return err
	}))
	backup, err := os.Open(path)
	require.NoError(c.t, err)
	defer func() { require.NoError(c.t, backup.Close()) }()
	snap, err := fsm.ReadSnapshot(backup)
	require.NoError(c.t, err)
	return snap
}
