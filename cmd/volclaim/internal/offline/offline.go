// Package offline has the commands that read files, and need no running cluster.
package offline

import "github.com/spf13/cobra"

// Commands returns run, replay, explain and extract.
func Commands() []*cobra.Command {
	return []*cobra.Command{newRunCommand(), newReplayCommand(), newExplainCommand(), newExtractCommand()}
}
