// Package cli is what the subcommands share: exit statuses, and output that is safe for a terminal.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/spf13/cobra"

	"github.com/volclaim/volclaim/internal/admin/api"
	"github.com/volclaim/volclaim/structs"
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
// no [ExitError] is about the arguments. With --json, a command that fails before it has
// printed anything prints its error as JSON.
func Execute(ctx context.Context, root *cobra.Command, args []string, stdout, stderr io.Writer) int {
	root.SilenceErrors, root.SilenceUsage = true, true
	root.SetArgs(args)
	output := &noticingWriter{Writer: stdout}
	root.SetOut(output)
	root.SetErr(stderr)

	command, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	exit, decided := errors.AsType[ExitError](err)
	if !decided {
		exit = ExitError{Misused, err}
	}
	if exit.Err == nil {
		return exit.Status
	}
	message := InFlags(command, exit.Err.Error())
	fmt.Fprintf(stderr, "volclaim: %v\n", message)
	if !decided {
		fmt.Fprintf(stderr, "See '%s --help'.\n", command.CommandPath())
	}
	if asksForJSON(args) && !output.written {
		failure := api.Error{Reason: api.ReasonFailed, Message: message}
		if exit.Status == Misused {
			failure.Reason = structs.ReasonInvalid
		}
		out := &Printer{w: stdout}
		out.Line("%s", out.Compact(failure))
		out.Flush()
	}
	return exit.Status
}

// asksForJSON looks for itself, as the command's own parsing stops at the first fault.
func asksForJSON(args []string) bool {
	if end := slices.Index(args, "--"); end >= 0 {
		args = args[:end]
	}
	return slices.Contains(args, "--json") || slices.Contains(args, "--json=true")
}

// noticingWriter remembers whether anything was written.
type noticingWriter struct {
	io.Writer
	written bool
}

func (w *noticingWriter) Write(data []byte) (int, error) {
	w.written = true
	return w.Writer.Write(data)
}
