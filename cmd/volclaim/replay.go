package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/volclaim/volclaim/fsm/replay"
	"github.com/volclaim/volclaim/internal/cli/history"
	"github.com/volclaim/volclaim/internal/core/codec"
)

type replayOptions struct {
	to           uint64
	toEnd        bool
	volume       string
	digest, json bool
}

func newReplayCommand() *cobra.Command {
	var opts replayOptions
	cmd := &cobra.Command{
		Use:   "replay DIR",
		Short: "Print the history in a raft directory",
		Long: `Replay runs a stopped server's raft directory through the state machine, and
prints each command with its result and the claims that it changed. It writes
nothing there. DIR may also be a backup.`,
		Example: `  volclaim replay /var/lib/orchestrator/raft
  volclaim replay /var/lib/orchestrator/raft --volume prod/db --to 5120
  volclaim replay /var/lib/orchestrator/raft --digest`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if cmd.Flags().Changed("volume") && opts.volume == "" {
				return errors.New("--volume needs the name of a volume")
			}
			opts.toEnd = !cmd.Flags().Changed("to")
			out := newPrinter(cmd)
			return out.finish(opts.run(cmd.Context(), args[0], out))
		},
	}
	cmd.Flags().Uint64Var(&opts.to, "to", 0, "stop after the entry at this `INDEX`")
	cmd.Flags().StringVar(&opts.volume, "volume", "", "print only what concerns this `VOLUME`: an ID, or NAMESPACE/ID")
	cmd.Flags().BoolVar(&opts.digest, "digest", false, "print only the digest of the final state")
	cmd.Flags().BoolVar(&opts.json, "json", false, "print JSON")
	cmd.MarkFlagsMutuallyExclusive("volume", "digest")
	return cmd
}

func (opts replayOptions) run(ctx context.Context, path string, out *printer) error {
	r, err := replay.Open(ctx, path, replay.Config{Unapplied: true, Progress: out.bar.update})
	if err != nil {
		if isNomadFile(path) {
			return fmt.Errorf("%q is neither a raft directory nor a backup; a Nomad snapshot has no history, but `volclaim explain` reads it", path)
		}
		return withWrappingHint(err)
	}
	defer func() { _ = r.Close() }() // it was only read
	if opts.toEnd {
		opts.to = r.LastIndex()
	}
	if opts.to > r.LastIndex() {
		return fmt.Errorf("--to %d is past the end: the last index is %d", opts.to, r.LastIndex())
	}
	if opts.digest {
		return withWrappingHint(opts.printDigest(ctx, r, out))
	}
	return withWrappingHint(opts.printHistory(ctx, r, out))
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

func (opts replayOptions) printDigest(ctx context.Context, r *replay.Replay, out *printer) error {
	step, err := r.Seek(ctx, opts.to)
	switch {
	case err != nil:
		return err
	case opts.json:
		out.document(struct {
			position
			Digest string `json:"digest"`
		}{positionOf(r, step.Index), step.Digest()})
	default:
		out.line("%s", step.Digest())
	}
	return nil
}

func (opts replayOptions) printHistory(ctx context.Context, r *replay.Replay, out *printer) error {
	var w historyWriter = &textHistory{out: out, width: len(fmt.Sprint(opts.to))}
	if opts.json {
		w = newJSONHistory(out)
	}
	filter := history.NewFilter(history.Name(opts.volume))
	reached, err := walk(ctx, r, opts.to, func(before, step replay.Step) bool {
		keep := step.Snapshot || len(step.Batches) > 0
		if opts.volume != "" {
			step, keep = filter.Keep(step)
		}
		if step.Index > before.Index+1 || step.Snapshot && step.Index > before.Index {
			w.write(gapRecord(before, step))
		}
		if keep {
			w.write(stepRecord(step))
		}
		return out.err == nil
	})
	end := positionOf(r, reached)
	notes := end.notes()
	if opts.volume != "" && !filter.Found() && err == nil {
		notes = append(notes, fmt.Sprintf("No volume is called %q.", opts.volume))
	}
	w.end(end, notes, err)
	return err
}

// walk visits the steps up to an index, and returns how far it got. It fails if
// the state at that index is not known.
func walk(ctx context.Context, r *replay.Replay, to uint64, visit func(before, step replay.Step) bool) (uint64, error) {
	var at replay.Step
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

// withWrappingHint adds to an error about data that is foreign, not just damaged.
func withWrappingHint(err error) error {
	if errors.Is(err, codec.ErrForeign) {
		return fmt.Errorf("%w. Give a raft directory or a backup of volclaim, or to explain, a Nomad snapshot. "+
			"If a host wraps volclaim's data in its own, read it with package fsm/replay and unwrap functions", err)
	}
	return err
}
