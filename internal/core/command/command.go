// Package command says how each command is written to the log, and which format
// level it needs.
//
// The one table of commands is in package state, beside their transitions. It
// registers their other half here, for the packages that must not see a transition.
package command

import (
	"fmt"
	"maps"
	"reflect"
	"slices"

	"github.com/volclaim/volclaim/internal/core/format"
	"github.com/volclaim/volclaim/structs"
)

// Kind is one type of command.
type Kind struct {
	// Number stands for the type in the log. It is never changed or used again.
	Number uint8
	Type   reflect.Type

	// Level returns the lowest level that expresses a command of this type.
	Level func(structs.Command) format.Level

	// Decode returns the command that unmarshal fills in.
	Decode func(unmarshal func(into any) error) (structs.Command, error)
}

// These are written while the program starts, and only read after that.
var (
	byNumber = map[uint8]Kind{}
	byType   = map[reflect.Type]Kind{}
)

// Register adds the kind of C. It panics if the number or the type is taken.
func Register[C structs.Command](number uint8, level func(C) format.Level) {
	kind := Kind{
		Number: number,
		Type:   reflect.TypeFor[C](),
		Level:  func(c structs.Command) format.Level { return level(c.(C)) },
		Decode: func(unmarshal func(any) error) (structs.Command, error) {
			var c C
			err := unmarshal(&c)
			return c, err
		},
	}
	if byNumber[number].Type != nil || byType[kind.Type].Type != nil {
		panic(fmt.Sprintf("command %d, %v, is in the table twice", number, kind.Type))
	}
	byNumber[number], byType[kind.Type] = kind, kind
}

// Kinds returns all kinds, by number.
func Kinds() []Kind {
	return slices.SortedFunc(maps.Values(byNumber), func(a, b Kind) int { return int(a.Number) - int(b.Number) })
}

// Numbered returns the kind that has a number.
func Numbered(number uint8) (Kind, bool) {
	kind, ok := byNumber[number]
	return kind, ok
}

// KindOf returns the kind of c, or the refusal for a value that is no command.
func KindOf(c structs.Command) (Kind, *structs.Refusal) {
	kind, ok := byType[reflect.TypeOf(c)]
	if !ok {
		fault := fmt.Sprintf("%T is not a command; pass a value of package structs, not a pointer to one", c)
		return kind, &structs.Refusal{Reason: structs.ReasonInvalid, Message: "invalid command: " + fault, Faults: []string{fault}}
	}
	return kind, nil
}

// Level returns the lowest level that expresses c. A value that is no command
// needs none in particular.
func Level(c structs.Command) format.Level {
	kind, refusal := KindOf(c)
	if refusal != nil {
		return format.Level1
	}
	return kind.Level(c)
}

// CheckLevel refuses commands of which one is above the cluster's level. A
// [structs.RaiseFormat] is never above it, and counts for those that follow.
func CheckLevel(cluster format.Level, commands []structs.Command) *structs.Refusal {
	for _, c := range commands {
		if raise, ok := c.(structs.RaiseFormat); ok {
			cluster = max(cluster, format.Level(raise.Level))
		}
		if needed := Level(c); needed > cluster {
			return &structs.Refusal{Reason: structs.ReasonFormatLevel, Message: fmt.Sprintf(
				"this %s needs format level %d, and the cluster is at level %d; upgrade every server, then apply RaiseFormat{Level: %d}",
				reflect.TypeOf(c).Name(), needed, cluster, needed)}
		}
	}
	return nil
}
