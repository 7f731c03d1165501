package state_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/structs"
	"github.com/volclaim/volclaim/volclaimtest"
)

func lookedAt(c *volclaimtest.Cluster) structs.Decision {
	return structs.Decision{By: "ana", Why: "she looked", AsOf: c.Snapshot().Index()}
}

func lastAction(c *volclaimtest.Cluster) (last structs.ForcedAction) {
	for _, action := range c.Snapshot().ForcedActions() {
		last = action
	}
	return last
}

func TestADecisionIsAboutWhatWasLookedAt(t *testing.T) {
	const (
		idle     = "exit a1\nrun"
		stuck    = "node-down n1\nlose a1\nrun"
		used     = "place a2 node=n1 volumes=db\nrun\nexit a2\nrun"
		reused   = "deregister db\nvolume db external-id=other"
		returned = "node-up n1\nnode-down n1"
	)
	type decide func(structs.Decision) structs.Command
	var (
		remove decide = func(d structs.Decision) structs.Command {
			return structs.DeleteVolume{Volume: db, Registered: true, Decision: d}
		}
		deregister decide = func(d structs.Decision) structs.Command { return structs.Deregister{Volume: db, Decision: &d} }
		force      decide = func(d structs.Decision) structs.Command { return structs.Deregister{Volume: db, Force: &d} }
		release    decide = func(d structs.Decision) structs.Command {
			return structs.ForceRelease{Volume: db, Node: "n1", Decision: d}
		}
		releaseAll decide = func(d structs.Decision) structs.Command { return structs.ForceRelease{Volume: db, Decision: d} }
		detach     decide = func(d structs.Decision) structs.Command {
			return structs.DetachStray{Volume: db, ExternalNodeID: "n2", Decision: d}
		}
		terminate decide = func(d structs.Decision) structs.Command {
			return structs.DeleteNode{ID: "n1", Terminated: true, Decision: &d}
		}
		deleteNode decide = func(d structs.Decision) structs.Command { return structs.DeleteNode{ID: "n2", Decision: &d} }
	)
	for name, tc := range map[string]struct {
		seen, since string
		decide      decide
		action      structs.Action
	}{
		"a delete after a later use":                  {idle, used, remove, structs.ActionDeleteVolume},
		"a delete after a use that went on":           {"", idle, remove, structs.ActionDeleteVolume},
		"a deregistration after a later use":          {idle, used, deregister, structs.ActionDeregister},
		"a deregistration of a later volume":          {idle, reused, deregister, structs.ActionDeregister},
		"a forced deregistration of a later volume":   {idle, reused, force, structs.ActionForceDeregister},
		"a forced deregistration after a return":      {stuck, returned, force, structs.ActionForceDeregister},
		"a release from a node that came back":        {stuck, returned, release, structs.ActionForceRelease},
		"a release from all, of which one came back":  {stuck, returned, releaseAll, structs.ActionForceRelease},
		"a stray's detach after a later use":          {idle, used, detach, structs.ActionDetachStray},
		"a stray's detach from a node that came back": {idle + "\nnode-down n2", "node-up n2", detach, structs.ActionDetachStray},
		"a termination of a node that came back":      {stuck, returned, terminate, structs.ActionTerminateNode},
		"a termination of a node that mounted since":  {idle, "place a2 node=n1 volumes=db\nrun", terminate, structs.ActionTerminateNode},
		"a deletion of a later node":                  {"", "node-gc n2\nnode n2", deleteNode, structs.ActionDeleteNode},
	} {
		t.Run(name, func(t *testing.T) {
			c := mounted(t, tc.seen)
			earlier := lookedAt(c)
			c.Play(tc.since)
			_, err := c.Snapshot().Try(tc.decide(earlier))
			require.ErrorIs(t, err, structs.ReasonStale)

			after, err := c.Snapshot().Try(tc.decide(lookedAt(c)))
			require.NoError(t, err)
			actions := after.ForcedActions()
			require.Len(t, actions, len(c.Snapshot().ForcedActions())+1)
			assert.Equal(t, tc.action, actions[len(actions)-1].Action)
			assert.Equal(t, "ana", actions[len(actions)-1].By)
		})
	}
}

func TestWhatDoesNotMakeADecisionStale(t *testing.T) {
	t.Run("its own batch", func(t *testing.T) {
		c := mounted(t, "")
		apply(t, c, structs.DeleteAllocation{ID: "a1"}, structs.DeleteVolume{Volume: db, Registered: true, Decision: lookedAt(c)})
	})
	t.Run("a teardown", func(t *testing.T) {
		c := mounted(t, "exit a1")
		d := lookedAt(c)
		c.Run()
		apply(t, c, structs.DeleteVolume{Volume: db, Registered: true, Decision: d})
	})
	t.Run("another node's use of a volume that is forced", func(t *testing.T) {
		c := mounted(t, "volume logs modes=RWX\nplace b1 node=n1 volumes=logs\nrun\nnode-down n1")
		d := lookedAt(c)
		c.Play("place b2 node=n2 volumes=logs\nrun\nexit b2\nrun")
		apply(t, c, structs.ForceRelease{Volume: structs.VolumeKey{ID: "logs"}, Node: "n1", Decision: d})
	})
}

