package volclaimtest

import (
	"fmt"

	"github.com/volclaim/volclaim/internal/sim/scenario"
	"github.com/volclaim/volclaim/internal/sim/storagesim"
	"github.com/volclaim/volclaim/scheduler"
	"github.com/volclaim/volclaim/structs"
)

// ExpectClaim checks the state of an allocation's newest claim on a volume.
func (c *Cluster) ExpectClaim(allocation, volume string, want structs.ClaimState) {
	c.t.Helper()
	c.must(fmt.Sprintf("the claim of %s on %s", allocation, volume), c.rig.ExpectClaim(allocation, scenario.VolumeKey(volume), want))
}

// ExpectBlocked checks what that claim waits for.
func (c *Cluster) ExpectBlocked(allocation, volume string, want structs.Obstacle) {
	c.t.Helper()
	c.must(fmt.Sprintf("the claim of %s on %s", allocation, volume), c.rig.ExpectBlocked(allocation, scenario.VolumeKey(volume), want))
}

// ExpectAttached checks that the simulated storage has a volume attached to
// exactly these external node IDs.
func (c *Cluster) ExpectAttached(volume string, machines ...string) {
	c.t.Helper()
	c.must("volume "+volume, c.rig.ExpectAttached(scenario.VolumeKey(volume), machines))
}

// ExpectFit checks the scheduler's verdict on a new allocation.
func (c *Cluster) ExpectFit(p structs.Placement, want scheduler.Fit) {
	c.t.Helper()
	verdict, err := c.rig.Verdict(p)
	if err == nil && verdict.Fit != want {
		err = fmt.Errorf("wanted %v, found %v", want, verdict)
	}
	c.must("the verdict", err)
}

// ExpectInfeasible checks why the scheduler rejects a new allocation.
func (c *Cluster) ExpectInfeasible(p structs.Placement, want structs.Reason) {
	c.t.Helper()
	c.must("the verdict", c.rig.ExpectVerdict(p, nil, string(want)))
}

// ExpectSettled checks that nothing is left to do: no claim is past, every
// holder is mounted unless a running allocation is in its way, and the simulated
// storage equals the records.
func (c *Cluster) ExpectSettled() {
	c.t.Helper()
	c.must("settling", c.rig.CheckSettled())
}

// Calls counts the calls of one kind, or of all if it is empty, that reached
// the simulated storage. Failed ones count too.
func (c *Cluster) Calls(kind structs.Call) int {
	return c.rig.Storage.Calls(storagesim.Tally{Call: kind})
}
