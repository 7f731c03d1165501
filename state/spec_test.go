package state_test

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/fsm"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

func TestAnAllocationKeepsItsSpecOutOfSight(t *testing.T) {
	r := idleVolume(t, "")
	placed := func(spec []byte) structs.Plan {
		return structs.Plan{Place: []structs.Placement{{Allocation: structs.Allocation{ID: "a1", Node: "n1"}, Spec: spec}}}
	}
	spec := []byte("password\x00\xff")
	r.apply(placed(spec), placed(spec), placed(nil), structs.UpsertAllocation{ID: "a1", Node: "n1", Status: structs.AllocationRunning})
	r.apply(structs.Sync{AsOf: r.Index(), Nodes: []structs.Node{{ID: "n1"}}, Allocations: []structs.Allocation{{ID: "a1", Node: "n1"}}})
	r.refuses(structs.ReasonInvalid, placed([]byte("another")))
	assert.NoError(t, placed(make([]byte, structs.MaxSpecBytes)).Validate())
	assert.ErrorIs(t, placed(make([]byte, structs.MaxSpecBytes+1)).Validate(), structs.ReasonInvalid)

	var backup bytes.Buffer
	require.NoError(t, fsm.WriteSnapshot(&backup, r.Snapshot))
	restored, err := fsm.ReadSnapshot(&backup)
	require.NoError(t, err)
	assert.Equal(t, spec, restored.AllocationSpec("a1"))
	assert.Nil(t, restored.AllocationSpec("a2"))
	assert.NotContains(t, placed(spec).String(), "password")

	store, writer := state.NewStore()
	writer.Apply(state.Batch{Index: 1, Commands: []structs.Command{structs.RaiseFormat{Level: 2}, structs.UpsertNode{ID: "n1"}}})
	atLevel2, err := store.Snapshot()
	require.NoError(t, err)
	_, err = atLevel2.Check(placed(spec))
	assert.ErrorIs(t, err, structs.ReasonFormatLevel)
}
