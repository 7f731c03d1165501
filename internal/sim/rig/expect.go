package rig

import (
	"cmp"
	"errors"
	"fmt"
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

// ExpectBlocked checks the obstacle of a claim.
func (r *Rig) ExpectBlocked(allocation string, volume structs.VolumeKey, want structs.Obstacle) error {
	c, err := r.KnownClaim(allocation, volume)
	switch {
	case err != nil:
		return err
	case c.Blocker == nil:
		return fmt.Errorf("wanted the obstacle %s, found none: the claim is %s", want, c.State)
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
	found, detail := string(verdict.Fit), verdict.String()
	if malformed, ok := errors.AsType[*structs.Refusal](err); ok {
		found, detail = string(malformed.Reason), malformed.Message
	} else if refusal := verdict.Refusal(); refusal != nil {
		found = string(refusal.Reason)
	}
	if found != want {
		return fmt.Errorf("wanted %s, found %s", want, detail)
	}
	return nil
}
