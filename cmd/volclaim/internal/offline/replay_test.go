package offline

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/cmd/volclaim/internal/cli"
	"github.com/volclaim/volclaim/cmd/volclaim/internal/cli/clitest"
	"github.com/volclaim/volclaim/fsm"
	"github.com/volclaim/volclaim/structs"
)

const incidentDir = "../../../../fsm/replay/testdata/incident"

type historyJSON struct {
	Steps []historyRecord
	position
	Notes []string
	Error string
}

// changedIncident returns a copy of the incident with a changed log, and the
// index of its snapshot.
func changedIncident(t *testing.T, change func(logs *raftboltdb.BoltStore, snapshot uint64) error) (string, uint64) {
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, os.DirFS(incidentDir)))
	snapshot := clitest.Parsed[position](t, program.Printed(t, "replay", dir, "--digest", "--json")).CommittedIndex
	logs, err := raftboltdb.NewBoltStore(filepath.Join(dir, "raft.db"))
	require.NoError(t, err)
	require.NoError(t, change(logs, snapshot))
	require.NoError(t, logs.Close())
	return dir, snapshot
}

func TestReplayPrintsTheHistory(t *testing.T) {
	text := program.Printed(t, "replay", incidentDir)
	for _, want := range []string{
		`plan: place "db-1" on "n1"`, `-> claim of "db-1" on "default/db" at "n1" is mounted`, "is mounted and leaving",
		"-> refused as in-use: ", "(snapshot at index ", "may be uncommitted",
	} {
		assert.Contains(t, text, want)
	}

	one := program.Printed(t, "replay", incidentDir, "--volume", "db")
	for _, want := range []string{"the backend is busy", `node "n1" is down`, `delete allocation "db-1"`} {
		assert.Contains(t, one, want)
	}
	assert.NotContains(t, one, "assets")
	assert.Equal(t, one, program.Printed(t, "replay", incidentDir, "--volume", "default/db"))
	assert.Contains(t, program.Printed(t, "replay", incidentDir, "--volume", "d"), `No volume is called "d".`)
}

func TestReplayToAnIndex(t *testing.T) {
	digests, err := os.ReadFile(incidentDir + ".digests")
	require.NoError(t, err)
	var index, digest string
	for line := range strings.Lines(string(digests)) {
		index, digest, _ = strings.Cut(line, " ")
		assert.Equal(t, digest, program.Printed(t, "replay", incidentDir, "--digest", "--to", index))
	}
	assert.Equal(t, digest, program.Printed(t, "replay", incidentDir, "--digest"))
	assert.Equal(t, strings.TrimSpace(digest), clitest.Parsed[struct{ Digest string }](t, program.Printed(t, "replay", incidentDir, "--digest", "--json")).Digest)

	early := clitest.Parsed[historyJSON](t, program.Printed(t, "replay", incidentDir, "--to", "7", "--json"))
	assert.Equal(t, position{7, 7}, early.position)
	assert.Equal(t, uint64(7), early.Steps[len(early.Steps)-1].Index)
	assert.Empty(t, early.Notes)
	assert.Empty(t, clitest.Parsed[historyJSON](t, program.Printed(t, "replay", incidentDir, "--to", "0", "--json")).Steps)

	_, message := program.Refused(t, "replay", incidentDir, "--to", "9999")
	assert.Contains(t, message, "the last index is "+index)
}

func TestReplayOfACompactedLog(t *testing.T) {
	dir, snapshot := changedIncident(t, func(logs *raftboltdb.BoltStore, _ uint64) error { return logs.DeleteRange(1, 6) })
	steps := clitest.Parsed[historyJSON](t, program.Printed(t, "replay", dir, "--json")).Steps
	assert.Equal(t, historyRecord{Kind: "gap", Index: 1, Through: 6, Unapplied: true, LogBegins: 7}, steps[0])
	for _, step := range steps[1:] {
		for _, batch := range step.Batches {
			assert.Equal(t, step.Index <= snapshot, batch.Result == "unknown", "at index %d", step.Index)
		}
	}
	text := program.Printed(t, "replay", dir, "--volume", "db")
	assert.Contains(t, text, "entries 1 to 6 are not in the log")
	assert.Contains(t, text, "the backend is busy")
	assert.Contains(t, program.Printed(t, "replay", dir, "--to", fmt.Sprint(snapshot)), "(snapshot at index")

	for _, to := range []string{"3", "10"} {
		for _, mode := range []string{"--digest", "--json"} {
			_, message := program.Refused(t, "replay", dir, "--to", to, mode)
			assert.Contains(t, message, fmt.Sprintf("the state at index %s is no longer known, and the next that is known is at index %d", to, snapshot))
		}
	}
}

func TestReplayShowsAVolumeWhereTheLogBegins(t *testing.T) {
	dir, snapshot := changedIncident(t, func(logs *raftboltdb.BoltStore, snapshot uint64) error { return logs.DeleteRange(1, snapshot) })
	text := program.Printed(t, "replay", dir, "--volume", "db")
	assert.Contains(t, text, fmt.Sprintf("(the log begins at index %d)\n(snapshot at index %d)\nvolume \"default/db\": in use", snapshot+1, snapshot))
	steps := clitest.Parsed[historyJSON](t, program.Printed(t, "replay", dir, "--volume", "db", "--json")).Steps
	require.Len(t, steps[1].Volumes, 1)
	assert.Equal(t, structs.ClaimMounted, steps[1].Volumes[0].Claims[0].State)
}

