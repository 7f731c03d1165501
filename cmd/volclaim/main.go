// Command volclaim runs and operates a cluster, explains stuck volumes, replays
// raft logs and plays scenarios.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/volclaim/volclaim/cmd/volclaim/internal/cli"
	"github.com/volclaim/volclaim/cmd/volclaim/internal/daemon"
	"github.com/volclaim/volclaim/cmd/volclaim/internal/demo"
	"github.com/volclaim/volclaim/cmd/volclaim/internal/offline"
	"github.com/volclaim/volclaim/cmd/volclaim/internal/remote"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal kills
	os.Exit(cli.Execute(ctx, newRoot(), os.Args[1:], os.Stdout, os.Stderr))
}

func newRoot() *cobra.Command {
	root := &cobra.Command{
		Use:   "volclaim",
		Short: "Run and operate a cluster, explain stuck volumes, and turn incidents into tests",
		Example: `  volclaim demo --serve localhost:7460
  volclaim status
  volclaim run incident.scenario
  volclaim explain /var/lib/orchestrator/raft
  volclaim replay /var/lib/orchestrator/raft --volume db`,
		Version: version(),
	}
	root.AddGroup(remote.Group)
	root.AddCommand(remote.Commands()...)
	root.AddCommand(daemon.Commands()...)
	root.AddCommand(offline.Commands()...)
	root.AddCommand(demo.Command(), newVersionCommand())
	return root
}
