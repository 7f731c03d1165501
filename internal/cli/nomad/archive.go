package nomad

import (
	"archive/tar"
	"bufio"
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path"
	"strings"
)

const (
	metaFile  = "meta.json"
	stateFile = "state.bin"
	sumsFile  = "SHA256SUMS"
)

// HeadSize is how much of a file [Recognize] needs.
const HeadSize = 512

// ErrJSON is the error for a JSON dump in place of a snapshot.
var ErrJSON = errors.New("this is JSON, and the .snap file is needed: since Nomad 1.3, the output of " +
	"`nomad operator snapshot state` and of the HTTP API holds no claims. Give the file that `nomad operator snapshot save` writes")

var errNoTar = errors.New("it holds no tar archive; if it is a compressed backup of volclaim, unpack it first")

// Recognize reports whether a file that begins with head is one for [Read].
func Recognize(head []byte) bool { return isGzip(head) || isTar(head) || isJSON(head) }

func isGzip(head []byte) bool { return bytes.HasPrefix(head, []byte{0x1f, 0x8b}) }
func isTar(head []byte) bool  { return len(head) > 257 && bytes.HasPrefix(head[257:], []byte("ustar")) }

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

// Read explains the volumes of a snapshot, gzipped or not. It returns nothing
// unless the checksums hold.
func Read(ctx context.Context, file io.Reader) (*Snapshot, error) {
	a := archive{budget: &budget{ctx: ctx, file: file}, sums: map[string]string{}}
	switch err := a.read(); {
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case errors.Is(err, ErrJSON):
		return nil, err
	case errors.Is(err, io.ErrUnexpectedEOF), errors.Is(err, io.EOF):
		return nil, errors.New("reading a Nomad snapshot: it is cut short")
	case err != nil:
		return nil, fmt.Errorf("reading a Nomad snapshot: %w", err)
	}
	return &Snapshot{Index: a.meta.Index, Volumes: load(a.records).explain()}, nil
}

type archive struct {
	budget *budget
	sums   map[string]string // of the files that were read

	meta     struct{ Index uint64 }
	records  *records
	wantSums []byte
}

func (a *archive) read() error {
	stream, err := a.unzip()
	if err != nil {
		return err
	}
	files := tar.NewReader(stream)
	for count := 0; ; count++ {
		header, err := files.Next()
		switch {
		case errors.Is(err, io.EOF):
			return a.verify(stream)
		case count == 0 && errors.Is(err, tar.ErrHeader):
			return errNoTar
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

func (a *archive) unzip() (io.Reader, error) {
	file := bufio.NewReader(a.budget)
	head, _ := file.Peek(HeadSize) // an error comes again with the next read
	switch {
	case isJSON(head):
		return nil, ErrJSON
	case !isGzip(head):
		return file, nil
	}
	unzipped, err := gzip.NewReader(file)
	if err != nil {
		return nil, err
	}
	stream := bufio.NewReader(a.budget.limit(unzipped))
	head, err = stream.Peek(HeadSize)
	switch {
	case isJSON(head):
		return nil, ErrJSON
	case errors.Is(err, io.EOF):
		return nil, errNoTar
	}
	return stream, err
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
		a.records, err = readRecords(newDecoder(content, size, a.budget))
	case sumsFile:
		a.wantSums, err = io.ReadAll(content)
	case metaFile:
		var text []byte
		if text, err = io.ReadAll(content); err == nil && json.Unmarshal(text, &a.meta) != nil {
			err = fmt.Errorf("its %s is damaged", metaFile)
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
	want := map[string]string{}
	for line := range strings.Lines(string(a.wantSums)) {
		if fields := strings.Fields(line); len(fields) == 2 {
			want[strings.TrimPrefix(fields[1], "*")] = fields[0]
		}
	}
	for _, name := range []string{stateFile, metaFile} {
		if !strings.EqualFold(want[name], a.sums[name]) {
			return fmt.Errorf("bad checksum: its %s is not the one that %s names", name, sumsFile)
		}
	}
	return nil
}
