package offline

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/volclaim/volclaim/cmd/volclaim/internal/cli"
	"github.com/volclaim/volclaim/internal/sim/rig"
	"github.com/volclaim/volclaim/internal/sim/scenario"
)

type runOptions struct{ quiet, json, strict bool }

func newRunCommand() *cobra.Command {
	var opts runOptions
	cmd := &cobra.Command{
		Use:   "run FILE...",
		Short: "Play scenario files and print their timelines",
		Long: `Run plays each scenario file against the real FSM, store, watcher and scheduler,
on a fake clock and simulated storage. The same file always prints the same timeline.
A folder stands for every .scenario file in and below it, and "-" for standard input.

The exit status is 0 if all held, 1 if an expectation or a promise failed, and 2 if a
file is malformed or cannot be read.`,
		Example: `  volclaim run incident.scenario
  volclaim run --quiet --strict testdata/scenarios
  volclaim extract /var/lib/orchestrator/raft db | volclaim run -`,
		Args: cobra.MinimumNArgs(1),
		RunE: opts.run,
	}
	cmd.Flags().BoolVarP(&opts.quiet, "quiet", "q", false, "print the result of each file, but no timeline")
	cmd.Flags().BoolVar(&opts.json, "json", false, "print JSON")
	cmd.Flags().BoolVar(&opts.strict, "strict", false, "fail a scenario that has a fault which never fired")
	return cmd
}

// played is what became of one file, and the form of its JSON.
type played struct {
	File     string         `json:"file"`
	Result   string         `json:"result"` // "ok", "failed" or "malformed"
	Error    string         `json:"error,omitempty"`
	Warnings []string       `json:"warnings,omitempty"`
	Timeline []timelineLine `json:"timeline,omitempty"`

	status int
}

type timelineLine struct {
	Seconds float64 `json:"seconds"`
	Kind    string  `json:"kind"` // "statement" or "event"
	Text    string  `json:"text"`
}

func malformed(file string, err error) played {
	return played{File: file, Result: "malformed", Error: err.Error(), status: cli.Misused}
}

func (opts *runOptions) run(cmd *cobra.Command, args []string) error {
	out := cli.NewPrinter(cmd)
	var all []played
	status := 0
	note := func(p played) {
		status = max(status, p.status)
		if opts.json {
			all = append(all, p)
		} else {
			p.print(cmd, out)
		}
	}
	for _, arg := range args {
		paths, err := scenarioFiles(arg)
		if err != nil {
			note(malformed(arg, errors.New(scenario.Printable(err.Error()))))
			continue
		}
		for _, path := range paths {
			if err := cmd.Context().Err(); err != nil {
				return out.Finish(err)
			}
			note(opts.play(cmd, path, out))
		}
	}
	if opts.json {
		out.Document(struct {
			Files []played `json:"files"`
		}{all})
	}
	if err := out.Finish(nil); err != nil {
		return err
	}
	if status != 0 {
		return cli.Exit(status, nil)
	}
	return nil
}

// scenarioFiles returns the files that an argument stands for. In a folder it passes
// over hidden names, such as the files that editors and archivers leave.
func scenarioFiles(arg string) (paths []string, _ error) {
	if info, err := os.Stat(arg); arg == "-" || err != nil || !info.IsDir() {
		return []string{arg}, nil
	}
	err := fs.WalkDir(os.DirFS(arg), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || name == "." {
			return err
		}
		hidden := strings.HasPrefix(entry.Name(), ".")
		switch {
		case hidden && entry.IsDir():
			return fs.SkipDir
		case !hidden && !entry.IsDir() && strings.EqualFold(filepath.Ext(name), ".scenario"):
			paths = append(paths, filepath.Join(arg, name))
		}
		return nil
	})
	switch {
	case err != nil:
		return nil, fmt.Errorf("%s: %w", arg, err)
	case len(paths) == 0:
		return nil, fmt.Errorf("%s: the folder has no .scenario file", arg)
	}
	return paths, nil
}

func (opts *runOptions) play(cmd *cobra.Command, path string, out *cli.Printer) played {
	read := scenario.ReadFile
	if path == "-" {
		read = func(string) (*scenario.Scenario, error) { return scenario.Read(standardInput, cmd.InOrStdin()) }
	}
	s, err := read(path)
	if err != nil {
		return malformed(path, err)
	}

	result := played{File: path, Result: "ok"}
	var timeline *scenario.Timeline
	var cfg rig.Config
	if !opts.quiet {
		timeline = scenario.NewTimeline(out)
		if opts.json {
			timeline = scenario.NewTimelineFunc(result.addLine)
		}
		cfg.Log = timeline.Event
	}
	r := rig.New(cfg)
	defer r.Close()
	err = s.Play(r, timeline)
	switch {
	case err == nil && opts.strict:
		err = errors.Join(r.Unfired()...)
	case err == nil:
		for _, warning := range r.Unfired() {
			result.Warnings = append(result.Warnings, warning.Error())
		}
	}
	if err != nil {
		result.Result, result.Error, result.status = "failed", err.Error(), cli.Failed
	}
	return result
}

func (p *played) addLine(l scenario.Line) {
	line := timelineLine{Seconds: l.Elapsed.Seconds(), Kind: "statement", Text: l.Text}
	if l.Event {
		line.Kind = "event"
	}
	p.Timeline = append(p.Timeline, line)
}

func (p *played) print(cmd *cobra.Command, out *cli.Printer) {
	switch p.status {
	case 0:
		out.Line("ok   %s", scenario.Printable(p.File))
	case cli.Failed:
		out.Line("FAIL %s", scenario.Printable(p.File))
	}
	out.Flush()
	for _, warning := range p.Warnings {
		fmt.Fprintln(cmd.ErrOrStderr(), "warning:", warning)
	}
	if p.Error != "" {
		fmt.Fprintln(cmd.ErrOrStderr(), p.Error)
	}
}
