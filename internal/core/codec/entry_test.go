package codec

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"hash/crc32"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/internal/core/work"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

func batchOf(t testing.TB, commands ...structs.Command) []byte {
	t.Helper()
	batch, err := EncodeBatch(noon, commands...)
	require.NoError(t, err)
	return batch
}

func requireRoundTrip(t *testing.T, commands ...structs.Command) {
	t.Helper()
	got, err := DecodeEntry(7, Seal(batchOf(t, commands...)))
	require.NoError(t, err)
	require.Equal(t, []state.Batch{{Index: 7, At: noon, Commands: commands}}, got)
}

// rawBatch holds n copies of a command that no encoder has checked.
func rawBatch(n int, kind uint8, body ...[]byte) []byte {
	return slices.Concat([]byte{0x82, 0}, array(n, slices.Concat([]byte{0x82, 0x18, kind}, slices.Concat(body...))))
}

// sealRaw makes an entry of level 1 around bytes that no encoder has checked.
func sealRaw(body []byte) []byte { return Seal(append([]byte{1}, body...)) }

func array(n int, element []byte) []byte {
	return append(binary.BigEndian.AppendUint32([]byte{0x9a}, uint32(n)), bytes.Repeat(element, n)...)
}

// field begins a map whose only key is that one.
func field(key byte) []byte { return []byte{0xa1, key} }

var emptyMap = []byte{0xa0}

func withChecksum(data []byte) []byte {
	return binary.BigEndian.AppendUint32(data, crc32.Checksum(data, castagnoli))
}

// allocated returns how many bytes f takes from the heap, garbage included.
func allocated(f func()) int {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	return int(after.TotalAlloc - before.TotalAlloc)
}

func TestTheBytesOfAnEntryStayAsTheyAre(t *testing.T) {
	entry := Seal(batchOf(t, structs.Claim{Allocation: "a", Volume: structs.VolumeRequest{ID: "v", ReadOnly: true}}))
	assert.Equal(t, "564301821b1886e830c7f08007818202a201616102a202617605f59efe66e8", hex.EncodeToString(entry))
}

func TestWhatCanBeEncodedCanBeDecoded(t *testing.T) {
	long := func(size, i int) string { return fmt.Sprintf("%0*d", size, i) }
	var plan structs.Plan
	for i := range structs.MaxPlanSize / 2 {
		plan.Place = append(plan.Place, structs.Placement{
			Allocation: structs.Allocation{ID: long(1, i), Node: "n"}, Volumes: []structs.VolumeRequest{{ID: "v"}},
		})
	}
	sync := structs.Sync{AsOf: 1<<64 - 1}
	for i := range structs.MaxSyncSize {
		sync.Nodes = append(sync.Nodes, structs.Node{ID: long(1, i)})
	}
	volume := structs.Register{
		ID: long(structs.MaxIDBytes, 1), Plugin: "p", ExternalID: "x", SecretRef: long(structs.MaxTextBytes, 1), Context: map[string]string{},
	}
	for i := range structs.MaxMapEntries {
		const share = structs.MaxMapBytes / structs.MaxMapEntries
		volume.Context[long(share, i)] = ""
		volume.MountFlags = append(volume.MountFlags, long(share, i))
		volume.Topologies = append(volume.Topologies, structs.Topology{"zone": long(1, i)})
		volume.Capabilities = append(volume.Capabilities, structs.Capability{Mode: structs.SingleNodeWriter})
	}
	for name, commands := range map[string][]structs.Command{
		"no command":       {},
		"most commands":    slices.Repeat([]structs.Command{structs.CollectPlugins{}}, MaxCommands),
		"most placements":  {plan},
		"most stops":       {structs.Plan{Stop: slices.Repeat([]string{"a"}, structs.MaxPlanSize)}},
		"largest sync":     {sync},
		"largest volume":   {volume},
		"error, not UTF-8": {work.Checkpoint{Result: &work.Result{Call: structs.CallAttach, Error: "\xff\x00"}}},
	} {
		t.Run(name, func(t *testing.T) { requireRoundTrip(t, commands...) })
	}
}

