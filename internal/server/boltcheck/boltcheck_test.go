package boltcheck

import (
	"bytes"
	"encoding/binary"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.etcd.io/bbolt"
)

func TestPages(t *testing.T) {
	path := filepath.Join(t.TempDir(), "db")
	db, err := bbolt.Open(path, 0o600, nil)
	require.NoError(t, err)
	defer func() { assert.NoError(t, db.Close()) }()
	require.NoError(t, db.Update(func(tx *bbolt.Tx) error {
		bucket, err := tx.CreateBucket([]byte("logs"))
		for i := uint64(0); i < 500 && err == nil; i++ {
			err = bucket.Put(binary.BigEndian.AppendUint64(nil, i), make([]byte, 200))
		}
		return err
	}))
	file, err := os.ReadFile(path)
	require.NoError(t, err)

	require.NoError(t, db.View(func(tx *bbolt.Tx) error {
		size := int64(len(file))
		assert.NoError(t, Pages(tx, bytes.NewReader(file), size))
		assert.ErrorContains(t, Pages(tx, bytes.NewReader(file), tx.Size()-1), "cut short")

		root := uint64(tx.Bucket([]byte("logs")).Root())
		binary.NativeEndian.PutUint64(file[int(root)*db.Info().PageSize+24:], root) // its first link
		assert.ErrorIs(t, Pages(tx, bytes.NewReader(file), size), errNotATree)
		return nil
	}))
}
