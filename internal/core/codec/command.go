package codec

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"

	"github.com/volclaim/volclaim/internal/core/command"
	"github.com/volclaim/volclaim/internal/core/format"
	"github.com/volclaim/volclaim/structs"
)

// These bound the elements of all lists of a command together. An element takes one
// byte on the wire and a hundred in memory, so Validate would come too late.
const (
	maxElements     = 20_000
	maxSyncElements = 500_000
)

// limitsOf returns how large a command of a kind may be.
func limitsOf(kind command.Kind) (bytes, elements int) {
	if kind.Type == reflect.TypeFor[structs.Sync]() {
		return MaxEntryBytes, maxSyncElements
	}
	return MaxCommandBytes, maxElements
}

// encodeCommand applies every check on what may be proposed.
func encodeCommand(c structs.Command) (wireCommand, format.Level, error) {
	kind, refusal := command.KindOf(c)
	if refusal != nil {
		return wireCommand{}, 0, refusal
	}
	limit, _ := limitsOf(kind)
	if size := leastSize(c); size > limit {
		return wireCommand{}, 0, invalid("a %T of %d bytes or more is over the limit of %d", c, size, limit)
	}
	if err := c.Validate(); err != nil {
		return wireCommand{}, 0, err
	}
	body, err := encoder.Marshal(c)
	if len(body) > limit {
		return wireCommand{}, 0, invalid("a %T of %d bytes is over the limit of %d", c, len(body), limit)
	}
	return wireCommand{Kind: kind.Number, Body: body}, kind.LevelOf(c), err
}

// leastSize returns a size that the encoding of c reaches at least, so that a huge
// sync is refused before any work is done on it. For other commands it is zero.
func leastSize(c structs.Command) (size int) {
	sync, ok := c.(structs.Sync)
	if !ok {
		return 0
	}
	add := func(texts ...string) {
		size++ // the head of the map
		for _, text := range texts {
			if text != "" {
				size += 2 + len(text) // a key, the head of the text, and the text
			}
		}
	}
	for _, n := range sync.Nodes {
		add(n.ID, n.BootID)
	}
	for _, a := range sync.Allocations {
		add(a.ID, a.Namespace, a.Job, a.Node, string(a.Status))
	}
	return size
}

// decodeCommand refuses only what no release can have written into an entry of that
// level. The other checks on what may be proposed can therefore be tightened freely.
func decodeCommand(w wireCommand, level format.Level) (structs.Command, error) {
	kind, ok := command.Numbered(w.Kind)
	if !ok {
		return nil, fmt.Errorf("%w: command kind %d is unknown to this release", ErrNewerFormat, w.Kind)
	}
	maxBytes, elements := limitsOf(kind)
	if len(w.Body) > maxBytes {
		return nil, corrupt("a %v of %d bytes is over the limit of %d", kind.Type, len(w.Body), maxBytes)
	}
	if len(w.Body) > elements && countElements(w.Body) > elements {
		return nil, corrupt("the lists of a %v are over the limit of %d elements", kind.Type, elements)
	}
	c, err := kind.Decode(func(into any) error { return decoder.Unmarshal(w.Body, into) })
	if err != nil {
		return nil, corrupt("%v: %v", kind.Type, err)
	}
	if needed := kind.LevelOf(c); needed > level {
		return nil, cmp.Or(checkLevel(int(needed)), corrupt("a %v of format level %d is in an entry of level %d", kind.Type, needed, level))
	}
	if refusal, ok := errors.AsType[*structs.Refusal](c.Validate()); ok && refusal.Malformed {
		return nil, corrupt("%v", refusal)
	}
	return c, nil
}

// countElements adds up the lengths of all arrays in well-formed CBOR of definite lengths.
func countElements(data []byte) (total int) {
	const byteString, textString, array = 2, 3, 4 // major types
	for len(data) > 0 {
		major, argument := data[0]>>5, int(data[0]&31)
		if data = data[1:]; argument >= 24 {
			width := 1 << (argument - 24)
			argument = 0
			for _, b := range data[:width] {
				argument = argument<<8 | int(b)
			}
			data = data[width:]
		}
		switch major {
		case byteString, textString:
			data = data[argument:]
		case array:
			total += argument
		}
	}
	return total
}
