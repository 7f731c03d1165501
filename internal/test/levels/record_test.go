package levels

import (
	"bytes"
	"compress/gzip"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/fxamacker/cbor/v2"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/fsm"
	"github.com/volclaim/volclaim/internal/sim"
	"github.com/volclaim/volclaim/internal/sim/rig"
	"github.com/volclaim/volclaim/internal/sim/scenario"
	"github.com/volclaim/volclaim/structs"
)

var record = flag.Bool("record", false, "record the corpus of the newest format level, if it has none")

func TestRecord(t *testing.T) {
	if !*record {
		t.Skip("run with -record to freeze a new format level")
	}
	path := fmt.Sprintf("testdata/level%d.cbor.gz", structs.FormatLevel)
	require.NoFileExists(t, path, "a level is recorded only once")

	const seeds, longestHistory = 200, 150
	var logs []recordedLog
	for seed := range uint64(seeds) {
		history := sim.RunWith(seed, sim.Options{Without: []sim.Theme{sim.Restores}})
		require.NoError(t, history.Err)
		simulated := history.Log()
		simulated = simulated[:min(len(simulated), longestHistory)] // a longer one is mostly retries
		logs = append(logs,
			recordLog(t, fmt.Sprint("simulator seed ", seed), simulated, seed%2 == 0),
			recordLog(t, fmt.Sprint("host seed ", seed), runHost(t, seed), seed%2 == 0))
	}

	for _, pattern := range []string{"testdata/*.scenario", "../../../state/testdata/*.scenario", "../../../volclaimtest/testdata/scenarios/*/*.scenario"} {
		paths, err := filepath.Glob(pattern)
		require.NoError(t, err)
		for _, path := range paths {
			played := playScenario(t, path)
			if played == nil {
				continue
			}
			logs = append(logs, recordLog(t, filepath.Base(path), played[:min(len(played), longestHistory)], false))
		}
	}

	var packed bytes.Buffer
	packer, err := gzip.NewWriterLevel(&packed, gzip.BestCompression)
	require.NoError(t, err)
	require.NoError(t, cbor.NewEncoder(packer).Encode(logs))
	require.NoError(t, packer.Close())
	require.Less(t, packed.Len(), 3_000_000)
	require.NoError(t, os.WriteFile(path, packed.Bytes(), 0o644))
}

// playScenario returns nil for a scenario that restores a backup, which has no single log.
func playScenario(t *testing.T, path string) [][]byte {
	s, err := scenario.ReadFile(path)
	require.NoError(t, err)
	r := rig.New(rig.Config{})
	defer r.Close()
	require.NoError(t, s.Play(r, nil))
	if uint64(len(r.Log())) != r.Snapshot().Index() {
		return nil
	}
	return r.Log()
}

func recordLog(t *testing.T, name string, entries [][]byte, withSnapshot bool) recordedLog {
	log, machine := recordedLog{Name: name}, fsm.New()
	for i, data := range entries {
		entry := apply(t, machine, position{name, uint64(i + 1), data})
		if withSnapshot && i == len(entries)/2 {
			entry.Snapshot = snapshotOf(t, machine)
		}
		log.Entries = append(log.Entries, entry)
	}
	return log
}
