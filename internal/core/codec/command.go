package codec

import (
	"fmt"
	"reflect"

	"github.com/fxamacker/cbor/v2"

	"github.com/volclaim/volclaim/internal/core/work"
	"github.com/volclaim/volclaim/structs"
)

// kinds numbers the commands. A number is never changed or used again.
var kinds = map[uint8]kind{
	1:  kindOf[structs.Plan](),
	2:  kindOf[structs.Claim](),
	3:  kindOf[structs.Adopt](),
	4:  kindOf[structs.Unpublish](),
	5:  kindOf[structs.Register](),
	6:  kindOf[structs.Pause](),
	7:  kindOf[structs.Resume](),
	8:  kindOf[structs.Deregister](),
	9:  kindOf[structs.ForceRelease](),
	10: kindOf[structs.UpsertNode](),
	11: kindOf[structs.FenceNode](),
	12: kindOf[structs.DeleteNode](),
	13: kindOf[structs.UpsertPlugin](),
	14: kindOf[structs.UpsertNodePlugin](),
	15: kindOf[structs.DeleteNodePlugin](),
	16: kindOf[structs.UpsertController](),
	17: kindOf[structs.DeleteController](),
	18: kindOf[structs.CollectPlugins](),
	19: kindOf[structs.UpsertAllocation](),
	20: kindOf[structs.DeleteAllocation](),
	21: kindOf[structs.Sync](),
	22: kindOf[structs.SetPolicy](),
	23: kindOf[structs.RaiseFormat](),

	64: kindOf[work.Lead](),
	65: kindOf[work.Checkpoint](),
	66: kindOf[work.FenceFailed](),
	67: kindOf[work.Reconcile](),
}

type kind struct {
	typ      reflect.Type
	maxBytes int

	// maxElements bounds all its lists together. An element takes one byte on
	// the wire and a hundred in memory, so Validate would come too late.
	maxElements int

	decode func(cbor.RawMessage) (structs.Command, error)
}

func kindOf[C structs.Command]() kind {
	k := kind{typ: reflect.TypeFor[C](), maxBytes: MaxCommandBytes, maxElements: structs.MaxPlanSize}
	if k.typ == reflect.TypeFor[structs.Sync]() {
		k.maxBytes, k.maxElements = MaxEntryBytes, structs.MaxSyncSize
	}
	k.decode = func(body cbor.RawMessage) (structs.Command, error) {
		var command C
		err := decoder.Unmarshal(body, &command)
		return command, err
	}
	return k
}

var numbers = func() map[reflect.Type]uint8 {
	byType := make(map[reflect.Type]uint8, len(kinds))
	for number, k := range kinds {
		byType[k.typ] = number
	}
	return byType
}()

// CommandTypes returns the number of each type of command.
func CommandTypes() map[string]uint8 {
	byName := make(map[string]uint8, len(numbers))
	for typ, number := range numbers {
		byName[typ.Name()] = number
	}
	return byName
}

func encodeCommand(command structs.Command) (wireCommand, error) {
	number, ok := numbers[reflect.TypeOf(command)]
	if !ok {
		return wireCommand{}, invalid("%T is not a command; pass a value of package structs, not a pointer to one", command)
	}
	if err := command.Validate(); err != nil {
		return wireCommand{}, err
	}
	body, err := encoder.Marshal(command)
	if limit := kinds[number].maxBytes; len(body) > limit {
		return wireCommand{}, invalid("a %T of %d bytes is over the limit of %d", command, len(body), limit)
	}
	return wireCommand{Kind: number, Body: body}, err
}

func decodeCommand(w wireCommand) (structs.Command, error) {
	k, ok := kinds[w.Kind]
	if !ok {
		return nil, fmt.Errorf("%w: command kind %d is unknown to this release", ErrNewerFormat, w.Kind)
	}
	if len(w.Body) > k.maxBytes {
		return nil, corrupt("a %v of %d bytes is over the limit of %d", k.typ, len(w.Body), k.maxBytes)
	}
	if len(w.Body) > k.maxElements && countElements(w.Body) > k.maxElements {
		return nil, corrupt("the lists of a %v are over the limit of %d elements", k.typ, k.maxElements)
	}
	command, err := k.decode(w.Body)
	if err != nil {
		return nil, corrupt("%v: %v", k.typ, err)
	}
	if raise, ok := command.(structs.RaiseFormat); ok {
		if err := checkLevel(raise.Level); err != nil {
			return nil, err
		}
	}
	if err := command.Validate(); err != nil {
		return nil, corrupt("%v", err)
	}
	return command, nil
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
