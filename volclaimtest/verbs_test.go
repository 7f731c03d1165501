package volclaimtest_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim"
	"github.com/volclaim/volclaim/structs"
	"github.com/volclaim/volclaim/volclaimtest"
)

func TestDriftIsMended(t *testing.T) {
	c := withMounted(t, "")
	for _, drift := range []func(volume, node string){c.StorageUnmount, c.StorageDetach} {
		drift("db", "n1")
		c.ExpectMounts("db", 0)
		c.Repair("db", "n1")
		c.Run()
		c.ExpectMounts("db", 1)
	}
	c.RebootNodeDetached("n1")
	c.ExpectAttached("db")
	c.Run()
	c.ExpectMounts("db", 1)

	c.StorageDamage("db", "n1")
	c.EndAllocation("a1")
	c.Place("a2", "n1", "db")
	c.Run()
	c.ExpectBlocked("a2", "db", structs.ObstacleCallFailing)
	c.Wait(time.Hour)
	c.ExpectClaim("a2", "db", structs.ClaimMounted)

	c.EndAllocation("a2")
	c.Run()
	c.StorageAttach("db", "n2")
	c.ExpectAttached("db", "n2")
	c.DetachStray("db", "n2")
	c.Wait(10 * time.Minute)
	c.ExpectSettled()
}

func TestFaultsSelectByFlagAndSecret(t *testing.T) {
	c := withMounted(t, "")
	c.Fail(volclaimtest.Fault{Call: structs.CallAttach, SecretRef: "old", Kind: volclaimtest.FaultPartial})
	c.Fail(volclaimtest.Fault{Call: structs.CallMount, Flag: "typo"})
	c.AddVolume(structs.Volume{ID: "logs", MountFlags: []string{"typo"}, SecretRef: "old"})
	c.Place("a2", "n2", "logs")
	c.Run()
	c.ExpectAttached("logs", "n2")
	c.ExpectBlocked("a2", "logs", structs.ObstacleCallFailing)

	for _, flag := range []string{"typo", "noatime"} {
		c.AddVolume(structs.Volume{ID: "logs", MountFlags: []string{flag}, SecretRef: "new"})
		c.Wait(10 * time.Minute)
	}
	c.ExpectFlags("a2", "logs", "noatime")
}

func TestAReplacedMachineIsFenced(t *testing.T) {
	c := volclaimtest.New(t, volclaimtest.Config{FormatLevel: 2})
	c.Play(mounted)
	require.Equal(t, 2, c.Snapshot().FormatLevel())
	c.RaiseFormat(structs.FormatLevel)
	c.ReplaceNode("n1", "new")
	c.LoseAllocation("a1")
	c.Wait(time.Hour)
	c.ExpectBlocked("a1", "db", structs.ObstacleMachineReplaced)
	c.FenceNode("n1")
	c.Run()
	c.ExpectAttached("db")
}

func TestARestoreWaitsForTheOperator(t *testing.T) {
	c := withMounted(t, "volume logs")
	c.Backup()
	c.Place("a2", "n2", "logs")
	c.Run()
	c.Restore()
	c.ExpectClaim("a2", "logs", structs.ClaimGone)
	c.Adopt("a2", "n2", "logs")
	c.EndAllocation("a1")
	c.Wait(time.Hour)
	c.ExpectBlocked("a1", "db", structs.ObstacleMaintenance)
	c.EndMaintenance()
	c.Wait(time.Hour)
	c.ExpectClaim("a2", "logs", structs.ClaimMounted)
	c.ExpectSettled()
}

func TestAVolumesWholeLifeAndItsEvents(t *testing.T) {
	c := withMounted(t, "")
	after := c.Snapshot().Index()
	c.CreateVolume(structs.CreateVolume{Volume: structs.Volume{ID: "new"}, Bytes: 1 << 30})
	c.Place("a2", "n2", "new")
	c.Run()
	c.ExpandVolume("new", 2<<30)
	c.Run()
	c.ExpectSize("new", 2<<30)
	c.CreateSnapshot("nightly", "new")
	c.Run()
	c.ExpectDisks(1)
	c.ExpectSnapshots(1)
	c.EndAllocation("a2")
	c.DeleteVolume("new")
	c.Run()
	c.DeleteSnapshot("nightly")
	c.Run()
	c.ExpectDisks(0)
	c.ExpectSnapshots(0)

	events, err := c.Engine().Events(t.Context(), volclaim.EventQuery{After: after})
	require.NoError(t, err)
	var story []string
	for _, e := range events {
		switch {
		case e.Claim != nil:
			story = append(story, fmt.Sprint("claim ", e.Claim.State))
		case e.Volume != nil:
			story = append(story, fmt.Sprint(e.Volume.Change, " ", e.Volume.Bytes>>30))
		case e.Snapshot != nil:
			story = append(story, fmt.Sprint(e.Snapshot.ID, " ", e.Snapshot.Change))
		}
	}
	assert.Equal(t, []string{
		"creating 1", "claim waiting", "created 1", "claim starting", "claim mounted", "expanding 2", "expanded 2",
		"nightly creating", "nightly created", "claim past", "deleting 0", "claim gone", "deleted 0", "nightly deleting", "nightly deleted",
	}, story)

	history, err := c.Engine().History(t.Context(), structs.VolumeKey{ID: "new"})
	require.NoError(t, err)
	assert.Equal(t, events, history)
}

func TestAClusterStartsFromAStateWithDisksThatWereMade(t *testing.T) {
	first := volclaimtest.New(t, volclaimtest.Config{})
	first.Play("plugin ebs snapshot-time=1m\nnode n1\ncreate db size=3\nvolume logs\nexpand logs size=2\nsnapshot monday volume=db\nrun")

	c := volclaimtest.New(t, volclaimtest.Config{State: first.Snapshot()})
	c.Play("create copy snapshot=monday\nwait 5m")
	c.ExpectSettled()
	c.ExpectDisks(2)
	c.ExpectSnapshots(1)
	c.ExpectSize("copy", 3<<30)
	c.ExpectSize("logs", 2<<30)
}

func TestAPluginThatOnlyProvisionsGetsAController(t *testing.T) {
	c := volclaimtest.New(t, volclaimtest.Config{})
	c.AddPlugin(structs.Plugin{ID: "nfs", Features: structs.PluginFeatures{Create: true}})
	c.CreateVolume(structs.CreateVolume{Volume: structs.Volume{ID: "db"}})
	c.Run()
	c.ExpectDisks(1)
}

func TestAReportedMountIsUndoneOnceItIsGivenUp(t *testing.T) {
	c := withMounted(t, "volume logs")
	c.StartMaintenance()
	c.StorageMount("logs", "n2")
	c.ReportMounts("n2")
	c.Play("maintenance off => unaccounted")
	c.GiveUpMounts("logs", "n2")
	c.EndMaintenance()
	c.ExpectMounts("logs", 1)
	c.Run()
	c.ExpectMounts("logs", 0)
	c.ExpectSettled()
}
