package offline

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/volclaim/volclaim/cmd/volclaim/internal/cli"
	"github.com/volclaim/volclaim/cmd/volclaim/internal/history"
	"github.com/volclaim/volclaim/fsm/replay"
	"github.com/volclaim/volclaim/internal/admin/report"
)

type replayOptions struct {
	from, to             indexFlag
	volume               string
	digest, verify, json bool
}

func newReplayCommand() *cobra.Command {
	var opts replayOptions
	cmd := &cobra.Command{
		Use:   "replay DIR",
		Short: "Print the history in a raft directory",
		Long: `Replay runs a stopped server's raft directory through the state machine, and
prints each command with its result and the claims that it changed. It writes
nothing there. DIR may also be a backup, or "-" for one on standard input.`,
		Example: `  volclaim replay /var/lib/orchestrator/raft
  volclaim replay /var/lib/orchestrator/raft --volume prod/db --from 5000 --to 5120
  volclaim replay /var/lib/orchestrator/raft --digest
  volclaim replay /var/lib/orchestrator/raft --verify`,
		Args: cobra.ExactArgs(1),
		RunE: opts.run,
	}
	cmd.Flags().Var(&opts.from, "from", "begin with the entry at this index")
	cmd.Flags().Var(&opts.to, "to", "stop after the entry at this index")
	cmd.Flags().StringVar(&opts.volume, "volume", "", "print only what concerns this `VOLUME`: an ID, or NAMESPACE/ID")
	cmd.Flags().BoolVar(&opts.digest, "digest", false, "print only the digest of the final state")
	cmd.Flags().BoolVar(&opts.verify, "verify", false, "check every state and snapshot, and exit with 1 at the first fault")
	cmd.Flags().BoolVar(&opts.json, "json", false, "print JSON")
	cmd.MarkFlagsMutuallyExclusive("volume", "digest", "verify")
	cmd.MarkFlagsMutuallyExclusive("from", "digest")
	return cmd
}

func (opts *replayOptions) run(cmd *cobra.Command, args []string) error {
	if cmd.Flags().Changed("volume") && opts.volume == "" {
		return errors.New("--volume needs the name of a volume")
	}
	ctx, out := cmd.Context(), cli.NewPrinter(cmd)
	sound := true
	err := withReplay(cmd, args[0], replay.Config{Unapplied: true, Progress: out.Bar.Update}, func(r *replay.Replay) error {
		to, err := opts.to.end(r)
		switch {
		case err != nil:
			return err
		case opts.from.value > to:
			return fmt.Errorf("--from %d is past the end, which is index %d", opts.from.value, to)
		case opts.digest:
			return opts.printDigest(ctx, r, to, out)
		case opts.verify:
			sound, err = opts.printVerdict(ctx, r, to, out)
			return err
		}
		return opts.printHistory(ctx, r, to, out)
	})
	if err := out.Finish(err); err != nil || sound {
		return err
	}
	return cli.Exit(cli.Failed, nil)
}

// skipAhead moves to the step before --from. If the state there is not known, it stays
// at the start, from where the entries can still be listed.
func (opts *replayOptions) skipAhead(ctx context.Context, r *replay.Replay) (replay.Step, error) {
	step, err := r.Seek(ctx, max(opts.from.value, 1)-1)
	if errors.Is(err, replay.ErrLogGap) {
		return r.Seek(ctx, 0)
	}
	return step, err
}

// position says where a replay ended, and how far that is known to be committed.
type position struct {
	Index          uint64 `json:"index"`
	CommittedIndex uint64 `json:"committed_index"`
}

func positionOf(r *replay.Replay, index uint64) position {
	return position{index, min(index, r.CommittedIndex())}
}

func (p position) notes() []string {
	if p.Index == p.CommittedIndex {
		return nil
	}
	entries := "its entries"
	if p.CommittedIndex > 0 {
		entries = fmt.Sprintf("the entries after index %d", p.CommittedIndex)
	}
	return []string{"The tail of the log may be uncommitted: raft does not record how many of " + entries + " were committed."}
}

