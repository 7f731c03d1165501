package state_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/structs"
	"github.com/volclaim/volclaim/volclaimtest"
)

// woken returns the disks whose sites the last of some commands has the watcher look at.
func woken(t *testing.T, c *volclaimtest.Cluster, commands ...structs.Command) (disks []string) {
	store, _, write := writable(c)
	write(commands[:len(commands)-1]...)
	snap, err := store.Snapshot()
	require.NoError(t, err)
	defer tables.Of(snap).Notifier.Listen(func(wake tables.Wake) {
		for _, site := range wake.Sites {
			disks = append(disks, site.ExternalID)
		}
	})()
	write(commands[len(commands)-1])
	return disks
}

func TestANewControllerWakesOnlyTheSitesThatItCanHelp(t *testing.T) {
	c := mounted(t, "node-down n1\nlose a1\nvolume logs\nfail attach\nplace a2 node=n2 volumes=logs\nwait 1s\n")
	before := tables.Of(c.Snapshot())
	waitsForNode, fails := before.Volume(db).Spec.ExternalID, before.Volume(structs.VolumeKey{Namespace: "default", ID: "logs"}).Spec.ExternalID
	another := structs.UpsertController{Plugin: "ebs", ID: "another", Healthy: true}
	assert.Equal(t, []string{fails}, woken(t, c, another))

	first := structs.DeleteController{Plugin: "ebs", ID: before.NextController("ebs", "").ID}
	assert.ElementsMatch(t, []string{waitsForNode, fails}, woken(t, c, first, another))
}

func TestARepeatedReportOfAPluginChangesNothing(t *testing.T) {
	c := mounted(t, "fail unmount\nexit a1\nwait 1s\n")
	report := structs.UpsertNodePlugin(tables.Of(c.Snapshot()).Node("n1").Instance("ebs").Spec)
	changes, err := c.Snapshot().Check(report)
	require.NoError(t, err)
	assert.False(t, changes)
	assert.Empty(t, woken(t, c, report))

	report.MaxVolumes++
	assert.Len(t, woken(t, c, report), 1)
}
