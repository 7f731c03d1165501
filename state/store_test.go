package state_test

import (
	"context"
	"errors"
	"fmt"
	"path"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/fsm"
	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
	"github.com/volclaim/volclaim/volclaimtest"
)

var db = structs.VolumeKey{Namespace: "default", ID: "db"}

// mounted returns a cluster where allocation a1 has db mounted on n1.
func mounted(t *testing.T, more string) *volclaimtest.Cluster {
	c := volclaimtest.New(t, volclaimtest.Config{})
	c.Play("plugin ebs\nnode n1\nnode n2\nvolume db\nplace a1 node=n1 volumes=db job=pg\nrun\n" + more)
	return c
}

func apply(t *testing.T, c *volclaimtest.Cluster, commands ...structs.Command) structs.Result {
	t.Helper()
	result, err := c.Apply(commands...)
	require.NoError(t, err)
	return result
}

func onN2(allocation string, volumes ...string) structs.Plan {
	return structs.Plan{Place: []structs.Placement{volclaimtest.Placement(allocation, "n2", volumes...)}}
}

// writable returns a store that holds the cluster's state, and a way to write to it.
func writable(c *volclaimtest.Cluster) (*state.Store, *state.Writer, func(...structs.Command)) {
	store, writer := state.NewStore()
	writer.Install(c.Snapshot())
	index := c.Snapshot().Index()
	return store, writer, func(commands ...structs.Command) {
		index++
		writer.Apply(state.Batch{Index: index, At: c.Now(), Commands: commands})
	}
}

func fired(ch <-chan struct{}) bool {
	select {
	case <-ch:
		return true
	default:
		return false
	}
}

func TestARefusedBatchChangesNothing(t *testing.T) {
	c := mounted(t, "volume free")
	before := fsm.Digest(c.Snapshot())
	stopAndPlace := onN2("a2", "db", "free")
	stopAndPlace.Stop = []string{"a1"}
	_, err := c.Apply(stopAndPlace, structs.FenceNode{ID: "n1"}, structs.DeleteNode{ID: "n1"}, onN2("a3", "free"))
	require.ErrorIs(t, err, structs.ReasonInUse)
	assert.Equal(t, before, fsm.Digest(c.Snapshot()))
}

func TestReadsDenormalizeWhateverIsStored(t *testing.T) {
	tx := tables.Of(mounted(t, "").Snapshot()).Begin()
	tx.PutAllocation(tx.Allocation("a1"), nil) // behind the back of the rules
	snap := tables.Bind(new(state.Snapshot), tx.Commit())

	view, _ := snap.Volume(db)
	assert.Empty(t, view.WriteClaims)
	require.Len(t, view.PastClaims, 1)
	assert.Equal(t, "pg", view.PastClaims[0].Job)
	assert.Equal(t, "its allocation was deleted", view.PastClaims[0].Cause)
	assert.ErrorContains(t, snap.Verify(), "was not denormalized")
}

func TestNeitherInputNorViewsShareMemoryWithTheStore(t *testing.T) {
	c := mounted(t, "node n1 topology=zone:a")
	spec := structs.Register{
		ID: "v", Plugin: "ebs", ExternalID: "x", Context: map[string]string{"k": "v"}, MountFlags: structs.MountFlags{"ro"},
		Topologies: []structs.Topology{{"zone": "a"}}, Capabilities: []structs.Capability{{Mode: structs.SingleNodeWriter}},
	}
	snap, err := c.Snapshot().Try(spec)
	require.NoError(t, err)
	before := fsm.Digest(snap)

	view, _ := snap.Volume(structs.VolumeKey{ID: "v"})
	for _, v := range []structs.Volume{structs.Volume(spec), view.Volume} {
		v.Context["k"], v.MountFlags[0], v.Topologies[0]["zone"], v.Capabilities[0].Block = "", "", "", true
	}
	node, _ := snap.Node("n1")
	node.Plugins[0].Topology["zone"] = ""
	plugin, _ := snap.Plugin("ebs")
	plugin.Controllers[0].Healthy = false
	assert.Equal(t, before, fsm.Digest(snap))
}