func (opts *replayOptions) printDigest(ctx context.Context, r *replay.Replay, to uint64, out *cli.Printer) error {
	step, err := r.Seek(ctx, to)
	switch {
	case err != nil:
		return err
	case opts.json:
		out.Document(struct {
			position
			Digest string `json:"digest"`
		}{positionOf(r, step.Index), step.Digest()})
	default:
		out.Line("%s", step.Digest())
	}
	return nil
}

// printVerdict reports whether the source is sound. Damage is a finding here, not an error.
func (opts *replayOptions) printVerdict(ctx context.Context, r *replay.Replay, to uint64, out *cli.Printer) (bool, error) {
	_, err := opts.skipAhead(ctx, r)
	if err == nil {
		err = r.Verify(ctx)
	}
	fault, found := errors.AsType[*replay.Error](err)
	if err != nil && !found {
		return false, err
	}
	verdict := struct {
		position
		Sound bool   `json:"sound"`
		Fault string `json:"fault,omitempty"`
	}{position: positionOf(r, to), Sound: true}
	if found && fault.Index <= to {
		verdict.position, verdict.Sound, verdict.Fault = positionOf(r, fault.Index), false, fault.Err.Error()
	}
	switch {
	case opts.json:
		out.Document(verdict)
	case verdict.Sound:
		out.Line("Sound up to index %d: every known state keeps the invariants, and no snapshot differs from the log.", to)
	default:
		out.Line("Fault at index %d: %s", verdict.Index, verdict.Fault)
	}
	return verdict.Sound, nil
}

func (opts *replayOptions) printHistory(ctx context.Context, r *replay.Replay, to uint64, out *cli.Printer) error {
	start, err := opts.skipAhead(ctx, r)
	if err != nil {
		return err
	}
	var w historyWriter = &textHistory{out: out, width: len(fmt.Sprint(to))}
	if opts.json {
		w = newJSONHistory(out)
	}
	filter := history.NewFilter(history.Name(opts.volume))
	filter.Keep(replay.Step{Snapshot: true, State: start.State})
	reached, err := walk(ctx, r, start, to, func(before, step replay.Step) bool {
		keep := step.Snapshot || len(step.Batches) > 0
		if opts.volume != "" {
			step, keep = filter.Keep(step)
		}
		if step.Index < opts.from.value {
			return true
		}
		afterGap := step.Index > before.Index+1 || step.Snapshot && step.Index > before.Index
		if afterGap {
			w.write(gapRecord(before, step, r.FirstIndex()))
		}
		if keep {
			record := stepRecord(step)
			// No entry has told how the volume came to this state.
			if opts.volume != "" && step.Snapshot && (afterGap || before.State == nil) {
				for _, view := range filter.Volumes(step.State) {
					record.Volumes = append(record.Volumes, reportVolume(report.Volume(step.State, view)))
				}
			}
			w.write(record)
		}
		return out.Err() == nil
	})
	end := positionOf(r, reached)
	notes := end.notes()
	if opts.volume != "" && !filter.Found() && err == nil {
		notes = append(notes, fmt.Sprintf("No volume is called %q.", opts.volume))
	}
	w.end(end, notes, err)
	return err
}

// walk visits the steps after at, up to an index, and returns how far it got. It
// fails if the state at that index is not known.
func walk(ctx context.Context, r *replay.Replay, at replay.Step, to uint64, visit func(before, step replay.Step) bool) (uint64, error) {
	// The state at an unapplied entry may still come, from a snapshot at its index.
	for at.Index < to || at.Index > 0 && at.State == nil {
		step, err := r.Next(ctx)
		if err != nil {
			return at.Index, err
		}
		if step.Index > to {
			_, err := r.Seek(ctx, to) // for its account of what is missing
			return at.Index, err
		}
		if !visit(at, step) {
			break
		}
		at = step
	}
	return at.Index, nil
}
