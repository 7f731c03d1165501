package remote

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/volclaim/volclaim/cmd/volclaim/internal/live"
	"github.com/volclaim/volclaim/internal/admin/api"
	"github.com/volclaim/volclaim/internal/core/query"
	"github.com/volclaim/volclaim/structs"
)

func newRenameCommand(use, short string, swap bool) *cobra.Command {
	cmd := naming(query.KindVolume, use, short)
	cmd.Args = cobra.ExactArgs(2)
	return changing(cmd, func(args []string) (structs.Command, error) {
		return structs.RenameVolume{Volume: keyOf(args[0]), To: keyOf(args[1]), Swap: swap}, nil
	})
}

func newRollbackCommand() *cobra.Command {
	cmd := naming(query.KindVolume, "rollback VOLUME --snapshot=SNAPSHOT", "Give a volume a new disk from a snapshot, and keep its present one under another name")
	snapshot := cmd.Flags().String("snapshot", "", "go back to `SNAPSHOT`")
	keepAs := cmd.Flags().String("keep-as", "", "keep the present disk as `VOLUME` (default: its name, with .before- and the log index)")
	wait := cmd.Flags().Duration("wait", 10*time.Minute, "wait up to `DURATION` for storage; with 0, return once the request is recorded")
	cmd.MarkFlagsOneRequired("snapshot")
	c := newConsent(cmd).addAsOf(cmd)
	return connected(cmd, func(r *session, args []string) error {
		rollback := structs.RollBackVolume{Volume: keyOf(args[0]), Snapshot: structs.SnapshotKey(keyOf(*snapshot))}
		if *keepAs != "" {
			rollback.KeepAs = keyOf(*keepAs)
		}
		result, sent, err := r.sendOne(c, rollback)
		if err != nil || !sent {
			return err
		}
		outcome := fmt.Sprintf("the present disk will be kept as volume %q", result.KeptAs)
		if *wait > 0 {
			err = r.awaitRollback(rollback.Volume, result.KeptAs, *wait)
			outcome = fmt.Sprintf("volume %q is rolled back, and the disk from before is volume %q", rollback.Volume, result.KeptAs)
		}
		if err != nil {
			return err
		}
		return r.answerWith(query.KindVolume, rollback.Volume, result, applied(result)+"; "+outcome)
	})
}

// awaitRollback waits until the new disk is made, and the volume has it.
func (r *session) awaitRollback(key, kept structs.VolumeKey, limit time.Duration) error {
	params, began := keyQuery(key), time.Now()
	if _, err := r.awaitStorage(query.KindVolume, kept, limit); err != nil {
		return err
	}
	for {
		found, err := live.Get[api.Item[api.Volume]](r.ctx, r.client, "volume", params)
		switch v := found.Item; {
		case err != nil:
			return fmt.Errorf("the rollback is recorded and goes on, but following it failed: %w", err)
		case v.Rollback == nil:
			return r.checkNotCalledOff(kept)
		case time.Since(began) >= limit:
			return fmt.Errorf("the rollback is recorded and goes on, but after %v volume %q is not yet released from its past claims", limit, key)
		}
		params.Set("after", fmt.Sprint(found.Index))
		params.Set("wait", "500ms")
	}
}

func (r *session) checkNotCalledOff(kept structs.VolumeKey) error {
	found, err := live.Get[api.Item[api.Volume]](r.ctx, r.client, "volume", keyQuery(kept))
	if errors.Is(err, api.ReasonNotFound) || found.Item.Status == structs.VolumeDeleting {
		return fmt.Errorf("the rollback was called off, as volume %q was removed", kept)
	}
	return err
}

func newSnapshotRegisterCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "register SNAPSHOT --plugin=PLUGIN --external-id=ID", Short: "Add a snapshot that exists in storage", Args: cobra.ExactArgs(1)}
	var c structs.RegisterSnapshot
	flags := cmd.Flags()
	flags.StringVar(&c.Plugin, "plugin", "", "the `PLUGIN` that has it")
	flags.StringVar(&c.ExternalID, "external-id", "", "its `ID` in storage")
	flags.StringVar(&c.SecretRef, "secret-ref", "", "the `NAME` of its secrets, never a secret itself")
	size := flags.String("size", "", "its `SIZE`, if you know it")
	volume := flags.String("volume", "", "it was taken of `VOLUME`")
	taken := flags.Time("taken-at", time.Time{}, []string{time.RFC3339, time.DateOnly}, "it was taken at `TIME`, such as 2031-05-01T02:00:00Z")
	cmd.MarkFlagsOneRequired("plugin")
	cmd.MarkFlagsOneRequired("external-id")
	return changing(labeling(cmd), func(args []string) (_ structs.Command, err error) {
		c.Snapshot = structs.SnapshotKey(keyOf(args[0]))
		if *volume != "" {
			c.Volume = keyOf(*volume)
		}
		if !taken.IsZero() {
			c.TakenAt = uint32(taken.Unix())
			if int64(c.TakenAt) != taken.Unix() {
				return nil, misuse("--taken-at must be between the years 1970 and 2105")
			}
		}
		c.Bytes, err = parseSize(*size)
		return c, err
	})
}