func TestPathsStayUnderTheRootAndApart(t *testing.T) {
	c := mounted(t, "")
	seen := map[string]bool{}
	for i, key := range []structs.VolumeKey{
		{ID: "../../etc"}, {ID: "/"}, {ID: ".."}, {ID: "."}, {Namespace: "..", ID: "a/b"}, {Namespace: ".", ID: "./a/b"},
		{ID: strings.Repeat("é", 500)}, {ID: strings.Repeat("é", 499)}, {ID: "a\nb"},
	} {
		id := fmt.Sprint("x", i)
		p := volclaimtest.Placement(id, "n1")
		p.Volumes = []structs.VolumeRequest{{Namespace: key.Namespace, ID: key.ID}}
		apply(t, c, structs.Register{Namespace: key.Namespace, ID: key.ID, Plugin: "ebs", ExternalID: id}, structs.Plan{Place: []structs.Placement{p}})
		c.Run()
		mounts, err := c.Snapshot().Mounts(id)
		require.NoError(t, err)
		target := mounts[0].Path
		assert.Equal(t, structs.DefaultMountRoot+"/mount", path.Dir(target))
		assert.Regexp(t, `^[\w-]+$`, path.Base(target))
		assert.LessOrEqual(t, len(target), len(structs.DefaultMountRoot)+64)
		assert.False(t, seen[target])
		seen[target] = true
	}
}

func TestMountsNeverPassesOverALostVolume(t *testing.T) {
	c := mounted(t, "volume log\nplace a2 node=n2 volumes=db,log replaces=a1\nrun")
	notMounted := func(id string) *structs.NotMountedError {
		_, err := c.Snapshot().Mounts(id)
		failure, ok := errors.AsType[*structs.NotMountedError](err)
		require.True(t, ok, "%v", err)
		return failure
	}
	assert.Equal(t, structs.ObstacleClaim, notMounted("a2").Claim.Blocker.Obstacle)

	c.Play("node-down n2\nforce-release db node=n2\nnode-up n2\nexit a1\nrun\nexpect claim a2 db gone")
	assert.Contains(t, notMounted("a2").Cause, `lost volume "default/db"`)
	assert.Contains(t, notMounted("a1").Cause, "ended")
	assert.Contains(t, notMounted("a9").Cause, "unknown")

	apply(t, c, structs.Claim{Allocation: "a2", Volume: structs.VolumeRequest{ID: "db"}})
	c.Run()
	mounts, err := c.Snapshot().Mounts("a2")
	require.NoError(t, err)
	assert.Len(t, mounts, 2)
}

func TestUnpublishHitsOneGeneration(t *testing.T) {
	c := mounted(t, "")
	first, err := c.Snapshot().Mounts("a1")
	require.NoError(t, err)
	giveUp := structs.Unpublish{Claim: first[0].Claim}
	apply(t, c, giveUp, structs.Claim{Allocation: "a1", Volume: structs.VolumeRequest{ID: "db"}})
	c.Run()
	apply(t, c, giveUp)
	second, err := c.Snapshot().Mounts("a1")
	require.NoError(t, err)
	assert.NotEqual(t, first[0].Path, second[0].Path)
}

func TestDecisionsAreRefusedOnceOvertaken(t *testing.T) {
	c := mounted(t, "node-down n1")
	old := structs.Decision{AsOf: c.Snapshot().Index()}
	c.Play("node-up n1\nnode-down n1")
	for _, command := range []structs.Command{
		structs.FenceNode{ID: "n1", Decision: old}, structs.ForceRelease{Volume: db, Decision: old}, structs.Deregister{Volume: db, Force: &old},
	} {
		_, err := c.Apply(command)
		assert.ErrorIs(t, err, structs.ReasonStale, command.String())
	}
}

func TestSlipsOfAnOperatorAreRefused(t *testing.T) {
	c := mounted(t, "node-down n1")
	future := structs.Decision{AsOf: 1 << 40}
	for _, command := range []structs.Command{structs.FenceNode{ID: "n1", Decision: future}, structs.Deregister{Volume: db, Force: &future}} {
		_, err := c.Apply(command)
		assert.ErrorIs(t, err, structs.ReasonInvalid, command.String())
	}
	c.Play("force-release db node=n11 => node-unavailable")
	assert.Empty(t, c.Snapshot().ForcedActions())
}

func TestTryAndCheckRefuseWhatIsNoCommand(t *testing.T) {
	snap := mounted(t, "").Snapshot()
	for _, command := range []structs.Command{nil, (*structs.Plan)(nil), structs.UpsertNode{}} {
		_, err := snap.Try(command)
		assert.ErrorIs(t, err, structs.ReasonInvalid)
		_, err = snap.Check(command)
		assert.ErrorIs(t, err, structs.ReasonInvalid)
	}
}

func TestForcedActionsAreRecordedAndBounded(t *testing.T) {
	c := mounted(t, "")
	for i := range 300 {
		c.Play("node-up n2")
		apply(t, c, structs.FenceNode{ID: "n2", Decision: structs.Decision{By: "ops", Why: fmt.Sprint("ticket ", i)}})
	}
	actions := c.Snapshot().ForcedActions()
	require.Len(t, actions, 256)
	assert.Equal(t, structs.ForcedAction{
		Index: c.Snapshot().Index(), At: c.Now(), Action: "fence", Node: "n2", By: "ops", Why: "ticket 299",
	}, actions[255])
}

