package action

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/volclaim/volclaim/structs"
)

// Shell returns the command line that sends the action, quoted for a POSIX shell.
// asOf is the index of the state that the operator is looking at, or zero for
// whatever is current. The flags, such as --address=URL, are added to it.
func (a Action) Shell(asOf uint64, flags ...string) string {
	flags = slices.Concat(a.flags, flags)
	if asOf != 0 && a.Vouch != "" {
		flags = append(flags, fmt.Sprint("--as-of=", asOf))
	}
	words := slices.Concat(a.operands, flags)
	if slices.ContainsFunc(a.operands, func(operand string) bool { return strings.HasPrefix(operand, "-") }) {
		words = slices.Concat(flags, []string{"--"}, a.operands)
	}
	line := "volclaim " + a.verb
	for _, word := range words {
		line += " " + quote(word)
	}
	return line
}

// Commands returns the command line of each remedy, as [Action.Shell] does. It leaves
// out those that this release does not know.
func Commands(remedies []structs.Remedy, asOf uint64, flags ...string) []string {
	var lines []string
	for _, remedy := range remedies {
		command, _ := remedy.Command(structs.Decision{})
		if a, ok := Of(command); ok {
			lines = append(lines, a.Shell(asOf, flags...))
		}
	}
	return lines
}

// plainWord matches what no shell treats specially. zsh expands a leading "=".
var plainWord = regexp.MustCompile(`^[\w./:@+,-][\w./:@+,=-]*$`)

func quote(word string) string {
	if plainWord.MatchString(word) {
		return word
	}
	if !strings.ContainsFunc(word, func(r rune) bool { return !strconv.IsPrint(r) }) {
		return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
	}
	// What does not print could not be copied from a screen, and could steer a
	// terminal. Octal escapes have at most three digits, so no text runs into one.
	var quoted strings.Builder
	for _, b := range []byte(word) {
		if b < ' ' || b > '~' || strings.IndexByte(`'\!`, b) >= 0 {
			fmt.Fprintf(&quoted, `\%03o`, b)
		} else {
			quoted.WriteByte(b)
		}
	}
	return "$'" + quoted.String() + "'"
}
