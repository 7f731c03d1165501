package state_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

func TestLabelsPickRecordsAndGoWithThem(t *testing.T) {
	c := mounted(t, "volume logs\nsnapshot s1 volume=db\nsnapshot s2 volume=db\nplace a2 node=n1 volumes=logs\nrun")
	labels, s1 := structs.Labels{"job": "pg", "empty": "", "extra": "x"}, structs.SnapshotKey{ID: "s1"}
	for _, set := range []structs.SetLabels{{Volume: db}, {Snapshot: s1}, {Allocation: "a1"}} {
		set.Set = labels
		apply(t, c, set)
		assert.True(t, apply(t, c, set).Unchanged)
		set.Set, set.Remove = nil, []string{"extra"}
		apply(t, c, set)
	}
	c.Play("touch a1\nvolume db flags=noatime\nrestart")
	picked := func(selector structs.Selector) [3]int {
		volumes, err := c.Snapshot().Volumes(state.VolumeQuery{Labels: selector})
		require.NoError(t, err)
		snapshots, err := c.Snapshot().VolumeSnapshots(state.VolumeSnapshotQuery{Labels: selector})
		require.NoError(t, err)
		allocations, err := c.Snapshot().Allocations(state.AllocationQuery{Labels: selector})
		require.NoError(t, err)
		return [3]int{len(volumes.Items), len(snapshots.Items), len(allocations.Items)}
	}
	for selector, n := range map[structs.Selector]int{"": 2, "job": 1, "job=pg,empty=": 1, "job=p": 0, "job=": 0, "job,extra": 0} {
		assert.Equal(t, [3]int{n, n, n}, picked(selector), selector)
	}
	_, err := c.Snapshot().Volumes(state.VolumeQuery{Labels: "job,"})
	require.ErrorIs(t, err, structs.ReasonInvalid)

	c.Play("gc a1\ndelete-snapshot s1\nderegister db\nrun\nvolume db\nsnapshot s1 volume=db\nplace a1 node=n1 volumes=db\nrun")
	assert.Zero(t, picked("job"), "a namesake has none")
}

func TestLabelsKeepToTheirLimits(t *testing.T) {
	c, full := mounted(t, ""), structs.Labels{}
	for i := range structs.MaxLabels {
		full[fmt.Sprint("k", i)] = "v"
	}
	apply(t, c, structs.SetLabels{Volume: db, Set: full})
	for _, set := range []structs.SetLabels{
		{Volume: db, Set: structs.Labels{"one": "more"}},
		{Allocation: "a1", Set: structs.Labels{"a=b": "c"}},
		{Allocation: "a1", Set: structs.Labels{"a": "b,c"}},
		{Allocation: "a1", Set: structs.Labels{"a": strings.Repeat("x", structs.MaxLabelBytes+1)}},
		{Allocation: "unknown", Set: structs.Labels{"a": "b"}},
		{Allocation: "a1", Volume: db},
	} {
		_, err := c.Apply(set)
		assert.ErrorIs(t, err, structs.ReasonInvalid, "%v", set)
	}
}

func TestARollbackSwapsTheDisksInOneStep(t *testing.T) {
	c := mounted(t, "snapshot monday volume=db\nexit a1\nrun")
	monday, before := structs.SnapshotKey{ID: "monday"}, c.Snapshot()
	rollback := structs.RollBackVolume{Volume: db, Snapshot: monday, Decision: lookedAt(c)}
	kept := apply(t, c, rollback).KeptAs
	assert.Equal(t, fmt.Sprint("db.before-", before.Index()), kept.ID)
	repeat := apply(t, c, rollback)
	assert.True(t, repeat.Unchanged)
	assert.Equal(t, kept, repeat.KeptAs)

	disk := func(snap *state.Snapshot, key structs.VolumeKey) string {
		view, _ := snap.Volume(key)
		return view.Volume.ExternalID
	}
	assert.Equal(t, disk(before, db), disk(c.Snapshot(), db))
	c.Run()
	assert.Equal(t, disk(before, db), disk(c.Snapshot(), kept))
	assert.NotContains(t, []string{"", disk(before, db)}, disk(c.Snapshot(), db))
	_, err := c.Apply(rollback)
	require.ErrorIs(t, err, structs.ReasonStale)

	events, err := c.Engine().History(t.Context(), db)
	require.NoError(t, err)
	assert.Equal(t, &structs.VolumeEvent{Volume: db, Change: structs.ChangeRenamed, From: kept}, events[len(events)-1].Volume)
	view, _ := c.Snapshot().VolumeSnapshot(monday)
	assert.Equal(t, kept, view.FromVolume, "a snapshot stays with the disk that it was taken of")
}

func TestASnapshotKnowsItsTimeAndItsSource(t *testing.T) {
	c := mounted(t, "fail snapshot times=1\nsnapshot monday volume=db\nexit a1")
	asked := c.Now()
	source, _ := c.Snapshot().Volume(db)
	c.Play("wait 1h\nderegister db\nvolume db external-id=other")
	view, _ := c.Snapshot().VolumeSnapshot(structs.SnapshotKey{ID: "monday"})
	assert.WithinRange(t, view.TakenAt, asked.Add(1), asked.Add(time.Minute))
	assert.Equal(t, source.Volume.ExternalID, view.SourceExternalID)
	assert.True(t, view.SourceGone)
}
