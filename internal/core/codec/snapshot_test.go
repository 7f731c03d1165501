package codec

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/structs"
)

func snapshotOf(t testing.TB, state *tables.Tables) []byte {
	t.Helper()
	var b bytes.Buffer
	require.NoError(t, WriteSnapshot(&b, state))
	return b.Bytes()
}

func readBytes(data []byte) (*tables.Tables, error) { return ReadSnapshot(bytes.NewReader(data)) }

func frame(kind uint8, rows ...[]byte) []byte {
	body := slices.Concat(rows...)
	return withChecksum(append(binary.BigEndian.AppendUint32([]byte{kind}, uint32(len(body))), body...))
}

// sealFrames makes a snapshot whose checksums are good, whatever it holds.
func sealFrames(frames ...[]byte) []byte { return sealFramesAt(1, frames...) }

func sealFramesAt(level byte, frames ...[]byte) []byte {
	data := append(append([]byte(SnapshotMagic), level), slices.Concat(frames...)...)
	sum := sha256.Sum256(data)
	return append(data, frame(frameEnd, sum[:])...)
}

func encoded[R any](row R) []byte { return must(encoder.Marshal(row)) }

var bareMeta = frame(frameMeta, encoded(tables.Meta{Level: 1}))

func TestTheLayoutOfASnapshotStaysAsItIs(t *testing.T) {
	tx := tables.New().Begin()
	tx.PutNode(nil, &tables.Node{Ref: tables.NodeRef{ID: "n"}})
	want := sealFrames(frame(1, []byte("\xa1\x03\x01")), frame(3, []byte("\xa1\x01\xa1\x01\x61n")))
	assert.Equal(t, want, snapshotOf(t, tx.Commit()))
}

func TestATableMaySpanFramesButNoneMayGoMissing(t *testing.T) {
	tx := tables.New().Begin()
	for i := range 300 {
		tx.PutAllocation(nil, &tables.Allocation{Spec: structs.Allocation{ID: fmt.Sprintf("%01000d", i)}})
	}
	want := tx.Commit()
	data := snapshotOf(t, want)
	got, err := readBytes(data)
	require.NoError(t, err)
	assert.Equal(t, rowsOf(want), rowsOf(got))

	start := len(SnapshotMagic) + 1 + len(bareMeta)
	end := start + frameHeader + int(binary.BigEndian.Uint32(data[start+1:])) + 4
	require.Less(t, end, len(data)/2)
	_, err = readBytes(slices.Delete(data, start, end))
	assert.ErrorContains(t, err, "bad checksum over the whole snapshot")
}

func TestAMalformedSnapshotIsRefusedUnderAMemoryCap(t *testing.T) {
	const memoryCap = 128 << 20 // one row with the longest list
	node := encoded(tables.Node{Ref: tables.NodeRef{ID: "n"}})
	bloated := slices.Concat([]byte{0xa2}, node[1:], []byte{6}, array(structs.MaxSyncSize, emptyMap))
	claim, site := filled[tables.Claim](), filled[tables.Site]()
	claim.Standing, site.Stage.Intent = tables.Past+1, tables.Down+1
	header := []byte(SnapshotMagic + "\x01")
	for name, tc := range map[string]struct {
		data []byte
		want string
	}{
		"no meta":         {sealFrames(frame(frameNodes, node)), "kind 3 follows one of kind 0"},
		"empty meta":      {sealFrames(frame(frameMeta), frame(frameNodes, node)), "one meta row"},
		"two metas":       {sealFrames(frame(frameMeta, emptyMap, emptyMap)), "one meta row"},
		"two levels":      {sealFrames(frame(frameMeta, emptyMap)), "header has format level 1, and its state 0"},
		"out of order":    {sealFrames(bareMeta, frame(frameNodes), frame(framePlugins)), "kind 2 follows one of kind 3"},
		"unknown frame":   {sealFrames(bareMeta, frame(99)), "kind 99"},
		"unknown field":   {sealFrames(bareMeta, frame(frameNodes, field(23), emptyMap)), "unknown field"},
		"repeated row":    {sealFrames(bareMeta, frame(frameNodes, node, node)), "1 of its rows repeat"},
		"no spec":         {sealFrames(bareMeta, frame(frameVolumes, emptyMap)), "malformed tables.Volume"},
		"unknown state":   {sealFrames(bareMeta, frame(frameClaims, encoded(claim))), "malformed tables.Claim"},
		"unknown intent":  {sealFrames(bareMeta, frame(frameSites, encoded(site))), "malformed tables.Site"},
		"empty rows":      {sealFrames(bareMeta, frame(frameAllocations, bytes.Repeat(emptyMap, 1<<20))), "malformed tables.Allocation"},
		"empty elements":  {sealFrames(bareMeta, frame(frameNodes, bytes.Repeat(bloated, 8))), "malformed tables.Node"},
		"frame too large": {append(slices.Clip(header), frameMeta, 0x10, 0, 0, 1), "over the limit of 268435456"},
		"claimed length":  {append(slices.Clip(header), frameMeta, 0x10, 0, 0, 0), "cut short"},
	} {
		t.Run(name, func(t *testing.T) {
			var err error
			used := allocated(func() { _, err = readBytes(tc.data) })
			t.Logf("%d bytes in, %d allocated", len(tc.data), used)
			assert.ErrorIs(t, err, ErrCorrupt)
			assert.ErrorContains(t, err, tc.want)
			assert.Less(t, used, memoryCap)
		})
	}
}

func TestTheDigestCoversEveryTableButNotTheClock(t *testing.T) {
	full := fullTables()
	for name, tc := range map[string]struct {
		change func(*tables.Txn)
		shows  bool
	}{
		"clock":       {func(tx *tables.Txn) { tx.Index, tx.Now = 99, 99 }, false},
		"meta":        {func(tx *tables.Txn) { tx.NextSerial() }, true},
		"plugins":     {func(tx *tables.Txn) { tx.PutPlugin(full.Plugins().First(), nil) }, true},
		"nodes":       {func(tx *tables.Txn) { tx.PutNode(full.Nodes().First(), nil) }, true},
		"volumes":     {func(tx *tables.Txn) { tx.PutVolume(full.Volumes().First(), nil) }, true},
		"allocations": {func(tx *tables.Txn) { tx.PutAllocation(full.Allocations().First(), nil) }, true},
		"claims":      {func(tx *tables.Txn) { tx.PutClaim(full.Claims().First(), nil) }, true},
		"sites":       {func(tx *tables.Txn) { tx.PutSite(full.Sites().First(), nil) }, true},
	} {
		tx := full.Begin()
		tc.change(tx)
		assert.Equal(t, tc.shows, !bytes.Equal(Digest(full), Digest(tx.Commit())), name)
	}
}

// The sections' numbers are part of the format.
const (
	framePlugins     uint8 = 2
	frameNodes       uint8 = 3
	frameVolumes     uint8 = 4
	frameAllocations uint8 = 5
	frameClaims      uint8 = 6
	frameSites       uint8 = 7
	frameResources   uint8 = 9
	frameFindings    uint8 = 10
)
