// Command volclaim runs and operates a cluster, explains stuck volumes, replays
// raft logs and plays scenarios.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"

	"github.com/spf13/cobra"
)

// The exit statuses.
const (
	exitFailed  = 1 // the work was done, and something did not hold
	exitMisused = 2 // the arguments or the input are malformed
)

// exitError ends the command with a status. With no err, all has been said.
type exitError struct {
	status int
	err    error
}

func (e exitError) Error() string { return fmt.Sprint(e.err) }
func (e exitError) Unwrap() error { return e.err }

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal kills
	os.Exit(execute(ctx, os.Args[1:], os.Stdout, os.Stderr))
}

// execute runs the command line, and returns the exit status. An error that is
// no exitError comes from cobra, and is about the arguments.
func execute(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	root := &cobra.Command{
		Use:   "volclaim",
		Short: "Run and operate a cluster, explain stuck volumes, and turn incidents into tests",
		Example: `  volclaim demo --serve localhost:7460
  volclaim status
  volclaim run incident.scenario
  volclaim explain /var/lib/orchestrator/raft
  volclaim replay /var/lib/orchestrator/raft --volume db`,
		Version:       version(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.AddGroup(liveGroup)
	root.AddCommand(subcommands()...)
	root.AddCommand(liveCommands()...)
	root.AddCommand(newVersionCommand())
	root.SetArgs(args)
	root.SetOut(stdout)
	root.SetErr(stderr)

	command, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	exit, ok := errors.AsType[exitError](err)
	if !ok {
		fmt.Fprintf(stderr, "volclaim: %v\nSee '%s --help'.\n", err, command.CommandPath())
		return exitMisused
	}
	if exit.err != nil {
		fmt.Fprintf(stderr, "volclaim: %v\n", exit.err)
	}
	return exit.status
}

func version() string {
	if build, ok := debug.ReadBuildInfo(); ok && build.Main.Version != "" {
		return build.Main.Version
	}
	return "(unknown)"
}

func subcommands() []*cobra.Command {
	return []*cobra.Command{newDemoCommand(), newRunCommand(), newReplayCommand(), newExplainCommand(), newServerCommand(), newAgentCommand(), newCertCommand(), newExtractCommand()}
}
