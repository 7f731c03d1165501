package fsm_test

import (
	"encoding/binary"
	"hash/crc32"
	"slices"
	"testing"
	"time"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/fsm"
	"github.com/volclaim/volclaim/internal/core/codec"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

var noon = time.Date(2026, 1, 2, 12, 0, 0, 0, time.UTC)

// fleet is one node and the volume "db".
var fleet = []structs.Command{
	structs.UpsertPlugin{ID: "nfs"},
	structs.UpsertNode{ID: "n1"},
	structs.UpsertNodePlugin{Plugin: "nfs", Node: "n1", ExternalNodeID: "n1", Healthy: true},
	structs.Register{ID: "db", Plugin: "nfs", ExternalID: "export-7"},
}

func place(allocation string) structs.Command {
	return structs.Plan{Place: []structs.Placement{{
		Allocation: structs.Allocation{ID: allocation, Node: "n1"}, Volumes: []structs.VolumeRequest{{ID: "db"}},
	}}}
}

func encode(t *testing.T, commands ...structs.Command) []byte {
	t.Helper()
	entry, err := fsm.Encode(noon, commands...)
	require.NoError(t, err)
	return entry
}

func apply(t *testing.T, machine *fsm.FSM, index uint64, commands ...structs.Command) {
	t.Helper()
	outcomes, err := machine.ApplyAt(index, encode(t, commands...))
	require.NoError(t, err)
	require.Equal(t, []state.Outcome{{Result: structs.Result{Index: index, Unchanged: len(commands) == 0}}}, outcomes)
}

// claimed returns an FSM at index 10, in which an allocation holds "db".
func claimed(t *testing.T, allocation string) *fsm.FSM {
	machine := fsm.New()
	apply(t, machine, 10, append(slices.Clone(fleet), place(allocation))...)
	return machine
}

func current(t *testing.T, machine *fsm.FSM) *state.Snapshot {
	t.Helper()
	snap, err := machine.Store().Snapshot()
	require.NoError(t, err)
	return snap
}

func closed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// forge returns an entry of one command with a good checksum, as another release might write it.
func forge(level byte, kindAndBody string) []byte {
	entry := append([]byte{'V', 'C', level, 0x82, 0, 0x81, 0x82}, kindAndBody...)
	return binary.BigEndian.AppendUint32(entry, crc32.Checksum(entry, crc32.MakeTable(crc32.Castagnoli)))
}

func TestAnEntryThatCannotBeUnderstoodHalts(t *testing.T) {
	const upsertNode = "\x0a\xa1\x01\x61n"
	_, err := fsm.New().ApplyAt(1, forge(1, upsertNode))
	require.NoError(t, err, "the forgeries below differ from this in one way each")

	good := encode(t, structs.UpsertNode{ID: "n2"})
	for name, tc := range map[string]struct {
		index uint64
		entry []byte
		is    error
		want  string
	}{
		"newer level":     {12, forge(9, upsertNode), fsm.ErrNewerFormat, "index 12 is written in a newer format: level 9"},
		"raised level":    {12, forge(1, "\x17\xa1\x01\x09"), fsm.ErrNewerFormat, "level 9"},
		"unknown kind":    {12, forge(1, "\x18\x63\xa0"), fsm.ErrNewerFormat, "kind 99"},
		"unknown field":   {12, forge(1, "\x0a\xa2\x01\x61n\x17\x01"), fsm.ErrCorrupt, "unknown field"},
		"invalid command": {12, forge(1, "\x0a\xa1\x01\x61\xff"), fsm.ErrCorrupt, "not valid UTF-8"},
		"truncated":       {12, good[:len(good)-1], fsm.ErrCorrupt, "bad checksum"},
		"not ours":        {12, []byte(`{"op":"set"}`), fsm.ErrCorrupt, "does not begin as an entry"},
		"empty":           {12, nil, fsm.ErrCorrupt, "does not begin as an entry"},
		"repeated index":  {11, good, state.ErrHalted, "index 11 comes after that at index 11"},
		"backward index":  {3, good, state.ErrHalted, "index 3 comes after that at index 11"},
	} {
		t.Run(name, func(t *testing.T) {
			machine := claimed(t, "a1")
			before, backup := current(t, machine), snapshotOf(t, machine)
			blocked := before.Changed(t.Context(), structs.VolumeKey{ID: "untouched"})

			responses := machine.ApplyBatch([]*raft.Log{
				{Index: 11, Data: encode(t)}, {Index: tc.index, Data: tc.entry}, {Index: 13, Type: raft.LogConfiguration}, {Index: 14, Data: good},
			})
			halt, _ := responses[1].(error)
			require.ErrorIs(t, halt, state.ErrHalted)
			require.ErrorIs(t, halt, tc.is)
			require.ErrorContains(t, halt, tc.want)
			assert.Equal(t, []any{[]state.Outcome{{Result: structs.Result{Index: 11, Unchanged: true}}}, halt, nil, halt}, responses)
			assert.True(t, closed(machine.Store().Halted()))
			assert.True(t, closed(blocked))

			machine.Install(before) // lifts no halt
			_, err := machine.Store().Snapshot()
			assert.Equal(t, halt, err, "read")
			_, err = machine.ApplyAt(15, good)
			assert.Equal(t, halt, err, "apply")
			_, err = machine.Snapshot()
			assert.Equal(t, halt, err, "snapshot")
			assert.Equal(t, halt, restore(machine, backup), "restore")
		})
	}
}

func TestApplyBatchAnswersEachEntryInItsPlace(t *testing.T) {
	first, err := codec.EncodeBatch(noon, place("a1"))
	require.NoError(t, err)
	second, err := codec.EncodeBatch(noon, place("a2"))
	require.NoError(t, err)

	machine := fsm.New()
	assert.Empty(t, machine.ApplyBatch(nil))
	assert.Nil(t, machine.Apply(&raft.Log{Index: 1, Type: raft.LogConfiguration, Data: []byte("raft's own")}))
	responses := machine.ApplyBatch([]*raft.Log{
		{Index: 2, Data: encode(t, fleet...)},
		{Index: 3, Type: raft.LogConfiguration, Data: []byte("raft's own")},
		{Index: 4, Data: codec.Seal(first, second)},
		{Index: 5, Type: raft.LogConfiguration},
	})
	require.Len(t, responses, 4)
	assert.Equal(t, []state.Outcome{{Result: structs.Result{Index: 2}}}, responses[0])
	assert.Nil(t, responses[1])
	assert.Nil(t, responses[3])
	packed, _ := responses[2].([]state.Outcome)
	require.Len(t, packed, 2)
	assert.NoError(t, packed[0].Err())
	assert.ErrorIs(t, packed[1].Err(), structs.ReasonInUse)
	assert.EqualValues(t, 4, current(t, machine).Index())
}

func TestARefusalChangesNothingButTheIndex(t *testing.T) {
	machine := claimed(t, "a1")
	before := fsm.Digest(current(t, machine))
	outcomes, err := machine.ApplyAt(11, encode(t, structs.UpsertNode{ID: "n2"}, place("a2")))
	require.NoError(t, err)
	assert.ErrorIs(t, outcomes[0].Err(), structs.ReasonInUse)
	assert.Equal(t, before, fsm.Digest(current(t, machine)))
	assert.EqualValues(t, 11, current(t, machine).Index())
}

func TestSparseIndexesGiveOneStateHoweverTheyAreBatched(t *testing.T) {
	var logs []*raft.Log
	for i, command := range append(slices.Clone(fleet), place("a1"), place("a2"), structs.DeleteAllocation{ID: "a1"}, place("a3")) {
		logs = append(logs, &raft.Log{Index: 1 << (9 * i), Data: encode(t, command)})
	}
	whole := fsm.New()
	want := whole.ApplyBatch(logs)
	require.NoError(t, current(t, whole).Verify())
	require.Equal(t, uint64(1<<63), current(t, whole).Index())

	for size := 1; size < len(logs); size++ {
		machine := fsm.New()
		var got []any
		for batch := range slices.Chunk(logs, size) {
			got = append(got, machine.ApplyBatch(batch)...)
			data := snapshotOf(t, machine)
			machine = fsm.New()
			require.NoError(t, restore(machine, data))
		}
		assert.Equal(t, want, got)
		assert.Equal(t, fsm.Digest(current(t, whole)), fsm.Digest(current(t, machine)))
	}
}
