package main

import (
	"bufio"
	"cmp"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/volclaim/volclaim/internal/sim/rig"
	"github.com/volclaim/volclaim/internal/sim/scenario"
)

func newRunCommand() *cobra.Command {
	var quiet bool
	command := &cobra.Command{
		Use:   "run FILE...",
		Short: "Play scenario files and print their timelines",
		Long: `Run plays each scenario file against the real FSM, store, watcher and scheduler,
on a fake clock and simulated storage. The same file always prints the same timeline.

The exit status is 0 if all held, 1 if an expectation or a promise failed, and 2 if a
file is malformed or cannot be read.`,
		Example: `  volclaim run incident.scenario
  volclaim run --quiet volclaimtest/testdata/scenarios/*/*.scenario`,
		Args: cobra.MinimumNArgs(1),
		RunE: func(command *cobra.Command, paths []string) error {
			status := 0
			for _, path := range paths {
				if err := command.Context().Err(); err != nil {
					return exitError{exitFailed, err}
				}
				failure, err := runFile(path, command.OutOrStdout(), quiet)
				if status = max(status, failure); err != nil {
					fmt.Fprintln(command.ErrOrStderr(), err)
				}
			}
			if status != 0 {
				return exitError{status: status}
			}
			return nil
		},
	}
	command.Flags().BoolVarP(&quiet, "quiet", "q", false, "print the result of each file, but no timeline")
	return command
}

// runFile returns the exit status that a file calls for, and why.
func runFile(path string, stdout io.Writer, quiet bool) (int, error) {
	s, err := scenario.ReadFile(path)
	if err != nil {
		return exitMisused, err
	}
	out := bufio.NewWriter(stdout)
	var timeline *scenario.Timeline
	var cfg rig.Config
	if !quiet {
		timeline = scenario.NewTimeline(out)
		cfg.Log = timeline.Event
	}
	r := rig.New(cfg)
	defer r.Close()
	if err = s.Play(r, timeline); err != nil {
		fmt.Fprintln(out, "FAIL", scenario.Printable(path))
	} else {
		fmt.Fprintln(out, "ok  ", scenario.Printable(path))
	}
	if err = cmp.Or(out.Flush(), err); err != nil {
		return exitFailed, err
	}
	return 0, nil
}
