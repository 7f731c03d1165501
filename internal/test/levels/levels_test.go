package levels

import (
	"bytes"
	"compress/gzip"
	"encoding/hex"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/fxamacker/cbor/v2"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/fsm"
	"github.com/volclaim/volclaim/state"
)

// recordedLog begins at index 1, on the empty state.
type recordedLog struct {
	Name    string
	Entries []recordedEntry
}

type recordedEntry struct {
	_    struct{} `cbor:",toarray"`
	Data []byte

	// Outcome has the reason of each refusal and the nodes that a sync kept. It
	// leaves out messages, whose wording may change.
	Outcome string

	// Digest is the start of the digest after the entry. Two bytes are enough, as a
	// state that has gone astray must match again after every later entry.
	Digest []byte

	// Snapshot is the state after the entry, for a few entries.
	Snapshot []byte
}

func TestRecordedLogs(t *testing.T) {
	paths, err := filepath.Glob("testdata/level*.cbor.gz")
	require.NoError(t, err)
	require.NotEmpty(t, paths)
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) {
			logs := readCorpus(t, path)
			require.NotEmpty(t, logs)
			for _, log := range logs {
				replay(t, log)
			}
		})
	}
}

func readCorpus(t *testing.T, path string) []recordedLog {
	packed, err := os.ReadFile(path)
	require.NoError(t, err)
	unpacked, err := gzip.NewReader(bytes.NewReader(packed))
	require.NoError(t, err)
	data, err := io.ReadAll(unpacked)
	require.NoError(t, err)
	var logs []recordedLog
	require.NoError(t, cbor.Unmarshal(data, &logs))
	return logs
}

// replay stops at the first entry that differs, since all that follows would too.
// After a recorded snapshot, it goes on from that snapshot alone.
func replay(t *testing.T, log recordedLog) {
	machine := fsm.New()
	for i, want := range log.Entries {
		at := position{log.Name, uint64(i + 1), want.Data}
		got := apply(t, machine, at)
		require.Equal(t, want.Outcome, got.Outcome, "the outcome of %v", at)
		require.Equal(t, want.Digest, got.Digest, "the digest after %v", at)
		requireSameEncoding(t, at)
		if want.Snapshot != nil {
			require.Equal(t, want.Snapshot, snapshotOf(t, machine), "the snapshot after %v", at)
			machine = fsm.New()
			require.NoError(t, machine.Restore(io.NopCloser(bytes.NewReader(want.Snapshot))), "the snapshot after %v", at)
		}
	}
}

// position is an entry and its place in the corpus.
type position struct {
	log   string
	index uint64
	data  []byte
}

func (p position) String() string {
	batches, _ := fsm.Decode(p.index, p.data)
	return fmt.Sprintf("entry %d of %s: %v", p.index, p.log, batches)
}

func apply(t *testing.T, machine *fsm.FSM, at position) recordedEntry {
	outcomes, err := machine.ApplyAt(at.index, at.data)
	require.NoError(t, err, at)
	snap, err := machine.Store().Snapshot()
	require.NoError(t, err, at)
	digest, err := hex.DecodeString(fsm.Digest(snap)[:4])
	require.NoError(t, err, at)
	return recordedEntry{Data: at.data, Outcome: describe(outcomes), Digest: digest}
}

func describe(outcomes []state.Outcome) string {
	var text string
	for i, o := range outcomes {
		if o.Refusal != nil {
			text += fmt.Sprintf("batch %d is refused as %s. ", i, string(o.Refusal.Reason))
		}
		if len(o.Result.KeptNodes) > 0 {
			text += fmt.Sprintf("batch %d keeps %q. ", i, o.Result.KeptNodes)
		}
	}
	return text
}

func snapshotOf(t *testing.T, machine *fsm.FSM) []byte {
	snap, err := machine.Store().Snapshot()
	require.NoError(t, err)
	var stream bytes.Buffer
	require.NoError(t, fsm.WriteSnapshot(&stream, snap))
	return stream.Bytes()
}

// requireSameEncoding checks that this release writes the entry's commands as the
// recording release did, which is what lets that release read them.
func requireSameEncoding(t *testing.T, at position) {
	const levelAt, checksumBytes = 2, 4
	batches, err := fsm.Decode(at.index, at.data)
	require.NoError(t, err, at)
	again := []byte("VC\x00")
	for _, b := range batches {
		entry, err := fsm.Encode(b.At, b.Commands...)
		require.NoError(t, err, at)
		again[levelAt] = max(again[levelAt], entry[levelAt])
		again = append(again, entry[levelAt+1:len(entry)-checksumBytes]...)
	}
	require.Equal(t, at.data[:len(at.data)-checksumBytes], again, "the encoding of %v", at)
}
