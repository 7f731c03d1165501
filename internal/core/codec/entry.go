// Package codec holds the two formats that outlive a release: log entries and
// snapshots.
//
// An entry is the bytes "VC", the format level, one or more batches, and the
// CRC-32C of all that. A batch is the CBOR array [time, [[kind, command], …]].
// Commands and rows are CBOR maps with integer keys. A key or kind that this
// release does not know is an error, never skipped.
package codec

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"time"

	"github.com/fxamacker/cbor/v2"

	"github.com/volclaim/volclaim/internal/core/format"
	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

// Limits on what must be decodable, and so on what can be proposed. They are never lowered.
const (
	MaxEntryBytes   = 60 << 20
	MaxCommandBytes = 4 << 20 // for any command but a sync
	MaxCommands     = 20_000  // in one entry
)

// The kinds of failure to decode.
var (
	ErrCorrupt     = errors.New("damaged, or not written by volclaim")
	ErrNewerFormat = errors.New("written in a newer format")

	// ErrForeign is the kind of ErrCorrupt that a host's own wrapping causes.
	ErrForeign = fmt.Errorf("%w: it does not begin", ErrCorrupt)
)

const (
	entryMagic    = "VC"
	entryOverhead = len(entryMagic) + 1 + crc32.Size
)

var (
	castagnoli = crc32.MakeTable(crc32.Castagnoli)

	encoder = must(cbor.EncOptions{Sort: cbor.SortCoreDeterministic}.UserBufferEncMode())
	decoder = must(cbor.DecOptions{
		MaxArrayElements:  maxSyncElements,
		IndefLength:       cbor.IndefLengthForbidden,
		TagsMd:            cbor.TagsForbidden,
		ExtraReturnErrors: cbor.ExtraDecErrorUnknownField,
		// The encoder takes any string. Whether one is acceptable is for Validate
		// to say: refusing it here would halt every server.
		UTF8: cbor.UTF8DecodeInvalid,
	}.DecMode())
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err) // the options are constants
	}
	return value
}

func corrupt(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrCorrupt, fmt.Sprintf(format, args...))
}

func checkLevel(level int) error {
	switch {
	case level > structs.FormatLevel:
		return fmt.Errorf("%w: level %d, and this release knows levels up to %d", ErrNewerFormat, level, structs.FormatLevel)
	case level < 1:
		return corrupt("format level %d", level)
	}
	return nil
}

type wireBatch struct {
	_        struct{} `cbor:",toarray"`
	At       tables.Time
	Commands []wireCommand
}

type wireCommand struct {
	_    struct{} `cbor:",toarray"`
	Kind uint8
	Body cbor.RawMessage
}

func invalid(format string, args ...any) error {
	fault := fmt.Sprintf(format, args...)
	return &structs.Refusal{Reason: structs.ReasonInvalid, Message: "invalid command: " + fault, Faults: []string{fault}}
}

// EncodeBatch validates and encodes commands that take effect together. Its
// error is a [*structs.Refusal] that names the faults of them all. The result is
// for [Seal] alone: its first byte is the level that the commands need.
func EncodeBatch(at time.Time, commands ...structs.Command) ([]byte, error) {
	if len(commands) > MaxCommands {
		return nil, invalid("%d commands together are over the limit of %d", len(commands), MaxCommands)
	}
	batch := wireBatch{At: tables.At(at), Commands: make([]wireCommand, len(commands))}
	var faults []error
	size, level := entryOverhead, format.Level1
	for i, command := range commands {
		wire, needed, err := encodeCommand(command)
		if err != nil {
			faults = append(faults, err)
		}
		batch.Commands[i], level = wire, max(level, needed)
		size += len(wire.Body) + 16
		if size > MaxEntryBytes {
			return nil, invalid("the commands take more than the limit of %d bytes", MaxEntryBytes)
		}
	}
	if len(faults) > 0 {
		return nil, joinFaults(faults)
	}
	encoded := bytes.NewBuffer(append(make([]byte, 0, size+16), byte(level)))
	err := encoder.MarshalToBuffer(batch, encoded)
	return encoded.Bytes(), err
}

func joinFaults(errs []error) error {
	const shown = 20
	all := &structs.Refusal{Reason: structs.ReasonInvalid, Message: errors.Join(errs[:min(shown, len(errs))]...).Error()}
	for _, err := range errs[:min(shown, len(errs))] {
		if refusal, ok := errors.AsType[*structs.Refusal](err); ok {
			all.Faults = append(all.Faults, refusal.Faults...)
		}
	}
	if len(errs) > shown {
		all.Message += fmt.Sprintf("\nand %d more invalid commands", len(errs)-shown)
	}
	return all
}

// Seal makes one entry of encoded batches, at the lowest level that expresses them
// all. A server of an older release can therefore apply whatever needs nothing new.
func Seal(batches ...[]byte) []byte {
	size, level := entryOverhead, byte(format.Level1)
	for _, b := range batches {
		size, level = size+len(b), max(level, b[0])
	}
	entry := append(append(make([]byte, 0, size), entryMagic...), level)
	for _, b := range batches {
		entry = append(entry, b[1:]...)
	}
	return binary.BigEndian.AppendUint32(entry, crc32.Checksum(entry, castagnoli))
}

// DecodeEntry returns the batches of the entry at an index. Their commands are well formed.
func DecodeEntry(index uint64, entry []byte) ([]state.Batch, error) {
	switch {
	case len(entry) <= entryOverhead || !bytes.HasPrefix(entry, []byte(entryMagic)):
		return nil, fmt.Errorf("%w as an entry does", ErrForeign)
	case len(entry) > MaxEntryBytes:
		return nil, corrupt("its %d bytes are over the limit of %d", len(entry), MaxEntryBytes)
	}
	body, sum := entry[:len(entry)-crc32.Size], entry[len(entry)-crc32.Size:]
	if crc32.Checksum(body, castagnoli) != binary.BigEndian.Uint32(sum) {
		return nil, corrupt("bad checksum")
	}
	level := format.Level(body[len(entryMagic)])
	if err := checkLevel(int(level)); err != nil {
		return nil, err
	}

	var batches []state.Batch
	room := MaxCommands
	for rest := body[len(entryMagic)+1:]; len(rest) > 0; {
		var wire wireBatch
		var err error
		rest, err = decoder.UnmarshalFirst(rest, &wire)
		if err != nil {
			return nil, corrupt("%v", err)
		}
		room -= max(len(wire.Commands), 1)
		if room < 0 {
			return nil, corrupt("it is over the limit of %d commands", MaxCommands)
		}
		batch := state.Batch{Index: index, At: wire.At.Std(), Commands: make([]structs.Command, len(wire.Commands))}
		for i, w := range wire.Commands {
			batch.Commands[i], err = decodeCommand(w, level)
			if err != nil {
				return nil, err
			}
		}
		batches = append(batches, batch)
	}
	return batches, nil
}
