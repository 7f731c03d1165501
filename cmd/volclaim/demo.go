package main

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/volclaim/volclaim/internal/cli/demo"
)

func newDemoCommand() *cobra.Command {
	var dir string
	command := &cobra.Command{
		Use:   "demo",
		Short: "Play a storage incident on three raft servers",
		Long: `Starts three raft servers on loopback, with their logs on disk and simulated
storage, and prints an incident as a timeline. A database's node dies, its
allocation is collected and the leader is killed. The replacement waits until the
node is fenced, and then the volume moves. It ends by comparing the servers' state
digests, and exits with status 1 if any step fails.`,
		Example: `  volclaim demo
  volclaim demo --data-dir incident && volclaim replay incident/s1`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			if dir == "" && command.Flags().Changed("data-dir") {
				return errors.New("--data-dir needs a path, and is empty")
			}
			switch err := demo.Run(command.Context(), dir, command.OutOrStdout()); {
			case errors.Is(err, demo.ErrBadDir):
				return exitError{exitMisused, err}
			case err != nil:
				return exitError{exitFailed, err}
			}
			return nil
		},
	}
	command.Flags().StringVar(&dir, "data-dir", "", "keep the servers' directories in `DIR`, which must be new or empty")
	return command
}