func TestADeletedNodeCanStillBeDeclaredTerminated(t *testing.T) {
	c := mounted(t, "node-fence n1\nnode-gc n1 unconfirmed\nrun\nderegister db\nnode n1 external-id=another")
	left, err := c.Snapshot().Leftovers(state.Paging{})
	require.NoError(t, err)
	require.Len(t, left.Items, 1)
	assert.Len(t, left.Items[0].Paths, 2)

	apply(t, c, structs.DeleteNode{ID: "n1", Terminated: true, Incarnation: left.Items[0].Incarnation})
	c.Run()
	left, err = c.Snapshot().Leftovers(state.Paging{})
	require.NoError(t, err)
	assert.Empty(t, left.Items)
	_, ok := c.Snapshot().Node("n1")
	assert.True(t, ok, "the new record of that ID stays")
}

func TestChanged(t *testing.T) {
	store, writer, write := writable(mounted(t, "volume other"))
	snap, err := store.Snapshot()
	require.NoError(t, err)
	ended, cancel := context.WithCancel(t.Context())
	defer cancel()
	anything, ofDB, missing := snap.Changed(ended), snap.Changed(ended, db), snap.Changed(ended, structs.VolumeKey{ID: "new"})

	write(structs.Pause{ID: "other"})
	assert.Equal(t, []bool{true, false, false}, []bool{fired(anything), fired(ofDB), fired(missing)})
	write(structs.DeleteAllocation{ID: "a1"})
	assert.Equal(t, []bool{true, false}, []bool{fired(ofDB), fired(missing)})
	assert.True(t, fired(snap.Changed(ended, db)), "a change before the watch began is not missed")
	writer.Install(snap)
	assert.True(t, fired(missing), "a restore wakes everyone")
}

func TestEvents(t *testing.T) {
	c := mounted(t, "")
	store, _, write := writable(c)
	start := c.Snapshot().Index()
	replace := onN2("a2", "db")
	replace.Stop = []string{"a1"}
	write(replace)
	write(structs.DeleteAllocation{ID: "a2"})

	events, err := heldEvents(t, store).After(start, 0)
	require.NoError(t, err)
	var got []string
	for _, e := range events {
		got = append(got, fmt.Sprintln(e.Index-start, e.Claim.Claim.Allocation, e.Claim.State, e.Claim.Leaving))
	}
	assert.Equal(t, []string{"1 a1 mounted true\n", "1 a2 waiting false\n", "2 a2 gone false\n"}, got)
	_, err = heldEvents(t, store).After(start-1, 0)
	require.ErrorIs(t, err, state.ErrGap, "there are none from before a restore")

	for range 17_000 {
		write(onN2("a2", "db"), structs.DeleteAllocation{ID: "a2"})
	}
	_, err = heldEvents(t, store).After(start, 0)
	require.ErrorIs(t, err, state.ErrGap)
	events, err = heldEvents(t, store).After(start+2+9_000, 0)
	require.NoError(t, err)
	assert.Len(t, events, 16_000)
}

func TestExplanationNamesTheThingTheCauseAndTheWayOut(t *testing.T) {
	c := mounted(t, "node-down n1\ngc a1\nplace a2 node=n2 volumes=db")
	c.Wait(4*time.Minute + 12*time.Second)
	view, _ := c.Snapshot().Volume(db)
	blocker := view.WriteClaims[0].Blocker
	assert.Equal(t, view.PastClaims[0].ClaimKey, blocker.Claim)
	assert.Equal(t, view.PastClaims[0].Blocker, blocker.Behind)
	assert.Equal(t, structs.ObstacleNodeDown, blocker.Behind.Obstacle)
	assert.Equal(t, c.Now().Add(-4*time.Minute-12*time.Second), blocker.Behind.Since)
	assert.Equal(t, []structs.Remedy{
		{Action: structs.ActionFence, Node: "n1"}, {Action: structs.ActionForceRelease, Volume: db, Node: "n1"},
	}, blocker.Behind.Remedies)
	for _, part := range []string{`"default/db"`, `"pg"`, `"n1"`, "4m12s", blocker.Message, blocker.Behind.Message, blocker.Behind.Remedy} {
		assert.Contains(t, view.String(), part)
	}

	c.Play("fail detach how=denied\nnode-fence n1\nwait 5s")
	view, _ = c.Snapshot().Volume(db)
	root := view.WriteClaims[0].Blocker.Root()
	assert.Equal(t, structs.ObstacleCallFailing, root.Obstacle)
	assert.Equal(t, 3, root.Attempts)
	assert.Contains(t, root.LastError, "permission denied")
	assert.True(t, root.NextTry.After(c.Now()))
}
