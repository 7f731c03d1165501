package nomad

import (
	"archive/zip"
	"bufio"
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc64"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

// statePatterns are where a directory may have a snapshot's state.bin. The directory
// is the snapshot's own, or one above it, up to the one that holds a data directory.
var statePatterns = []string{
	stateFile, "*/" + stateFile, "snapshots/*/" + stateFile, "*/snapshots/*/" + stateFile,
	"*/raft/snapshots/*/" + stateFile, "*/server/raft/snapshots/*/" + stateFile,
}

// Recognize reports whether a file or a directory is one for [Open]. It goes by
// content, and is false for whatever it cannot read.
func Recognize(source string) bool {
	source = directoryOfLog(source)
	info, err := os.Stat(source)
	if err != nil {
		return false
	}
	if info.IsDir() {
		dir := os.DirFS(source)
		return len(stateFiles(dir)) > 0 || isServerDirectory(dir)
	}
	return recognized(headOf(os.DirFS(filepath.Dir(source)), filepath.Base(source)))
}

// Open explains the volumes of Nomad's state, in any of the forms that the package
// comment lists. progress is told how many bytes of a file have been read.
func Open(ctx context.Context, source string, progress func(done, total uint64)) (*Snapshot, error) {
	source = directoryOfLog(source)
	a := &archive{budget: &budget{ctx: ctx, progress: progress}}
	info, err := os.Stat(source)
	if err != nil {
		return nil, err
	}
	if info.IsDir() {
		return a.result(a.readDirectory(os.DirFS(source), a.budget.count))
	}

	file, err := os.Open(source)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	a.budget.size = info.Size()
	dir := os.DirFS(filepath.Dir(source))
	head := headOf(dir, filepath.Base(source))
	if isZip(head) {
		return a.result(a.readZip(file, info.Size()))
	}
	// A description that gives another size belongs to another file.
	if meta, err := readMeta(dir, "."); err == nil && isState(head) && meta.Size == info.Size() {
		return a.result(a.readSnapshotFolder(dir, filepath.Base(source), a.budget.count))
	}
	return a.result(a.readStream(a.budget.count(file)))
}

// directoryOfLog lets a raft log stand for the directory that it is in.
func directoryOfLog(source string) string {
	if filepath.Base(source) == "raft.db" {
		return filepath.Dir(source)
	}
	return source
}

// isServerDirectory knows a server's directory by its layout, even before the
// first snapshot. A raft directory alone could be anyone's.
func isServerDirectory(dir fs.FS) bool {
	_, err := fs.Stat(dir, "server/raft")
	return err == nil
}

// headOf returns the start of a regular file, or nil. Opening a pipe could block for ever.
func headOf(dir fs.FS, name string) []byte {
	if info, err := fs.Stat(dir, name); err != nil || !info.Mode().IsRegular() {
		return nil
	}
	file, err := dir.Open(name)
	if err != nil {
		return nil
	}
	defer func() { _ = file.Close() }()
	head, _ := bufio.NewReader(file).Peek(headSize) // a short file gives what it has
	return head
}

// stateFiles returns the state.bin of each finished snapshot of Nomad's in dir.
func stateFiles(dir fs.FS) []string {
	for _, pattern := range statePatterns {
		found, _ := fs.Glob(dir, pattern) // the pattern is well formed
		found = slices.DeleteFunc(found, func(name string) bool {
			return strings.HasSuffix(path.Dir(name), ".tmp") || !isState(headOf(dir, name))
		})
		if len(found) > 0 {
			return found
		}
	}
	return nil
}

// readZip reads the snapshot's folder or the one snapshot file in a zip archive.
func (a *archive) readZip(file io.ReaderAt, size int64) error {
	zipped, err := zip.NewReader(countedAt{a.budget, file}, size)
	if err != nil {
		return fmt.Errorf("the zip archive is damaged or cut short: %w", err)
	}
	if len(zipped.File) > maxZipFiles {
		return fmt.Errorf("%w: the zip archive holds more than %d files; unpack it first", ErrLimit, maxZipFiles)
	}
	if len(stateFiles(zipped)) > 0 {
		return a.readDirectory(zipped, a.budget.limit)
	}
	var found []string
	for _, member := range zipped.File {
		const encrypted = 1
		if member.Flags&encrypted != 0 {
			return errors.New("the zip archive has a password; unpack it first")
		}
		if head := headOf(zipped, member.Name); isGzip(head) || isTar(head) || isState(head) {
			found = append(found, member.Name)
		}
	}
	switch {
	case len(found) == 0:
		return errors.New("the zip archive holds no .snap file and no state.bin; if it holds a backup or a directory of volclaim, unpack it first")
	case len(found) > 1:
		return fmt.Errorf("the zip archive holds %d files that may be snapshots, such as %q and %q; unpack it, and give one", len(found), found[0], found[1])
	}
	member, err := zipped.Open(found[0])
	if err != nil {
		return err
	}
	defer func() { _ = member.Close() }()
	return a.readStream(a.budget.limit(member))
}

// readDirectory reads the newest snapshot in dir. meter holds a file to the budget.
func (a *archive) readDirectory(dir fs.FS, meter func(io.Reader) io.Reader) error {
	found := stateFiles(dir)
	if len(found) == 0 {
		return errors.New("if this is Nomad's directory, the server has not written a snapshot yet: use `nomad operator snapshot save`. " +
			"If it is volclaim's, give its subdirectory server/raft")
	}
	var newest string
	for _, name := range found {
		meta, err := readMeta(dir, path.Dir(name))
		if errors.Is(err, fs.ErrNotExist) && len(found) == 1 {
			newest = name
			break
		}
		if err != nil {
			return fmt.Errorf("snapshot %q: %w", path.Dir(name), err)
		}
		if newest == "" || meta.Index > a.meta.Index {
			newest, a.meta = name, meta
		}
	}
	if folder := path.Dir(newest); len(found) > 1 || path.Base(path.Dir(folder)) == "snapshots" {
		a.notes = append(a.notes, fmt.Sprintf("This is the directory's newest snapshot, %q. The log's later entries are left out; "+
			"`nomad operator snapshot save` includes them.", folder))
	}
	return a.readSnapshotFolder(dir, newest, meter)
}

// readSnapshotFolder reads a state.bin, and checks it against the files beside it:
// raft's checksum in meta.json, or the SHA256SUMS of a .snap file that was unpacked.
func (a *archive) readSnapshotFolder(dir fs.FS, name string, meter func(io.Reader) io.Reader) error {
	meta, err := readMeta(dir, path.Dir(name))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	sums, err := readSmallFile(dir, path.Join(path.Dir(name), sumsFile))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	file, err := dir.Open(name)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	if a.budget.size == 0 {
		a.budget.size = meta.Size
	}

	crc, sha := crc64.New(crc64.MakeTable(crc64.ECMA)), sha256.New()
	if err := a.readState(io.TeeReader(meter(file), io.MultiWriter(crc, sha)), unknownSize); err != nil {
		return err
	}
	a.meta, a.verified = meta, meta.CRC != nil || sums != nil
	switch {
	case meta.CRC != nil && !bytes.Equal(meta.CRC, crc.Sum(nil)):
		return badChecksum(stateFile, metaFile)
	case sums != nil && !strings.EqualFold(listedSum(sums, stateFile), hex.EncodeToString(sha.Sum(nil))):
		return badChecksum(stateFile, sumsFile)
	}
	return nil
}

// description is what is needed of meta.json.
type description struct {
	Index uint64
	Size  int64
	CRC   []byte // only in a raft directory
}

func readMeta(dir fs.FS, folder string) (description, error) {
	text, err := readSmallFile(dir, path.Join(folder, metaFile))
	if err != nil {
		return description{}, err
	}
	return parseMeta(text)
}

func parseMeta(text []byte) (meta description, _ error) {
	if json.Unmarshal(text, &meta) != nil {
		return description{}, fmt.Errorf("its %s is damaged", metaFile)
	}
	return meta, nil
}

func readSmallFile(dir fs.FS, name string) ([]byte, error) {
	info, err := fs.Stat(dir, name)
	switch {
	case err != nil:
		return nil, err
	case !info.Mode().IsRegular():
		return nil, fmt.Errorf("its %s is not a regular file", path.Base(name))
	case info.Size() > maxSmallFile || info.Size() < 0:
		return nil, fmt.Errorf("%w: its %s has %d bytes", ErrLimit, path.Base(name), info.Size())
	}
	return fs.ReadFile(dir, name)
}
