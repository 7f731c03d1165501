package volclaimtest_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/structs"
	"github.com/volclaim/volclaim/volclaimtest"
)

func TestAStateWithCreatedVolumesIsSettled(t *testing.T) {
	first := volclaimtest.New(t, volclaimtest.Config{})
	first.Play("plugin ebs\nnode n1\ncreate db size=3\nplace a1 node=n1 volumes=db\nsnapshot monday volume=db\nrun")

	c := volclaimtest.New(t, volclaimtest.Config{State: first.Snapshot()})
	c.ExpectSettled()
	c.EndAllocation("a1")
	c.RollBack("db", "monday", "before")
	c.Run()
	c.RenameVolume("before", "kept")
	c.ExpectSize("kept", 3<<30)
	c.ExpectDisks(2)
	c.ExpectSettled()
}

func TestAModificationShowsInStorageAndInTheEvents(t *testing.T) {
	c := volclaimtest.New(t, volclaimtest.Config{})
	c.Play("plugin ebs\nnode n1\ncreate db set=tier:cold\nrun")
	before := c.Snapshot().Index()
	c.ModifyVolume("db", map[string]string{"iops": "500"})
	c.Run()
	c.ExpectParameters("db", map[string]string{"iops": "500", "tier": "cold"})

	events, err := tables.Of(c.Snapshot()).Events.After(before, 0)
	require.NoError(t, err)
	var changes []structs.Change
	for _, e := range events {
		changes = append(changes, e.Volume.Change)
	}
	require.Equal(t, []structs.Change{structs.ChangeModifying, structs.ChangeModified}, changes)
}

func TestAPluginThatOnlyCreatesHasAController(t *testing.T) {
	c := volclaimtest.New(t, volclaimtest.Config{})
	c.AddPlugin(structs.Plugin{ID: "nfs", Features: structs.PluginFeatures{Create: true}})
	c.AddClass(structs.Class{Name: "small", Bytes: 2 << 30})
	c.CreateVolume(structs.CreateVolume{Volume: structs.Volume{ID: "db"}, Class: "small"})
	c.LabelVolume("db", structs.Labels{"job": "pg"})
	c.Play("run\nexpect size db 2\nexpect labeled job:pg db")
}
