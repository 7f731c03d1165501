package demo

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/volclaim/volclaim/cmd/volclaim/internal/cli"
	"github.com/volclaim/volclaim/cmd/volclaim/internal/live"
)

// Command returns the demo command.
func Command() *cobra.Command {
	var dir string
	var stuck bool
	var endpoint live.Endpoint
	command := &cobra.Command{
		Use:   "demo",
		Short: "Play storage incidents on three raft servers",
		Long: `Starts three raft servers on loopback, with their logs on disk and simulated
storage, and prints an incident as a timeline. A database's node dies, its
allocation is collected and the leader is killed. The replacement waits until the
node is fenced, and then the volume moves. It ends by comparing the servers' state
digests, and exits with status 1 if any step fails.

With --serve, it keeps a cluster running behind the operator's page instead. That
has a healthy workload, a dead node, a failing detach, a stray attachment and a
volume being created, so that each remedy can be tried. Its volumes have classes,
labels and usage, and one has snapshots to roll back to.`,
		Example: `  volclaim demo
  volclaim demo --serve localhost:7460
  volclaim demo --stuck --data-dir incident && volclaim explain incident/s1`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			if dir == "" && command.Flags().Changed("data-dir") {
				return errors.New("--data-dir needs a path, and is empty")
			}
			if command.Flags().Changed("serve") || endpoint.CertFile+endpoint.KeyFile+endpoint.TokenFile != "" {
				listener, err := endpoint.Listen()
				if err != nil {
					return cli.Exit(cli.Misused, errors.New(cli.Visible("--serve: "+err.Error())))
				}
				return demoExit(Serve(command.Context(), dir, listener, command.OutOrStdout()))
			}
			ending := Resolved
			if stuck {
				ending = Stuck
			}
			return demoExit(Run(command.Context(), dir, ending, command.OutOrStdout()))
		},
	}
	command.Flags().StringVar(&dir, "data-dir", "", "keep the servers' directories in `DIR`, which must be new or empty")
	command.Flags().BoolVar(&stuck, "stuck", false, "stop while the replacement still waits for the dead node")
	endpoint.AddFlags(command, "serve")
	command.MarkFlagsMutuallyExclusive("serve", "stuck")
	return command
}

func demoExit(err error) error {
	switch {
	case errors.Is(err, ErrBadDir):
		return cli.Exit(cli.Misused, err)
	case err != nil:
		return cli.Exit(cli.Failed, err)
	}
	return nil
}
