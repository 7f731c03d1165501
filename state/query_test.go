package state_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

const fleet = `plugin nfs
node n1
node n11
volume prod/a plugin=nfs
volume prod/ab
volume prod2/a plugin=nfs
place a11 node=n11 volumes=prod/a,prod/ab
place b node=n1 volumes=prod2/a
run
`

// pages reads a list an item at a time, checks that against reading it whole, and names the items.
func pages[T any](t *testing.T, name func(T) string, list func(state.Paging) (state.Page[T], error)) []string {
	t.Helper()
	whole, err := list(state.Paging{})
	require.NoError(t, err)
	var names []string
	for paging, i := (state.Paging{Limit: 1}), 0; i < len(whole.Items); i++ {
		page, err := list(paging)
		require.NoError(t, err)
		require.Equal(t, whole.Items[i:i+1], page.Items)
		require.Equal(t, i == len(whole.Items)-1, page.Next == "")
		names, paging.Token = append(names, name(page.Items[0])), page.Next
	}
	return names
}

func TestVolumeQueries(t *testing.T) {
	snap := mounted(t, fleet).Snapshot()
	for q, want := range map[state.VolumeQuery][]string{
		{}:                                 {"default/db", "prod/a", "prod/ab", "prod2/a"},
		{Namespace: "prod"}:                {"prod/a", "prod/ab"},
		{Namespace: "pro"}:                 nil,
		{Namespace: "prod\x00a"}:           nil,
		{Plugin: "nfs"}:                    {"prod/a", "prod2/a"},
		{Node: "n1"}:                       {"default/db", "prod2/a"},
		{Namespace: "prod", Plugin: "ebs"}: {"prod/ab"},
	} {
		assert.Equal(t, want, pages(t, func(v structs.VolumeView) string { return v.Volume.Key().String() },
			func(p state.Paging) (state.Page[structs.VolumeView], error) { q.Paging = p; return snap.Volumes(q) }), "%+v", q)
	}
}

func TestClaimQueries(t *testing.T) {
	snap := mounted(t, fleet+"node-down n1\nlose a1\nwait 1h\nstop b\nstop a11\nwait 1m").Snapshot()
	for q, want := range map[state.ClaimQuery][]string{
		{}:                                {"a1 db", "a11 a", "a11 ab", "b a"},
		{Allocation: "a1"}:                {"a1 db"},
		{Node: "n1"}:                      {"a1 db", "b a"},
		{Allocation: "a1", Node: "n11"}:   nil,
		{StuckFor: time.Minute}:           {"a1 db", "b a"},
		{StuckFor: time.Hour, Node: "n1"}: {"a1 db"},
		{StuckFor: 2 * time.Hour}:         nil,
	} {
		assert.Equal(t, want, pages(t, func(c structs.ClaimView) string { return c.Allocation + " " + c.Volume.ID },
			func(p state.Paging) (state.Page[structs.ClaimView], error) { q.Paging = p; return snap.Claims(q) }), "%+v", q)
	}
}

func TestBadPaging(t *testing.T) {
	snap := mounted(t, fleet).Snapshot()
	first, err := snap.Volumes(state.VolumeQuery{Namespace: "prod", Paging: state.Paging{Limit: 1}})
	require.NoError(t, err)
	for _, paging := range []state.Paging{{Limit: -1}, {Token: "?"}, {Token: first.Next}} {
		_, err := snap.Volumes(state.VolumeQuery{Namespace: "prod2", Paging: paging})
		assert.ErrorIs(t, err, structs.ReasonInvalid)
	}
	_, err = snap.Nodes(state.Paging{Token: first.Next})
	assert.ErrorIs(t, err, structs.ReasonInvalid)
}

func TestPluginHealthIsDerived(t *testing.T) {
	c := mounted(t, "node n3\nnode n4\nplugin-down ebs node=n3\nplugin-stop ebs node=n4\nplugin-stop ebs")
	apply(t, c, structs.UpsertController{Plugin: "ebs", ID: "c2", Node: "n2", Healthy: true})
	c.Play("node-down n2\nexit a1\nrun\nexpect blocked a1 db by=controller-unhealthy")
	view, _ := c.Snapshot().Plugin("ebs")
	assert.Equal(t, [3]int{0, 3, 1}, [3]int{view.HealthyControllers, view.Nodes, view.HealthyNodes})
	c.Play("node-up n2\nrun\nexpect claim a1 db gone\nnode-gc n2")
	view, _ = c.Snapshot().Plugin("ebs")
	assert.Empty(t, view.Controllers)
}

func TestAProbeKeepsTheExpectedCounts(t *testing.T) {
	c := mounted(t, "")
	apply(t, c, structs.UpsertPlugin{ID: "nfs", ExpectedControllers: 1, ExpectedNodes: 3}, structs.UpsertPlugin{ID: "nfs", Stage: true})
	view, _ := c.Snapshot().Plugin("nfs")
	assert.Equal(t, structs.Plugin{ID: "nfs", Stage: true, ExpectedControllers: 1, ExpectedNodes: 3}, view.Plugin)
}

func TestPluginsNeededByADrainingNode(t *testing.T) {
	c := mounted(t, fleet+"node-drain n1")
	assert.Equal(t, []string{"ebs", "nfs"}, c.Snapshot().PluginsNeeded("n1"))
	c.Play("exit b\nrun\nfail unmount\nexit a1\nforce-release db\nrun\nexpect claim a1 db gone")
	assert.Equal(t, []string{"ebs"}, c.Snapshot().PluginsNeeded("n1"), "for its leftover")
	c.Play("heal\nwait 1m")
	assert.Empty(t, c.Snapshot().PluginsNeeded("n1"))
}

func TestAttachmentsAreConfirmedOnlyWhileCertain(t *testing.T) {
	c := mounted(t, "volume log\nfail attach\nplace a2 node=n2 volumes=log\nrun")
	name := func(a structs.AttachmentView) string { return a.Volume.ID + map[bool]string{false: "?"}[a.Confirmed] }
	list := func(p state.Paging) (state.Page[structs.AttachmentView], error) {
		return c.Snapshot().Attachments("ebs", p)
	}
	assert.Equal(t, []string{"db", "log?"}, pages(t, name, list))
	c.Play("node-fence n1")
	assert.Equal(t, []string{"db?", "log?"}, pages(t, name, list))
	c.Run()
	assert.Equal(t, []string{"log?"}, pages(t, name, list))
}
