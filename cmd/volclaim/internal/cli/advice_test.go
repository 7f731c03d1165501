package cli

import (
	"testing"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/assert"
)

func TestAdviceNamesFlags(t *testing.T) {
	cmd := &cobra.Command{}
	for _, name := range []string{"down-after", "boot-id", "server", "node", "dir", "json"} {
		cmd.Flags().String(name, "", "")
	}
	for message, want := range map[string]string{
		"DownAfter is 1ms":                    "--down-after is 1ms",
		"set BootID: Servers is empty":        "set --boot-id: --server is empty",
		`Node "a Dir b" is down. Dir is full`: `Node "a Dir b" is down. Dir is full`,
		"the file is not JSON":                "the file is not JSON",
		"open /Dir/x: Lease is short":         "open /Dir/x: Lease is short",
	} {
		assert.Equal(t, want, InFlags(cmd, message))
	}
}
