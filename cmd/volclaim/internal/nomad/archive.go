package nomad

import (
	"archive/tar"
	"bufio"
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"math"
	"path"
	"strings"
)

const (
	metaFile  = "meta.json"
	stateFile = "state.bin"
	sumsFile  = "SHA256SUMS"
)

const (
	headSize    = 512           // how much of a file tells its form
	unknownSize = math.MaxInt64 // of a state.bin that ends when its stream does
)

// ErrJSON is the error for a JSON dump in place of a snapshot.
var ErrJSON = errors.New("this is JSON, and the .snap file is needed: since Nomad 1.3, the output of " +
	"`nomad operator snapshot state` and of the HTTP API holds no claims. Give the file that `nomad operator snapshot save` writes")

var errNoTar = errors.New("it holds no tar archive and no state.bin; if it is a compressed backup of volclaim, unpack it first")

func recognized(head []byte) bool {
	return isGzip(head) || isTar(head) || isZip(head) || isState(head) || isJSON(head)
}

// isState looks for the header of state.bin, which is an empty map.
func isState(head []byte) bool { return bytes.HasPrefix(head, []byte{0x80}) }
func isZip(head []byte) bool   { return bytes.HasPrefix(head, []byte("PK\x03\x04")) }
func isGzip(head []byte) bool  { return bytes.HasPrefix(head, []byte{0x1f, 0x8b}) }
func isTar(head []byte) bool   { return len(head) > 257 && bytes.HasPrefix(head[257:], []byte("ustar")) }

// isJSON sees past a byte-order mark, and past the zero bytes of UTF-16, in
// which some shells save a command's output.
func isJSON(head []byte) bool {
	for _, mark := range []string{"\xef\xbb\xbf", "\xff\xfe", "\xfe\xff"} {
		if rest, ok := bytes.CutPrefix(head, []byte(mark)); ok {
			head = bytes.ReplaceAll(rest, []byte{0}, nil)
		}
	}
	head = bytes.TrimSpace(head)
	return len(head) > 0 && (head[0] == '{' || head[0] == '[')
}

// Read is [Open] for a stream, which cannot be a zip archive.
func Read(ctx context.Context, file io.Reader) (*Snapshot, error) {
	a := &archive{budget: &budget{ctx: ctx}}
	return a.result(a.readStream(a.budget.count(file)))
}

// archive gathers the parts of a snapshot, however they were packed.
type archive struct {
	budget   *budget
	meta     description
	records  *records
	verified bool // a checksum covers state.bin
	notes    []string

	// These are for a tar archive.
	sums     map[string]string // of the files that were read
	wantSums []byte
}

// result explains what was read, unless reading it failed.
func (a *archive) result(err error) (*Snapshot, error) {
	switch {
	case a.budget.ctx.Err() != nil:
		return nil, a.budget.ctx.Err()
	case errors.Is(err, ErrJSON):
		return nil, err
	case errors.Is(err, io.ErrUnexpectedEOF), errors.Is(err, io.EOF):
		return nil, errors.New("reading a Nomad snapshot: it is cut short")
	case err != nil:
		return nil, fmt.Errorf("reading a Nomad snapshot: %w", err)
	}
	if !a.verified {
		a.notes = append(a.notes, "A state.bin alone has no checksum. If it was cut short between two records, the later ones are missing.")
	}
	return &Snapshot{Index: cmp.Or(a.meta.Index, a.records.index), Volumes: load(a.records).explain(), Notes: a.notes}, nil
}

// readStream reads a tar archive or a state.bin, beneath any layers of gzip. A
// .snap file has one such layer, and people add another to attach it to a report.
func (a *archive) readStream(packed io.Reader) error {
	for range maxLayers + 1 {
		stream := bufio.NewReader(packed)
		head, err := stream.Peek(headSize)
		switch {
		case err != nil && !errors.Is(err, io.EOF):
			return err
		case isJSON(head):
			return ErrJSON
		case isState(head):
			return a.readState(stream, unknownSize)
		case isTar(head):
			return a.readTar(stream)
		case !isGzip(head):
			return errNoTar
		}
		unzipped, err := gzip.NewReader(stream)
		if err != nil {
			return err
		}
		packed = a.budget.limit(unzipped)
	}
	return fmt.Errorf("%w: it is compressed more than %d times over", ErrLimit, maxLayers)
}

func (a *archive) readState(content io.Reader, size int64) (err error) {
	a.records, err = readRecords(newDecoder(content, size, a.budget))
	return err
}

func (a *archive) readTar(stream io.Reader) error {
	a.sums = map[string]string{}
	files := tar.NewReader(stream)
	for count := 0; ; count++ {
		header, err := files.Next()
		switch {
		case errors.Is(err, io.EOF):
			return a.verify(stream)
		case err != nil:
			return err
		case count == maxFiles:
			return fmt.Errorf("%w: it holds more than %d files, where a snapshot has three; if it is an archive of a raft directory, unpack it first", ErrLimit, maxFiles)
		case header.Size > maxStateBytes:
			return fmt.Errorf("%w: it holds a file of %d bytes, and %d GiB is the most", ErrLimit, header.Size, maxStateBytes>>30)
		}
		// A sparse file grows inside the tar reader, so that needs a limit too.
		if err := a.readFile(path.Clean(header.Name), header.Size, a.budget.limit(files)); err != nil {
			return err
		}
	}
}

func (a *archive) readFile(name string, size int64, content io.Reader) (err error) {
	switch {
	case name != metaFile && name != stateFile && name != sumsFile:
		return nil
	case a.sums[name] != "":
		return fmt.Errorf("it holds %s twice", name)
	case name != stateFile && size > maxSmallFile:
		return fmt.Errorf("%w: its %s has %d bytes", ErrLimit, name, size)
	}
	sum := sha256.New()
	content = io.TeeReader(content, sum)
	switch name {
	case stateFile:
		err = a.readState(content, size)
	case sumsFile:
		a.wantSums, err = io.ReadAll(content)
	case metaFile:
		var text []byte
		text, err = io.ReadAll(content)
		if err == nil {
			a.meta, err = parseMeta(text)
		}
	}
	a.sums[name] = hex.EncodeToString(sum.Sum(nil))
	return err
}

func (a *archive) verify(rest io.Reader) error {
	if _, err := io.Copy(io.Discard, rest); err != nil { // gzip's own checksum comes last
		return err
	}
	for _, name := range []string{stateFile, metaFile, sumsFile} {
		if a.sums[name] == "" {
			return fmt.Errorf("it holds no %s; if it is an archive of a raft directory, unpack it first", name)
		}
	}
	for _, name := range []string{stateFile, metaFile} {
		if !strings.EqualFold(listedSum(a.wantSums, name), a.sums[name]) {
			return badChecksum(name, sumsFile)
		}
	}
	a.verified = true
	return nil
}

// listedSum returns what the text of SHA256SUMS says of a file.
func listedSum(sums []byte, name string) string {
	for line := range strings.Lines(string(sums)) {
		if fields := strings.Fields(line); len(fields) == 2 && strings.TrimPrefix(fields[1], "*") == name {
			return fields[0]
		}
	}
	return ""
}

func badChecksum(name, list string) error {
	return fmt.Errorf("bad checksum: its %s is not the one that %s names", name, list)
}
