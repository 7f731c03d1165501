// Package decision finds the operator's decisions in commands.
package decision

import (
	"reflect"
	"slices"

	"github.com/volclaim/volclaim/structs"
)

// Map returns a copy of commands in which f has replaced each decision. It goes
// by the type of a command's fields, so a new command needs no mention here.
func Map(commands []structs.Command, f func(structs.Decision) structs.Decision) []structs.Command {
	mapped := slices.Clone(commands)
	for i, command := range commands {
		value := reflect.ValueOf(command)
		if value.Kind() != reflect.Struct {
			continue // it is refused later
		}
		for n := range value.NumField() {
			var replacement reflect.Value
			switch field := value.Field(n); {
			case field.Type() == reflect.TypeFor[structs.Decision]() && field.CanInterface():
				replacement = reflect.ValueOf(f(field.Interface().(structs.Decision)))
			case field.Type() == reflect.TypeFor[*structs.Decision]() && field.CanInterface() && !field.IsNil():
				replacement = reflect.ValueOf(new(f(*field.Interface().(*structs.Decision))))
			default:
				continue
			}
			changed := reflect.New(value.Type()).Elem()
			changed.Set(reflect.ValueOf(mapped[i]))
			changed.Field(n).Set(replacement)
			mapped[i] = changed.Interface().(structs.Command)
		}
	}
	return mapped
}
