// Package command describes each type of command: how it is written to the log, the
// format level that it needs, what it costs, what it is about, and who decided on it.
//
// The one table of commands is in package state, beside their transitions. It
// registers their descriptors here, for the packages that must not see a transition.
package command

import (
	"fmt"
	"maps"
	"reflect"
	"slices"

	"github.com/volclaim/volclaim/internal/core/format"
	"github.com/volclaim/volclaim/structs"
)

// Descriptor is all that is known of the commands of type C, bar what they do.
type Descriptor[C structs.Command] struct {
	// Number stands for the type in the log. It is never changed or used again.
	Number uint8

	// Level is the format level that brought the type in. FieldLevel returns the level
	// that a command's fields need, and is set if the type has gained any since.
	Level      format.Level
	FieldLevel func(C) format.Level

	// Weight guesses the cost of applying a command, in small plans. Nil means one.
	Weight func(C) int

	// Subjects returns what a command names. It is nil if that is nothing, or many of a kind.
	Subjects func(C) Subjects

	// Narrow says that it matters to no volume but those that it names or that its
	// allocations claim, other than by freeing a slot.
	Narrow bool

	// Decision returns the place of the decision in a copy of a command, or nil if that has
	// none. It is set for the types that can rest on someone's word.
	Decision func(*C) *structs.Decision
}

// Subjects are the records that a command names. Any of them may be zero.
type Subjects struct {
	Volume     structs.VolumeKey
	Snapshot   structs.SnapshotKey
	Node       string
	Allocation string

	// OtherVolume is the second of two.
	OtherVolume structs.VolumeKey

	// Machine is the external ID of the machine that is meant, in place of the node's present one.
	Machine string
}

// Kind is a [Descriptor] for code that serves every type of command.
type Kind struct {
	Number uint8
	Narrow bool

	// Type is the command's, and its name is the command's name in JSON and in messages.
	Type reflect.Type

	descriptor
}

// descriptor is what a [Descriptor] can tell of a command of its own type.
type descriptor interface {
	// LevelOf returns the lowest level that expresses c.
	LevelOf(c structs.Command) format.Level

	// Decode returns the command that unmarshal fills in.
	Decode(unmarshal func(into any) error) (structs.Command, error)

	weightOf(structs.Command) int
	subjectsOf(structs.Command) Subjects
	mapDecision(structs.Command, func(structs.Decision) structs.Decision) structs.Command
}

// LevelOf returns the lowest level that expresses c.
func (d *Descriptor[C]) LevelOf(c structs.Command) format.Level {
	if d.FieldLevel == nil {
		return d.Level
	}
	return max(d.Level, d.FieldLevel(c.(C)))
}

// Decode returns the command that unmarshal fills in.
func (*Descriptor[C]) Decode(unmarshal func(into any) error) (structs.Command, error) {
	var c C
	err := unmarshal(&c)
	return c, err
}

func (d *Descriptor[C]) weightOf(c structs.Command) int {
	if d.Weight == nil {
		return 1
	}
	return max(d.Weight(c.(C)), 1)
}

func (d *Descriptor[C]) subjectsOf(c structs.Command) Subjects {
	if d.Subjects == nil {
		return Subjects{}
	}
	return d.Subjects(c.(C))
}

func (d *Descriptor[C]) mapDecision(c structs.Command, f func(structs.Decision) structs.Decision) structs.Command {
	if d.Decision == nil {
		return c
	}
	mapped := c.(C)
	if place := d.Decision(&mapped); place != nil {
		*place = f(*place)
	}
	return mapped
}

// These are written while the program starts, and only read after that.
var (
	byNumber = map[uint8]Kind{}
	byType   = map[reflect.Type]Kind{}
)

// Register adds a type of command. It panics if the number or the type is taken.
func Register[C structs.Command](d Descriptor[C]) {
	kind := Kind{Number: d.Number, Narrow: d.Narrow, Type: reflect.TypeFor[C](), descriptor: &d}
	if byNumber[d.Number].Type != nil || byType[kind.Type].Type != nil {
		panic(fmt.Sprintf("command %d, %v, is in the table twice", d.Number, kind.Type))
	}
	byNumber[d.Number], byType[kind.Type] = kind, kind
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

// The functions below take any value. One that is no command is refused when it is
// encoded or applied, and until then counts as the plainest command that there could be.
func describe(c structs.Command) descriptor {
	if kind, ok := byType[reflect.TypeOf(c)]; ok {
		return kind.descriptor
	}
	return &Descriptor[structs.Command]{Level: format.Level1}
}

// Level returns the lowest level that expresses c.
func Level(c structs.Command) format.Level { return describe(c).LevelOf(c) }

// MaxWeight is how much one log entry should weigh, which bounds how long its apply keeps
// the FSM from everything else. Whoever sends many commands together splits them by it.
const MaxWeight = 128

// Weight guesses the cost of applying commands, in small plans. Each counts at least
// one, which keeps a packed entry within the codec's limit on commands.
func Weight(commands ...structs.Command) int {
	weight := 0
	for _, c := range commands {
		weight += describe(c).weightOf(c)
	}
	return max(weight, 1)
}

// Fitting returns how many of the first commands go into one entry of the log, which is at least one.
func Fitting(commands []structs.Command) int {
	n := 1
	for n < len(commands) && Weight(commands[:n+1]...) <= MaxWeight {
		n++
	}
	return n
}

// SubjectsOf returns what c names.
func SubjectsOf(c structs.Command) Subjects { return describe(c).subjectsOf(c) }

// DecisionOf returns the decision that c rests on, if it has one.
func DecisionOf(c structs.Command) (decision structs.Decision, ok bool) {
	describe(c).mapDecision(c, func(d structs.Decision) structs.Decision {
		decision, ok = d, true
		return d
	})
	return decision, ok
}

// MapDecisions returns a copy of commands in which f has replaced each decision.
func MapDecisions(commands []structs.Command, f func(structs.Decision) structs.Decision) []structs.Command {
	mapped := make([]structs.Command, len(commands))
	for i, c := range commands {
		mapped[i] = describe(c).mapDecision(c, f)
	}
	return mapped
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
