package main

import (
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
	"github.com/stretchr/testify/require"
)

func TestGuest(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, run(t.Context(), dir, t.Output()))

	for _, id := range serverIDs {
		snapshots, err := raft.NewFileSnapshotStore(filepath.Join(dir, id), 1, io.Discard)
		require.NoError(t, err)
		kept, err := snapshots.List()
		require.NoError(t, err)
		require.Len(t, kept, 1)

		store, err := raftboltdb.NewBoltStore(filepath.Join(dir, id, "raft.db"))
		require.NoError(t, err)
		last, err := store.LastIndex()
		require.NoError(t, err)
		require.NoError(t, store.Close())
		require.Greater(t, last, kept[0].Index, "%s has entries after its snapshot", id)
	}
}

func TestUsedDirectoryIsRefused(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "notes"), nil, 0o600))
	require.ErrorContains(t, run(t.Context(), dir, t.Output()), "is not empty")
}
