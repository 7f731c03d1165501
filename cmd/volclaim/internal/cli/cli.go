// Package cli is what the subcommands share: exit statuses, and output that is safe for a terminal.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"
)

// The exit statuses.
const (
	Failed  = 1 // the work was done, and something did not hold
	Misused = 2 // the arguments or the input are malformed
)

// ExitError ends the command with a status. With no Err, all has been said.
type ExitError struct {
	Status int
	Err    error
}

func (e ExitError) Error() string { return fmt.Sprint(e.Err) }
func (e ExitError) Unwrap() error { return e.Err }

// Exit returns the error that ends the command with a status.
func Exit(status int, err error) error { return ExitError{status, err} }

// Execute runs a command line, and returns the exit status. An error that is
// no [ExitError] is about the arguments.
func Execute(ctx context.Context, root *cobra.Command, args []string, stdout, stderr io.Writer) int {
	root.SilenceErrors, root.SilenceUsage = true, true
	root.SetArgs(args)
	root.SetOut(stdout)
	root.SetErr(stderr)

	command, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	exit, ok := errors.AsType[ExitError](err)
	if !ok {
		fmt.Fprintf(stderr, "volclaim: %v\nSee '%s --help'.\n", InFlags(command, err.Error()), command.CommandPath())
		return Misused
	}
	if exit.Err != nil {
		fmt.Fprintf(stderr, "volclaim: %v\n", InFlags(command, exit.Err.Error()))
	}
	return exit.Status
}
