// Package nomadtest builds small Nomad snapshots for tests.
package nomadtest

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"fmt"
	"testing"

	"github.com/hashicorp/go-msgpack/v2/codec"
	"github.com/stretchr/testify/require"
)

// Fields is a struct, as Nomad encodes one.
type Fields = map[string]any

// Record is one record of state.bin.
type Record struct {
	Type  byte
	Value any
}

// The types of record.
const (
	Node       = 0
	Allocation = 4
	Plugin     = 17
	Volume     = 18
)

// State returns a state.bin.
func State(t testing.TB, records ...Record) []byte {
	var state bytes.Buffer
	handle := new(codec.MsgpackHandle)
	handle.Canonical = true
	encoder := codec.NewEncoder(&state, handle)
	require.NoError(t, encoder.Encode(Fields{}))
	for _, r := range records {
		state.WriteByte(r.Type)
		require.NoError(t, encoder.Encode(r.Value))
	}
	return state.Bytes()
}

// File is a member of an archive.
type File struct {
	Name    string
	Content []byte
}

// Files returns the members of a snapshot at index 42.
func Files(state []byte) []File {
	meta := []byte(`{"Version":1,"Index":42,"Term":2}`)
	sums := fmt.Appendf(nil, "%x  meta.json\n%x  state.bin\n", sha256.Sum256(meta), sha256.Sum256(state))
	return []File{{"meta.json", meta}, {"state.bin", state}, {"SHA256SUMS", sums}}
}

// Tar returns an archive.
func Tar(t testing.TB, files ...File) []byte {
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for _, f := range files {
		require.NoError(t, w.WriteHeader(&tar.Header{Name: f.Name, Mode: 0o600, Size: int64(len(f.Content))}))
		_, err := w.Write(f.Content)
		require.NoError(t, err)
	}
	require.NoError(t, w.Close())
	return archive.Bytes()
}

// Gzip compresses data.
func Gzip(t testing.TB, data []byte) []byte {
	var zipped bytes.Buffer
	w := gzip.NewWriter(&zipped)
	_, err := w.Write(data)
	require.NoError(t, err)
	require.NoError(t, w.Close())
	return zipped.Bytes()
}

// Snapshot returns a whole snapshot file.
func Snapshot(t testing.TB, records ...Record) []byte {
	return Gzip(t, Tar(t, Files(State(t, records...))...))
}
