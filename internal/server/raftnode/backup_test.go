package raftnode

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/require"
)

func (r *rig) backupText(t *testing.T) string {
	var b bytes.Buffer
	require.NoError(t, r.Backup(testContext(t), &b))
	return b.String()
}

func (r *rig) restoreText(t *testing.T, backup string) error {
	return r.Restore(testContext(t), strings.NewReader(backup), readList)
}

func readList(r io.Reader) (Backup, error) {
	var entries []string
	if err := json.NewDecoder(r).Decode(&entries); err != nil {
		return Backup{}, fmt.Errorf("not valid: %w", err)
	}
	return Backup{Write: func(w io.Writer) (uint64, error) { return 0, json.NewEncoder(w).Encode(entries) }}, nil
}

func TestBackupIsExactlyTheSnapshot(t *testing.T) {
	require.Equal(t, "null\n", start(t).backupText(t))

	a, b, _ := trio(t)
	a.write(t, "one")
	require.Equal(t, "[\"one\"]\n", b.backupText(t))
	b.snapshot(t)
	require.NoError(t, b.Close())
	require.Equal(t, "[\"one\"]\n", start(t, in(b.dir), listening).backupText(t))

	_, broken := io.Pipe()
	require.NoError(t, broken.Close())
	require.ErrorIs(t, a.Backup(testContext(t), broken), io.ErrClosedPipe)
}

func TestRestoreReachesEveryServerAndRestartsLead(t *testing.T) {
	runs := make(chan context.Context, 16)
	a, b, c := trio(t, leading(func(ctx context.Context) { runs <- ctx }))
	a.write(t, "replaced")
	require.ErrorIs(t, b.restoreText(t, `[]`), ErrNotLeader)
	before := receive(t, runs)

	require.NoError(t, a.restoreText(t, `["restored"]`))
	require.Error(t, before.Err())
	receive(t, runs)
	b.write(t, "after")
	for _, r := range []*rig{a, b, c} {
		r.requireState(t, "restored", "after")
	}
	require.NoError(t, a.Close())
	ready(t, in(a.dir), listening).requireState(t, "restored", "after")
}

func TestABadBackupChangesNothing(t *testing.T) {
	r := ready(t)
	r.write(t, "kept")
	require.ErrorContains(t, r.restoreText(t, `["trunc`), "not valid")
	require.ErrorContains(t, r.restoreText(t, ``), "not valid")
	require.ErrorIs(t, r.Restore(testContext(t), iotest.ErrReader(io.ErrNoProgress), readList), io.ErrNoProgress)
	require.ErrorIs(t, r.Restore(testContext(t), nil, func(io.Reader) (Backup, error) {
		return Backup{Write: func(io.Writer) (uint64, error) { return 0, errDiskFull }}, nil
	}), errDiskFull)
	r.requireState(t, "kept")
	files, err := os.ReadDir(r.dir)
	require.NoError(t, err)
	require.Len(t, files, 2)
}

// In each of these raft.Restore would panic.
func TestRestoreNeverPanics(t *testing.T) {
	t.Run("the FSM refuses what was verified", func(t *testing.T) {
		cause := errors.New("out of memory")
		r := ready(t, on(&listFSM{beforeRestore: func() error { return cause }}))
		require.ErrorIs(t, r.restoreText(t, `[]`), cause)
		require.ErrorIs(t, r.Err(), cause)
	})
	t.Run("the copy cannot be read back", func(t *testing.T) {
		var disk faultyDisk
		r := ready(t, disk.option)
		disk.fail("Open")
		require.ErrorIs(t, r.restoreText(t, `[]`), errDiskFull)
	})
	t.Run("the node is closed meanwhile", func(t *testing.T) {
		g := newGate()
		r := ready(t, on(&listFSM{beforeRestore: func() error { g.pass(); return nil }}))
		restored := background(func() error { return r.restoreText(t, `["new"]`) })
		receive(t, g.reached)
		closed := background(r.Close)
		require.ErrorIs(t, receive(t, restored), ErrUnknownOutcome)
		g.open()
		require.NoError(t, receive(t, closed))
		ready(t, in(r.dir)).requireState(t, "new")
	})
}