// The first copy ends a claim, which is a use. Its repeat must not tell the sender that the data was spared.
func TestTheRepeatOfADecisionThatIsUnderWayIsNotStale(t *testing.T) {
	for name, decide := range map[string]func(structs.Decision) structs.Command{
		"a delete": func(d structs.Decision) structs.Command {
			return structs.DeleteVolume{Volume: db, Registered: true, Decision: d}
		},
		"a deregistration": func(d structs.Decision) structs.Command { return structs.Deregister{Volume: db, Decision: &d} },
		"a rollback": func(d structs.Decision) structs.Command {
			return structs.RollBackVolume{Volume: db, Snapshot: structs.SnapshotKey{ID: "monday"}, Decision: d}
		},
	} {
		t.Run(name, func(t *testing.T) {
			c := mounted(t, "snapshot monday volume=db\nrun")
			d := lookedAt(c)
			apply(t, c, structs.DeleteAllocation{ID: "a1"}, decide(d))
			apply(t, c, structs.DeleteAllocation{ID: "a1"}, decide(d))
			assert.Len(t, c.Snapshot().ForcedActions(), 1)

			_, err := c.Apply(structs.DeleteVolume{Volume: db, Registered: true, Gone: true, Decision: d})
			assert.ErrorIs(t, err, structs.ReasonStale, "a decision that goes further is no repeat")
		})
	}
}

func TestADecisionThatChangesNothingSaysSo(t *testing.T) {
	c := mounted(t, "node-fence n2\nvolume logs\nplace b1 node=n1 volumes=logs\nrun\nexit b1\nderegister logs")
	d, before := lookedAt(c), c.Snapshot().ForcedActions()
	for _, command := range []structs.Command{
		structs.ForceRelease{Volume: db, Node: "n2", Decision: d},
		structs.FenceNode{ID: "n2", Decision: d},
		structs.DeleteNode{ID: "unknown", Terminated: true, Decision: &d},
		structs.Deregister{Volume: structs.VolumeKey{ID: "logs"}, Decision: &d},
		structs.EndMaintenance{Decision: d},
		structs.AllowCreate{Volume: db, Decision: d},
	} {
		assert.True(t, apply(t, c, command).Unchanged, "%v", command)
		assert.Equal(t, before, c.Snapshot().ForcedActions(), "%v", command)
	}
	assert.False(t, apply(t, c, structs.StartMaintenance{Decision: d}).Unchanged)
}

func TestATerminationWithoutADecisionIsOnRecordAsTheHosts(t *testing.T) {
	c := mounted(t, "")
	apply(t, c, structs.DeleteNode{ID: "n1", Terminated: true})
	last := lastAction(c)
	assert.Equal(t, []string{string(structs.ActionTerminateNode), "n1", "host"}, []string{string(last.Action), last.Node, last.By})
}

func TestOnlyAReportThatNamesItsStateLiftsAFence(t *testing.T) {
	c := mounted(t, "node-reboot n1\nrun\nnode-down n1")
	unfenced := c.Snapshot().Index()
	c.Play("node-fence n1\nrun")
	snap := c.Snapshot()
	n1, _ := snap.Node("n1")
	for _, tc := range []struct {
		report  structs.Command
		want    structs.NodeStatus
		refusal error
	}{
		{report: structs.UpsertNode{ID: "n1"}, refusal: structs.ReasonStale},
		{report: structs.UpsertNode{ID: "n1", BootID: n1.BootID}, refusal: structs.ReasonStale},
		{report: structs.SetNodeStatus{ID: "n1"}, refusal: structs.ReasonStale},
		{report: structs.SetNodeStatus{ID: "n1", AsOf: unfenced}, refusal: structs.ReasonStale},
		{report: structs.SetNodeStatus{ID: "n1", AsOf: snap.Index() + 9}, refusal: structs.ReasonInvalid},
		{report: structs.UpsertNode{ID: "n1", Down: true}, want: structs.NodeFenced},
		{report: structs.Sync{AsOf: snap.Index(), Nodes: []structs.Node{{ID: "n1"}}}, want: structs.NodeFenced},
		{report: structs.UpsertNode{ID: "n1", BootID: "another"}, want: structs.NodeReady},
		{report: structs.SetNodeStatus{ID: "n1", AsOf: snap.Index()}, want: structs.NodeReady},
	} {
		after, err := snap.Try(tc.report)
		require.ErrorIs(t, err, tc.refusal, "%#v", tc.report)
		if err == nil {
			n, _ := after.Node("n1")
			assert.Equal(t, tc.want, n.Status, "%#v", tc.report)
		}
	}
}

func TestASilentNodeTakesNothingAndIsLeftToTheOperator(t *testing.T) {
	for _, policy := range []string{"fence-after=10m", "force-detach-after=10m"} {
		t.Run(policy, func(t *testing.T) {
			c := mounted(t, "policy "+policy+"\nvolume logs")
			apply(t, c, structs.SetNodeStatus{ID: "n1", Down: true, Silent: true})
			c.Play("place b1 node=n1 volumes=logs => node-unavailable\nlose a1\nplace a2 node=n2 volumes=db\nwait 1h")
			n1, _ := c.Snapshot().Node("n1")
			assert.True(t, n1.Silent)
			assert.Equal(t, structs.ActionFence, claimOf(t, c, "a2").Blocker.Root().Remedies[0].Action)

			apply(t, c, structs.SetNodeStatus{ID: "n1", Down: true})
			c.Play("wait 9m\nexpect claim a2 db waiting\nwait 2m\nexpect claim a2 db mounted")
		})
	}
}