func TestReplayFromAnIndex(t *testing.T) {
	compacted, _ := changedIncident(t, func(logs *raftboltdb.BoltStore, _ uint64) error { return logs.DeleteRange(1, 6) })
	for _, dir := range []string{incidentDir, compacted} {
		for _, filter := range []string{"--json", "--volume=db"} {
			all := clitest.Parsed[historyJSON](t, program.Printed(t, "replay", dir, "--json", filter)).Steps
			for _, from := range []uint64{9, 40, 41, 50} {
				want := slices.DeleteFunc(slices.Clone(all), func(r historyRecord) bool { return r.Index < from })
				assert.Equal(t, want, clitest.Parsed[historyJSON](t, program.Printed(t, "replay", dir, "--json", filter, "--from", fmt.Sprintf("%04d", from))).Steps)
			}
		}
	}
	_, message := program.Refused(t, "replay", incidentDir, "--from", "9", "--to", "8")
	assert.Contains(t, message, "--from 9 is past the end")
	_, message = program.Refused(t, "replay", incidentDir, "--from", "-1")
	assert.Contains(t, message, "a whole number")
}

func TestReplayVerifies(t *testing.T) {
	assert.Contains(t, program.Printed(t, "replay", incidentDir, "--verify"), "Sound up to index")

	// The log no longer leads to the snapshot.
	dir, snapshot := changedIncident(t, func(logs *raftboltdb.BoltStore, snapshot uint64) error {
		var log raft.Log
		require.NoError(t, logs.GetLog(snapshot, &log))
		entry, err := fsm.Encode(time.Unix(1, 0), structs.UpsertNode{ID: "stranger"})
		require.NoError(t, err)
		log.Data = entry
		return logs.StoreLog(&log)
	})
	output, _ := program.Exited(t, cli.Failed, "replay", dir, "--verify")
	assert.Contains(t, output, fmt.Sprintf("Fault at index %d: the snapshot has digest", snapshot))
	program.Printed(t, "replay", dir, "--verify", "--to", fmt.Sprint(snapshot-1))
	assert.Contains(t, program.Printed(t, "replay", dir, "--verify", "--from", fmt.Sprint(snapshot+1), "--json"), `"sound": true`)
}

func TestReplayStopsAtDamage(t *testing.T) {
	dir, snapshot := changedIncident(t, func(logs *raftboltdb.BoltStore, snapshot uint64) error {
		return logs.StoreLog(&raft.Log{Index: snapshot + 2, Data: []byte(`{"the":"host's"}`)})
	})
	output, message := program.Refused(t, "replay", dir, "--json")
	assert.Contains(t, message, fmt.Sprintf("at index %d", snapshot+2))
	assert.Contains(t, message, "unwrap functions")
	history := clitest.Parsed[historyJSON](t, output)
	assert.Equal(t, snapshot+1, history.Index)
	assert.Contains(t, history.Error, "damaged")
	program.Printed(t, "replay", dir, "--to", fmt.Sprint(snapshot+1))
}

func TestADirectoryInUse(t *testing.T) {
	dir := t.TempDir()
	logs, err := raftboltdb.NewBoltStore(filepath.Join(dir, "raft.db"))
	require.NoError(t, err)
	defer func() { assert.NoError(t, logs.Close()) }()
	for _, command := range []string{"replay", "explain"} {
		_, message := program.Refused(t, command, dir)
		assert.Contains(t, message, "a running server holds the directory")
	}
}

func TestNoSecretAndNoControlCharacterIsPrinted(t *testing.T) {
	const hostile = "x\x1b[2J\r\n\x7f\u009b\u202e\u2066\u2028\U000e0041é"
	dir, _ := changedIncident(t, func(logs *raftboltdb.BoltStore, _ uint64) error {
		last, err := logs.LastIndex()
		require.NoError(t, err)
		entry, err := fsm.Encode(time.Unix(1, 0),
			structs.Register{ID: hostile, Plugin: "disks", ExternalID: hostile, MountFlags: structs.MountFlags{"hunter2"}},
			structs.Plan{Place: []structs.Placement{{
				Allocation: structs.Allocation{ID: hostile, Job: hostile, Node: "n2"}, Volumes: []structs.VolumeRequest{{ID: hostile}},
			}}})
		require.NoError(t, err)
		return logs.StoreLog(&raft.Log{Index: last + 1, Data: entry})
	})
	_, notFound := program.Refused(t, "explain", filepath.Join(dir, hostile))
	asJSON := program.Printed(t, "explain", dir, hostile, "--json")
	assert.Equal(t, hostile, clitest.Parsed[explanation](t, asJSON).Volumes[0].Claims[0].Allocation)
	for _, output := range []string{
		notFound, asJSON, program.Printed(t, "explain", dir), program.Printed(t, "explain", dir, "--json"),
		program.Printed(t, "replay", dir), program.Printed(t, "replay", dir, "--json"),
	} {
		assert.NotContains(t, output, "hunter")
		assert.Contains(t, output, `\u202e`)
		assert.Contains(t, output, "é")
		assert.False(t, strings.ContainsAny(output, "\x1b\r\x7f\u009b\u202e\u2066\u2028\U000e0041"), "%q", output)
	}
}
