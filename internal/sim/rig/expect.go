package rig

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/volclaim/volclaim/internal/sim/storagesim"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

// Claim returns the newest claim of an allocation on a volume. If there is none,
// its state is gone.
func (r *Rig) Claim(allocation string, volume structs.VolumeKey) structs.ClaimView {
	newest := structs.ClaimView{State: structs.ClaimGone}
	page, _ := r.Snapshot().Claims(state.ClaimQuery{Allocation: r.AllocationID(allocation)}) // only paging can fail
	for _, c := range page.Items {
		if c.Volume == volume.Canonical() {
			newest = c
		}
	}
	return newest
}

// KnownDisk fails for a volume that was never registered, about which any
// expectation of absence would hold by mistake.
func (r *Rig) KnownDisk(volume structs.VolumeKey) (storagesim.Disk, error) {
	return r.Disk(volume), r.Known(KindVolume, volume.String())
}

// KnownClaim is [Rig.Claim] for names that the test has brought in.
func (r *Rig) KnownClaim(allocation string, volume structs.VolumeKey) (structs.ClaimView, error) {
	return r.Claim(allocation, volume), cmp.Or(r.Known(KindAllocation, allocation), r.Known(KindVolume, volume.String()))
}

// ExpectClaim checks the state of a claim.
func (r *Rig) ExpectClaim(allocation string, volume structs.VolumeKey, want structs.ClaimState) error {
	c, err := r.KnownClaim(allocation, volume)
	switch {
	case err != nil:
		return err
	case c.State == want:
		return nil
	case c.Blocker != nil:
		return fmt.Errorf("wanted %s, found %s: %v", want, c.State, c.Blocker)
	default:
		return fmt.Errorf("wanted %s, found %s", want, c.State)
	}
}

// ExpectBlocked checks the obstacle of a claim, or that of the provisioning which it waits for.
func (r *Rig) ExpectBlocked(allocation string, volume structs.VolumeKey, want structs.Obstacle) error {
	c, err := r.KnownClaim(allocation, volume)
	switch {
	case err != nil:
		return err
	case c.Blocker == nil:
		return fmt.Errorf("wanted the obstacle %s, found none: the claim is %s", want, c.State)
	case c.Blocker.Obstacle == structs.ObstacleProvisioning && c.Blocker.Root().Obstacle == want:
	case c.Blocker.Obstacle != want:
		return fmt.Errorf("wanted the obstacle %s, found %s: %v", want, c.Blocker.Obstacle, c.Blocker)
	}
	return nil
}

// ExpectAttached checks where storage has a volume attached.
func (r *Rig) ExpectAttached(volume structs.VolumeKey, machines []string) error {
	disk, err := r.KnownDisk(volume)
	want, found := slices.Sorted(slices.Values(machines)), r.Storage.Attached(disk)
	if err != nil || slices.Equal(want, found) {
		return err
	}
	name := func(ids []string) string { return cmp.Or(strings.Join(ids, ","), "none") }
	return fmt.Errorf("wanted it attached to %q, found %q", name(want), name(found))
}

// ExpectVerdict checks the scheduler's answer: "ready", "waiting" or a reason.
func (r *Rig) ExpectVerdict(p structs.Placement, stop []string, want string) error {
	verdict, err := r.Verdict(p, stop...)
	var found, detail string
	if malformed, ok := errors.AsType[*structs.Refusal](err); ok {
		found, detail = string(malformed.Reason), malformed.Message
	} else if err != nil {
		return err
	} else if refusal := verdict.Refusal(); refusal != nil {
		found, detail = string(refusal.Reason), verdict.String()
	} else {
		found, detail = string(verdict.Fit), verdict.String()
	}
	if found != want {
		return fmt.Errorf("wanted %s, found %s", want, detail)
	}
	return nil
}

// ExpectMounts checks how many mounts storage has of a volume, on all machines.
func (r *Rig) ExpectMounts(volume structs.VolumeKey, want int) error {
	disk, err := r.KnownDisk(volume)
	if found := len(r.Storage.Mounts(disk)); err == nil && found != want {
		return fmt.Errorf("wanted %d mounts, found %d", want, found)
	}
	return err
}

// ExpectFlags checks the flags with which storage mounted a claim, in any order.
func (r *Rig) ExpectFlags(allocation string, volume structs.VolumeKey, want []string) error {
	c, err := r.KnownClaim(allocation, volume)
	if err != nil {
		return err
	}
	for _, e := range r.Storage.Effects(r.Disk(volume)) {
		if e.Call != structs.CallMount || e.Path != c.TargetPath {
			continue
		}
		if !slices.Equal(slices.Sorted(slices.Values(want)), slices.Sorted(slices.Values(e.Flags))) {
			return fmt.Errorf("wanted the flags %q, found %q", want, e.Flags)
		}
		return nil
	}
	return fmt.Errorf("wanted the flags %q, found no mount: the claim is %s", want, c.State)
}

// ExpectDisks checks how many disks storage has that were made by calls.
func (r *Rig) ExpectDisks(want int) error { return r.expectMade("disks", false, want) }

// ExpectSnapshots checks how many snapshots storage has.
func (r *Rig) ExpectSnapshots(want int) error { return r.expectMade("snapshots", true, want) }

func (r *Rig) expectMade(what string, snapshots bool, want int) error {
	made := slices.DeleteFunc(r.Storage.Made(), func(m storagesim.Made) bool { return m.Snapshot != snapshots })
	if len(made) != want {
		return fmt.Errorf("wanted %d %s, found %d", want, what, len(made))
	}
	return nil
}

// ExpectSize checks the size of a volume's disk in storage.
func (r *Rig) ExpectSize(volume structs.VolumeKey, bytes int64) error {
	disk, err := r.KnownDisk(volume)
	if err != nil {
		return err
	}
	gib := func(bytes int64) float64 { return float64(bytes) / storagesim.GiB }
	switch found, _ := r.Storage.Size(disk); {
	case found == 0:
		return fmt.Errorf("wanted %g GiB, found no disk", gib(bytes))
	case found != bytes:
		return fmt.Errorf("wanted %g GiB, found %g", gib(bytes), gib(found))
	}
	return nil
}

// ExpectParameters checks the mutable parameters of a volume's disk in storage.
func (r *Rig) ExpectParameters(volume structs.VolumeKey, want map[string]string) error {
	disk, err := r.KnownDisk(volume)
	if found := r.Storage.Parameters(disk); err == nil && !maps.Equal(found, want) {
		return fmt.Errorf("wanted the parameters %q, found %q", want, found)
	}
	return err
}
