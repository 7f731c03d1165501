package upgrade

import (
	"flag"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim"
	"github.com/volclaim/volclaim/structs"
)

var release = flag.String("release", "", "the commit, of format level 1, to upgrade from")

func TestRollingUpgrade(t *testing.T) {
	if *release == "" {
		t.Skip(`it needs git history: run "make upgrade"`)
	}
	old, today := build(t, checkOut(t, *release)), build(t, root)
	raise := Write{Raises: []structs.RaiseFormat{{Level: structs.FormatLevel}}}

	t.Log("Three servers of the release, under load, and a volume that stays mounted throughout.")
	c := newCluster(t)
	for _, id := range servers {
		c.call("s1", "Join", c.start(id, old), nil)
	}
	c.call("s1", "Apply", fleet(), nil)
	c.storage.StartAllocation("steady", "n1")
	c.call("s1", "Apply", Write{Plans: place("steady", "n1", "steady")}, nil)
	var before, after []structs.Mount
	c.call("s1", "WaitMounted", "steady", &before)
	l := c.startLoad()
	l.requireAgreement(1)

	// restart keeps a server away for so long that it needs a snapshot from the leader.
	restart := func(id, program string) {
		c.stop(id)
		l.awaitWrites(3 * SnapshotEntries)
		c.start(id, program)
	}
	// restore puts back a backup of the present state, which loses nothing.
	restore := func(from, leader string) {
		l.whilePaused(func() {
			var backup []byte
			c.call(from, "Backup", None{}, &backup)
			c.call(leader, "Transfer", leader, nil)
			c.call(leader, "Restore", backup, nil)
		})
	}

	t.Log("A new follower of an old leader.")
	c.call("s1", "Transfer", "s1", nil)
	restart("s3", today)
	l.requireAgreement(1)
	requireLevels(c, "s3", 1, 1, structs.FormatLevel)
	requireRefusal(t, c.try("s3", "Apply", raise, nil), `"s1" understands level 1`, `"s2" understands level 1`)
	restore("s3", "s1")
	l.requireAgreement(1)

	t.Log("Old followers of a new leader.")
	c.call("s2", "Transfer", "s3", nil)
	restart("s2", old)
	l.requireAgreement(1)
	requireRefusal(t, c.try("s3", "Apply", raise, nil), `"s1" understands level 1`, `"s2" understands level 1`)
	restore("s1", "s3")
	l.requireAgreement(1)
	c.call("s1", "Join", c.start("spare", old), nil)
	c.call("s2", "Remove", "spare", nil)
	c.stop("spare")

	t.Log("A server can go back while the level has not risen.")
	c.call("s3", "Transfer", "s1", nil)
	restart("s3", old)
	l.requireAgreement(1)

	t.Log("All are upgraded, the leader last. The level does not rise by itself.")
	restart("s3", today)
	l.requireAgreement(1)
	restart("s2", today)
	l.requireAgreement(1)
	c.call("s1", "Transfer", "s2", nil)
	c.stop("s1")
	requireRefusal(t, c.try("s3", "Apply", raise, nil), `"s1" does not answer`)
	c.start("s1", today)
	l.requireAgreement(1)
	requireLevels(c, "s1", structs.FormatLevel, structs.FormatLevel, structs.FormatLevel)

	t.Log("The level is raised under load, and keeps old servers out.")
	c.call("s3", "Apply", raise, nil)
	l.requireAgreement(structs.FormatLevel)
	requireRefusal(t, c.try("s1", "Join", c.start("late", old), nil), "upgrade it first")
	c.stop("late")
	restart("s2", today)
	l.requireAgreement(structs.FormatLevel)

	l.finish()
	c.call("s2", "WaitMounted", "steady", &after)
	require.Equal(t, before, after)
	require.NoError(t, c.storage.Err())
	for _, id := range servers {
		c.stop(id)
	}
	t.Logf("All %d acknowledged writes are on every server.", len(l.acknowledged()))
}

func requireRefusal(t *testing.T, err error, words ...string) {
	t.Helper()
	for _, want := range words {
		require.ErrorContains(t, err, want)
	}
}

func requireLevels(c *cluster, id string, want ...int) {
	c.t.Helper()
	var members []volclaim.Member
	c.call(id, "Members", None{}, &members)
	var levels []int
	for _, m := range members {
		levels = append(levels, m.FormatLevel)
	}
	require.Equal(c.t, want, levels)
}
