package offline

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/spf13/cobra"

	"github.com/volclaim/volclaim/cmd/volclaim/internal/cli"
	"github.com/volclaim/volclaim/cmd/volclaim/internal/history"
	"github.com/volclaim/volclaim/cmd/volclaim/internal/nomad"
	"github.com/volclaim/volclaim/fsm/replay"
	"github.com/volclaim/volclaim/internal/admin/report"
	"github.com/volclaim/volclaim/state"
)

type explainOptions struct {
	to          indexFlag
	check, json bool
}

func newExplainCommand() *cobra.Command {
	var opts explainOptions
	cmd := &cobra.Command{
		Use:   "explain SOURCE [VOLUME]",
		Short: "Say what each volume's claims are waiting for",
		Long: `Explain lists volumes, stuck ones first, each with its claims, what they wait
for, and the remedy. It exits with 0 if it could read the source, or with --check,
only if nothing is stuck or needs attention.

SOURCE is a stopped server's raft directory or a backup. It may also be Nomad's
state: a .snap file, gzipped or zipped too, a state.bin, or a server's directory.
"-" reads standard input. VOLUME is an ID, or NAMESPACE/ID.`,
		Example: `  volclaim explain /var/lib/orchestrator/raft
  volclaim explain monday.backup prod/db --json
  volclaim explain nomad.snap.zip --check`,
		Args: cobra.RangeArgs(1, 2),
		RunE: opts.run,
	}
	cmd.Flags().Var(&opts.to, "to", "explain the state after the entry at this index")
	cmd.Flags().BoolVar(&opts.check, "check", false, "exit with 1 if anything is stuck or needs attention")
	cmd.Flags().BoolVar(&opts.json, "json", false, "print JSON")
	return cmd
}

func (opts *explainOptions) run(cmd *cobra.Command, args []string) error {
	out := cli.NewPrinter(cmd)
	var e *explanation
	err := withSource(cmd, args[0], func(path string) (err error) {
		if nomad.Recognize(path) {
			e, err = opts.explainNomad(cmd.Context(), path, out.Bar)
			return err
		}
		return withReplay(cmd, path, replay.Config{Progress: out.Bar.Update}, func(r *replay.Replay) error {
			e, err = opts.explainOwn(cmd.Context(), r)
			return err
		})
	})
	if err != nil {
		return out.Finish(err)
	}
	if len(args) == 2 {
		found := e.only(history.Name(args[1]))
		if !found && opts.check { // or a misspelt name would pass
			return out.Finish(fmt.Errorf("no volume is called %q, so there is nothing to check", args[1]))
		}
	}
	e.sort()
	if opts.json {
		out.Document(e)
	} else {
		e.print(out)
	}
	if err := out.Finish(nil); err != nil {
		return err
	}
	if opts.check && e.needsOperator() {
		return cli.Exit(cli.Failed, nil)
	}
	return nil
}

func (opts *explainOptions) explainOwn(ctx context.Context, r *replay.Replay) (*explanation, error) {
	to, err := opts.to.end(r)
	if err != nil {
		return nil, err
	}
	step, err := r.Seek(ctx, to)
	if err != nil {
		return nil, err
	}
	e, err := explainState(step.State)
	if err != nil {
		return nil, err
	}
	e.position = positionOf(r, step.Index)
	e.Notes = e.notes()
	if !e.Time.IsZero() {
		e.Notes = append(e.Notes, fmt.Sprintf(
			"Durations count to %s, when that state was last written, and not to now.", e.Time.Format(time.RFC3339)))
	}
	return e, nil
}

func explainState(snap *state.Snapshot) (*explanation, error) {
	volumes, err := snap.Volumes(state.VolumeQuery{})
	if err != nil {
		return nil, err
	}
	leftovers, err := snap.Leftovers(state.Paging{})
	if err != nil {
		return nil, err
	}
	e := &explanation{Source: "volclaim", Time: snap.Time(), Volumes: []volumeReport{}}
	snapshots, err := snap.VolumeSnapshots(state.VolumeSnapshotQuery{})
	if err != nil {
		return nil, err
	}
	findings, err := snap.Findings(state.FindingQuery{})
	if err != nil {
		return nil, err
	}
	for _, s := range snapshots.Items {
		e.Snapshots = append(e.Snapshots, snapshotReport{s, report.Provisioning(snap, s.ProvisioningView)})
	}
	status, err := report.Status(snap, math.MaxInt)
	if err != nil {
		return nil, err
	}
	e.Maintenance, e.Attention = status.Maintenance, status.Attention
	registered := map[[2]string]bool{}
	for _, view := range volumes.Items {
		e.Volumes = append(e.Volumes, reportVolume(report.Volume(snap, view)))
		registered[[2]string{view.Volume.Plugin, view.Volume.ExternalID}] = true
	}
	for _, l := range leftovers.Items {
		if !registered[[2]string{l.Plugin, l.ExternalID}] {
			e.Leftovers = append(e.Leftovers, l)
		}
	}
	for _, f := range findings.Items {
		if f.Volume.ID == "" {
			e.Drift = append(e.Drift, f)
		}
	}
	return e, nil
}

func (opts *explainOptions) explainNomad(ctx context.Context, path string, bar *cli.ProgressBar) (*explanation, error) {
	if opts.to.given {
		return nil, errors.New("--to needs a log of volclaim's, and Nomad's state has no history")
	}
	snap, err := nomad.Open(ctx, path, func(done, total uint64) { bar.Update("snapshot", done, total) })
	if err != nil {
		return nil, fmt.Errorf("%q: %w", path, err)
	}
	e := &explanation{Source: "nomad", position: position{snap.Index, snap.Index}, Volumes: []volumeReport{}, Notes: snap.Notes}
	for _, v := range snap.Volumes {
		volume := reportVolume(judgeNomad(v.VolumeView))
		volume.StoredMode, volume.Findings = v.StoredMode, v.Findings
		e.Volumes = append(e.Volumes, volume)
	}
	return e, nil
}
