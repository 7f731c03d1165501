package main

import (
	"bufio"
	"context"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/volclaim/volclaim/fsm/replay"
	"github.com/volclaim/volclaim/internal/cli/history"
	"github.com/volclaim/volclaim/internal/cli/nomad"
	"github.com/volclaim/volclaim/state"
)

func newExplainCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "explain SOURCE [VOLUME]",
		Short: "Say what each volume's claims are waiting for",
		Long: `Explain lists volumes, stuck ones first, each with its claims, what they wait
for, and the remedy. It exits with 0 if it could read the source.

SOURCE is a stopped server's raft directory, a backup, or the file that
"nomad operator snapshot save" writes. VOLUME is an ID, or NAMESPACE/ID.`,
		Example: `  volclaim explain /var/lib/orchestrator/raft
  volclaim explain monday.backup prod/db --json
  volclaim explain nomad.snap`,
		Args: cobra.RangeArgs(1, 2),
		RunE: func(cmd *cobra.Command, args []string) error {
			out := newPrinter(cmd)
			report, err := explainSource(cmd.Context(), args[0], out.bar)
			if err != nil {
				return out.finish(err)
			}
			if len(args) == 2 {
				report.only(history.Name(args[1]))
			}
			if report.sort(); asJSON {
				out.document(report)
			} else {
				report.print(out)
			}
			return out.finish(nil)
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

func explainSource(ctx context.Context, path string, bar *progressBar) (*explanation, error) {
	if isNomadFile(path) {
		return explainNomad(ctx, path, bar)
	}
	report, err := explainOwn(ctx, path, bar)
	return report, withWrappingHint(err)
}

// isNomadFile goes by content. It leaves all that it cannot read to package
// replay, which says why.
func isNomadFile(path string) bool {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return false
	}
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer func() { _ = file.Close() }()
	head, _ := bufio.NewReader(file).Peek(nomad.HeadSize) // a short file gives what it has
	return nomad.Recognize(head)
}

func explainOwn(ctx context.Context, path string, bar *progressBar) (*explanation, error) {
	r, err := replay.Open(ctx, path, replay.Config{Progress: bar.update})
	if err != nil {
		return nil, err
	}
	defer func() { _ = r.Close() }() // it was only read
	step, err := r.Seek(ctx, r.LastIndex())
	if err != nil {
		return nil, err
	}
	volumes, err := step.State.Volumes(state.VolumeQuery{})
	if err != nil {
		return nil, err
	}
	leftovers, err := step.State.Leftovers(state.Paging{})
	if err != nil {
		return nil, err
	}
	at := positionOf(r, step.Index)
	report := &explanation{Source: "volclaim", position: at, Time: step.State.Time(), Notes: at.notes(), Volumes: []volumeReport{}}
	registered := map[[2]string]bool{}
	for _, view := range volumes.Items {
		report.Volumes = append(report.Volumes, reportVolume(view))
		registered[[2]string{view.Volume.Plugin, view.Volume.ExternalID}] = true
	}
	for _, l := range leftovers.Items {
		if !registered[[2]string{l.Plugin, l.ExternalID}] {
			report.Leftovers = append(report.Leftovers, l)
		}
	}
	return report, nil
}

func explainNomad(ctx context.Context, path string, bar *progressBar) (*explanation, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	snap, err := nomad.Read(ctx, &progressReader{r: file, bar: bar, size: uint64(info.Size())})
	if err != nil {
		return nil, fmt.Errorf("%q: %w", path, err)
	}
	report := &explanation{Source: "nomad", position: position{snap.Index, snap.Index}, Volumes: []volumeReport{}}
	for _, v := range snap.Volumes {
		volume := reportVolume(v.VolumeView)
		volume.StoredMode, volume.Findings = v.StoredMode, v.Findings
		report.Volumes = append(report.Volumes, volume)
	}
	return report, nil
}
