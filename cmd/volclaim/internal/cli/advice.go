package cli

import (
	"cmp"
	"regexp"
	"strings"

	"github.com/spf13/cobra"
)

// A library's error speaks of Go fields, and the user of a command has flags.
var (
	// word takes quoted text, which is a user's, as a whole.
	word       = regexp.MustCompile(`"(?:\\.|[^"\\])*"|\S+`)
	field      = regexp.MustCompile(`^([A-Z][A-Za-z]+)([,:;]?)$`)
	hump       = regexp.MustCompile(`([a-z])([A-Z])`)
	otherNames = map[string]string{
		"Servers": "server", "Stop": "stop-program", "PluginsWithoutMounts": "plugin-without-mounts", "ControllerNodes": "controller-node",
		"InsecureAllowPlaintext": "insecure-plaintext", "Bytes": "size", "MaxBytes": "max-size", "FSType": "fs-type",
	}
)

// InFlags returns a message with each field's name replaced by the flag of cmd that sets it.
func InFlags(cmd *cobra.Command, message string) string {
	var b strings.Builder
	done := 0
	for _, at := range word.FindAllStringIndex(message, -1) {
		before, after := message[:at[0]], message[at[1]:]
		parts := field.FindStringSubmatch(message[at[0]:at[1]])
		// A word that begins a sentence, or stands before a name, is an ordinary one.
		if parts == nil || strings.HasSuffix(before, ". ") || strings.HasPrefix(after, ` "`) {
			continue
		}
		name := cmp.Or(otherNames[parts[1]], strings.ToLower(hump.ReplaceAllString(parts[1], "$1-$2")))
		if cmd.Flags().Lookup(name) != nil && name != "json" { // JSON is no field.
			b.WriteString(message[done:at[0]] + "--" + name + parts[2])
			done = at[1]
		}
	}
	return b.String() + message[done:]
}