func TestTheLargestEntryCanBeDecoded(t *testing.T) {
	sized := func(n int) structs.Command {
		return work.FenceFailed{Result: work.Result{Error: strings.Repeat("x", n-9)}} // nine bytes of keys and lengths
	}
	_, err := EncodeBatch(noon, sized(MaxCommandBytes+1))
	require.ErrorContains(t, err, "over the limit of 4194304")

	const n = MaxEntryBytes / MaxCommandBytes
	commands, last := slices.Repeat([]structs.Command{sized(MaxCommandBytes)}, n-1), MaxCommandBytes-entryOverhead-16*n
	requireRoundTrip(t, append(commands, sized(last))...)
	_, err = EncodeBatch(noon, append(commands, sized(last+1))...)
	require.ErrorContains(t, err, "more than the limit")
}

func TestBadCommandsAreNotEncoded(t *testing.T) {
	for want, commands := range map[string][]structs.Command{
		"<nil> is not a command":       {nil},
		"not a pointer":                {&structs.Pause{ID: "v"}},
		"is not valid UTF-8":           {structs.UpsertNode{ID: "\xff"}},
		"an epoch cannot be zero":      {work.Lead{}},
		"and 5 more invalid commands":  slices.Repeat([]structs.Command{structs.UpsertNode{}}, 25),
		"20001 commands together":      slices.Repeat([]structs.Command{structs.CollectPlugins{}}, MaxCommands+1),
		"this release knows levels 1 ": {structs.RaiseFormat{Level: structs.FormatLevel + 1}},
	} {
		batch, err := EncodeBatch(noon, commands...)
		assert.ErrorIs(t, err, structs.ReasonInvalid, want)
		assert.ErrorContains(t, err, want)
		assert.Nil(t, batch)
	}
}

func TestEveryTruncationAndBitFlipOfAnEntryIsRefused(t *testing.T) {
	entry := Seal(batchOf(t, fullCommands()...), batchOf(t))
	for i := range entry {
		_, err := DecodeEntry(1, entry[:i])
		require.ErrorIs(t, err, ErrCorrupt, "cut at %d", i)
		for bit := range 8 {
			entry[i] ^= 1 << bit
			_, err = DecodeEntry(1, entry)
			require.ErrorIs(t, err, ErrCorrupt, "bit %d of byte %d", bit, i)
			entry[i] ^= 1 << bit
		}
	}
}

// Each of these has a good checksum. The cap does not grow with what it claims to hold.
func TestAnEntryPastALimitIsRefusedUnderAMemoryCap(t *testing.T) {
	const memoryCap = 32 << 20
	const plan, collect, sync = 1, 18, 21
	crowded := append(field(2), array(structs.MaxPlanSize, emptyMap)...)
	for name, tc := range map[string]struct {
		entry []byte
		want  string
	}{
		"bytes":          {sealRaw(make([]byte, MaxEntryBytes)), "bytes are over the limit"},
		"command bytes":  {sealRaw(rawBatch(1, plan, []byte{0x7a, 0, 0x40, 0, 0}, make([]byte, MaxCommandBytes))), "bytes is over the limit"},
		"commands":       {sealRaw(rawBatch(structs.MaxSyncSize, collect, emptyMap)), "limit of 20000 commands"},
		"full batches":   {sealRaw(bytes.Repeat(rawBatch(MaxCommands, collect, emptyMap), 100)), "limit of 20000 commands"},
		"empty batches":  {sealRaw(bytes.Repeat(rawBatch(0, 0), 1<<20)), "limit of 20000 commands"},
		"nested lists":   {sealRaw(rawBatch(1, plan, field(2), array(200, crowded))), "limit of 20000 elements"},
		"both lists":     {sealRaw(rawBatch(1, sync, []byte{0xa2, 2}, array(structs.MaxSyncSize, emptyMap), []byte{3}, array(structs.MaxSyncSize, emptyMap))), "limit of 500000 elements"},
		"one list":       {sealRaw(rawBatch(1, sync, field(3), array(structs.MaxSyncSize+1, emptyMap))), "exceeded max number of elements"},
		"claimed length": {sealRaw(rawBatch(1, plan, []byte{0x7b, 0x3f, 0, 0, 0, 0, 0, 0, 0})), "unexpected EOF"},
		"depth":          {sealRaw(rawBatch(1, plan, bytes.Repeat([]byte{0x81}, 1<<20))), "exceeded max nested level"},
	} {
		t.Run(name, func(t *testing.T) {
			var err error
			used := allocated(func() { _, err = DecodeEntry(1, tc.entry) })
			t.Logf("%d bytes in, %d allocated", len(tc.entry), used)
			assert.ErrorIs(t, err, ErrCorrupt)
			assert.ErrorContains(t, err, tc.want)
			assert.Less(t, used, memoryCap)
		})
	}
}

