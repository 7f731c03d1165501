package volclaimtest

import (
	"fmt"

	"github.com/volclaim/volclaim/internal/sim/rig"
	"github.com/volclaim/volclaim/internal/sim/storagesim"
	"github.com/volclaim/volclaim/scheduler"
	"github.com/volclaim/volclaim/structs"
)

func claimName(allocation, volume string) string {
	return fmt.Sprintf("the claim of %s on %s", allocation, volume)
}

// ExpectClaim checks the state of an allocation's newest claim on a volume.
func (c *Cluster) ExpectClaim(allocation, volume string, want structs.ClaimState) {
	c.t.Helper()
	c.check(claimName(allocation, volume), func() error { return c.rig.ExpectClaim(allocation, rig.Key(volume), want) })
}

// ExpectBlocked checks what that claim waits for.
func (c *Cluster) ExpectBlocked(allocation, volume string, want structs.Obstacle) {
	c.t.Helper()
	c.check(claimName(allocation, volume), func() error { return c.rig.ExpectBlocked(allocation, rig.Key(volume), want) })
}

// ExpectFlags checks that the simulated storage mounted that claim with exactly these flags.
func (c *Cluster) ExpectFlags(allocation, volume string, flags ...string) {
	c.t.Helper()
	c.check(claimName(allocation, volume), func() error { return c.rig.ExpectFlags(allocation, rig.Key(volume), flags) })
}

// ExpectAttached checks that the simulated storage has a volume attached to
// exactly these external node IDs.
func (c *Cluster) ExpectAttached(volume string, machines ...string) {
	c.t.Helper()
	c.check("volume "+volume, func() error { return c.rig.ExpectAttached(rig.Key(volume), machines) })
}

// ExpectMounts checks how many mounts of a volume the simulated storage has, on all machines.
func (c *Cluster) ExpectMounts(volume string, want int) {
	c.t.Helper()
	c.check("volume "+volume, func() error { return c.rig.ExpectMounts(rig.Key(volume), want) })
}

// ExpectFit checks the scheduler's verdict on a new allocation.
func (c *Cluster) ExpectFit(p structs.Placement, want scheduler.Fit) {
	c.t.Helper()
	c.check("the verdict", func() error {
		if err := c.knownPlacement(p); err != nil {
			return err
		}
		verdict, err := c.rig.Verdict(p)
		if err == nil && verdict.Fit != want {
			return fmt.Errorf("wanted %v, found %v", want, verdict)
		}
		return err
	})
}

// ExpectInfeasible checks why the scheduler rejects a new allocation.
func (c *Cluster) ExpectInfeasible(p structs.Placement, want structs.Reason) {
	c.t.Helper()
	c.check("the verdict", func() error {
		// These two reasons are asked for with an unknown name on purpose.
		onPurpose := want == structs.ReasonVolumeNotFound || want == structs.ReasonInvalid
		if err := c.knownPlacement(p); err != nil && !onPurpose {
			return err
		}
		return c.rig.ExpectVerdict(p, nil, string(want))
	})
}

// knownPlacement keeps a misspelt name from making a placement infeasible.
func (c *Cluster) knownPlacement(p structs.Placement) error {
	for _, request := range p.Volumes {
		if err := c.rig.Known(rig.KindVolume, request.Key(p.Allocation).String()); err != nil {
			return err
		}
	}
	return c.rig.Known(rig.KindNode, p.Allocation.Node)
}

// ExpectSettled checks that nothing is left to do: no claim is past, every
// holder is mounted unless a running allocation is in its way, and the simulated
// storage equals the records.
func (c *Cluster) ExpectSettled() {
	c.t.Helper()
	c.check("expecting nothing left to do", c.rig.CheckSettled)
}

// Calls counts the calls of one kind, or of all if it is empty, that reached
// the simulated storage. Failed ones count too.
func (c *Cluster) Calls(kind structs.Call) (count int) {
	c.t.Helper()
	c.check("counting calls", func() (err error) {
		count, err = c.rig.Calls(storagesim.Tally{Call: kind})
		return err
	})
	return count
}
