package nomad

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"strings"
)

// decoder reads msgpack from a stream of at most a known size. A general decoder would
// build each value whole, secrets included, and trust the lengths in it.
//
// Its first error sticks, and all reads after that give zero values. No error
// quotes the input.
type decoder struct {
	r          *bufio.Reader
	size, left int64
	budget     *budget
	err        error
}

func newDecoder(r io.Reader, size int64, b *budget) *decoder {
	return &decoder{r: bufio.NewReaderSize(r, 64<<10), size: size, left: size, budget: b}
}

type kind string

const (
	kindNil    kind = "nil"
	kindBool   kind = "a boolean"
	kindInt    kind = "an integer"
	kindString kind = "a string"
	kindArray  kind = "an array"
	kindMap    kind = "a map"
	kindOpaque kind = "a float or an extension"
)

func (d *decoder) fail(err error) {
	if d.err == nil && err != nil {
		d.err = fmt.Errorf("at byte %d of %s: %w", d.size-d.left, stateFile, err)
	}
}

func (d *decoder) damaged(format string, args ...any) {
	d.fail(fmt.Errorf("it is damaged: "+format, args...))
}

// more reports whether another value follows.
func (d *decoder) more() bool {
	if d.left == 0 || d.err != nil {
		return false
	}
	_, err := d.r.Peek(1)
	if !errors.Is(err, io.EOF) {
		d.fail(err)
	}
	return err == nil
}

// take returns the next n bytes, which must fit the buffer, until the next read.
func (d *decoder) take(n int) []byte {
	if int64(n) > d.left {
		d.damaged("it ends inside a record")
	}
	if d.err != nil {
		return nil
	}
	data, err := d.r.Peek(n)
	if err != nil {
		d.fail(err)
		return nil
	}
	d.discard(int64(n))
	return data
}

func (d *decoder) discard(n int64) {
	for n > 0 && d.err == nil {
		done, err := d.r.Discard(int(min(n, 1<<30)))
		d.left, n = d.left-int64(done), n-int64(done)
		d.fail(err)
	}
}

func (d *decoder) unsigned(size int) (n int64) {
	for _, b := range d.take(size) {
		n = n<<8 | int64(b)
	}
	return n
}

// head reads the start of a value. n is an integer's or boolean's value, a map's
// or array's length, or else the number of bytes that follow.
func (d *decoder) head() (k kind, n int64) {
	k, n = d.tag(byte(d.unsigned(1)))
	if k != kindInt && k != kindBool && n > d.left {
		d.damaged("%s claims a length of %d, with %d bytes left", k, n, d.left)
	}
	if d.err != nil {
		return kindNil, 0
	}
	return k, n
}

func (d *decoder) tag(b byte) (kind, int64) {
	switch {
	case b <= 0x7f || b >= 0xe0:
		return kindInt, int64(int8(b))
	case b <= 0x8f:
		return kindMap, int64(b & 0x0f)
	case b <= 0x9f:
		return kindArray, int64(b & 0x0f)
	case b <= 0xbf:
		return kindString, int64(b & 0x1f)
	case b == 0xc0:
		return kindNil, 0
	case b == 0xc1:
		d.damaged("byte 0xc1 begins no value")
		return kindNil, 0
	case b <= 0xc3:
		return kindBool, int64(b - 0xc2)
	case b <= 0xc6: // binary
		return kindString, d.unsigned(1 << (b - 0xc4))
	case b <= 0xc9: // an extension, and its type
		return kindOpaque, d.unsigned(1<<(b-0xc7)) + 1
	case b <= 0xcb: // a float
		return kindOpaque, 4 << (b - 0xca)
	case b <= 0xcf:
		return kindInt, d.unsigned(1 << (b - 0xcc))
	case b <= 0xd3:
		size := 1 << (b - 0xd0)
		return kindInt, d.unsigned(size) << (64 - 8*size) >> (64 - 8*size)
	case b <= 0xd8: // an extension of fixed size, and its type
		return kindOpaque, 1<<(b-0xd4) + 1
	case b <= 0xdb:
		return kindString, d.unsigned(1 << (b - 0xd9))
	case b <= 0xdd:
		return kindArray, d.unsigned(2 << (b - 0xdc))
	}
	return kindMap, d.unsigned(2 << (b - 0xde))
}

// expect reads the head of a value of one kind. Nil passes for its zero value.
func (d *decoder) expect(want kind) int64 {
	got, n := d.head()
	if got != want && got != kindNil {
		d.damaged("%s stands where %s belongs", got, want)
		return 0
	}
	return n
}

func (d *decoder) skip() { d.skipNested(0) }

func (d *decoder) skipNested(depth int) {
	if depth > maxDepth {
		d.fail(fmt.Errorf("%w: values are nested more than %d deep", ErrLimit, maxDepth))
	}
	k, n := d.head()
	switch k {
	case kindNil, kindBool, kindInt: // the head is all
	case kindString, kindOpaque:
		d.discard(n)
	case kindMap:
		n *= 2
		fallthrough
	case kindArray:
		for ; n > 0 && d.err == nil; n-- {
			d.skipNested(depth + 1)
		}
	}
}

func (d *decoder) int() int64 { return d.expect(kindInt) }
func (d *decoder) bool() bool { return d.expect(kindBool) == 1 }

func (d *decoder) bytes() []byte {
	n := d.expect(kindString)
	if n > maxStringSize {
		d.fail(fmt.Errorf("%w: a name has %d bytes, and %d is the most", ErrLimit, n, maxStringSize))
		return nil
	}
	return d.take(int(n))
}

// string reads a string to keep. It spells out a NUL, which ends a field in the store's keys.
func (d *decoder) string() string {
	s := strings.ReplaceAll(string(d.bytes()), "\x00", `\x00`)
	d.fail(d.budget.keep(len(s)))
	return s
}

// fields calls read for each field of a struct, and skips the values for which
// that returns false.
func (d *decoder) fields(read func(name string) bool) {
	for n := d.expect(kindMap); n > 0 && d.err == nil; n-- {
		if !read(string(d.bytes())) {
			d.skip()
		}
	}
}

// readField reads one field of a struct, and skips the others.
func readField[V any](d *decoder, name string, read func(*decoder) V) (value V) {
	d.fields(func(field string) bool {
		if field == name {
			value = read(d)
		}
		return field == name
	})
	return value
}

// readMap reads a map by string.
func readMap[V any](d *decoder, value func(*decoder) V) map[string]V {
	var m map[string]V
	for n := d.expect(kindMap); n > 0 && d.err == nil; n-- {
		if m == nil {
			m = map[string]V{}
			d.row()
		}
		d.row()
		key := d.string()
		m[key] = value(d)
	}
	return m
}

// row charges the budget for a record or a map entry, beside its strings.
func (d *decoder) row() { d.fail(d.budget.keep(256)) }