func TestAnEntryIsWrittenAtTheLowestLevelThatExpressesIt(t *testing.T) {
	for want, commands := range map[byte][]structs.Command{
		1: {
			structs.UpsertPlugin{ID: "p", Attach: true}, structs.UpsertController{Plugin: "p", ID: "c"}, structs.RaiseFormat{Level: 1},
			work.Checkpoint{Result: &work.Result{Call: structs.CallAttach, Outcome: work.Refused}},
		},
		2: {
			structs.UpsertPlugin{ID: "p", Features: structs.PluginFeatures{Create: true}}, structs.UpsertPlugin{ID: "p", NodeOnly: true},
			structs.UpsertController{Plugin: "p", ID: "c", Problem: "x"}, structs.UpsertNodePlugin{Plugin: "p", Node: "n", ExternalNodeID: "n", Problem: "x"},
			structs.RaiseFormat{Level: 2}, structs.DrainNode{ID: "n"},
			work.Checkpoint{Result: &work.Result{Call: structs.CallAttach, Outcome: work.Finished}},
			work.Checkpoint{Result: &work.Result{Call: structs.CallAttach, NotFound: true}},
			work.Checkpoint{Result: &work.Result{Call: structs.CallNodeExpand}}, work.Checkpoint{Settled: work.Settled{Node: 1}},
		},
	} {
		for _, c := range commands {
			batch := batchOf(t, c)
			assert.Equal(t, want, Seal(batchOf(t), batch, batchOf(t))[len(entryMagic)], "%v", c)
			if want > 1 {
				_, err := DecodeEntry(1, sealRaw(batch[1:]))
				assert.ErrorContains(t, err, "is in an entry of level 1", "%v", c)
			}
		}
	}
}

// An older release may have had a looser limit.
func TestAnEntryPastALimitOnProposalsIsStillDecoded(t *testing.T) {
	raw := func(c structs.UpsertNode) []byte { return sealRaw(rawBatch(1, 10, must(encoder.Marshal(c)))) }
	long := structs.UpsertNode{ID: strings.Repeat("n", structs.MaxIDBytes+1)}
	_, err := EncodeBatch(noon, long)
	require.ErrorContains(t, err, "over the limit")
	batches, err := DecodeEntry(1, raw(long))
	require.NoError(t, err)
	assert.Equal(t, []structs.Command{long}, batches[0].Commands)

	_, err = DecodeEntry(1, raw(structs.UpsertNode{}))
	assert.ErrorIs(t, err, ErrCorrupt, "no release has accepted an empty ID")
}

func TestAHugeSyncIsRefusedBeforeItIsEncoded(t *testing.T) {
	sync := structs.Sync{AsOf: 1, Nodes: slices.Repeat([]structs.Node{{ID: strings.Repeat("n", structs.MaxIDBytes)}}, 100_000)}
	var err error
	used := allocated(func() { _, err = EncodeBatch(noon, sync) })
	assert.ErrorContains(t, err, "over the limit of 62914560")
	assert.Less(t, used, 1<<20)
}
