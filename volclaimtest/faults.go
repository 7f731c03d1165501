package volclaimtest

import (
	"fmt"
	"slices"
	"time"

	"github.com/volclaim/volclaim/internal/sim/scenario"
	"github.com/volclaim/volclaim/internal/sim/storagesim"
	"github.com/volclaim/volclaim/structs"
)

// FaultKind is a way for a call to go wrong.
type FaultKind string

// The kinds of fault. The first three are refusals that had no effect.
const (
	FaultError    FaultKind = "error"
	FaultNotFound FaultKind = "not-found"
	FaultDenied   FaultKind = "denied"
	FaultHang     FaultKind = "hang"   // no answer until the deadline, and no effect
	FaultSlow     FaultKind = "slow"   // takes effect and answers after Delay
	FaultTardy    FaultKind = "tardy"  // takes effect at once, and answers after Delay
	FaultLate     FaultKind = "late"   // times out at once, and takes effect after Delay
	FaultCrash    FaultKind = "crash"  // takes effect, and the leader dies before recording it
	FaultOrphan   FaultKind = "orphan" // the leader dies at once, and it takes effect after Delay
)

// Fault makes calls go wrong.
type Fault struct {
	// These select the calls. An empty one matches all.
	Call   structs.Call
	Volume string
	Node   string

	// Kind defaults to [FaultError].
	Kind  FaultKind
	Delay time.Duration

	// Times is how many calls it applies to; zero is all until [Cluster.Heal].
	Times int
}

// Fail adds a fault. The earliest that matches a call applies.
func (c *Cluster) Fail(f Fault) {
	c.t.Helper()
	c.do(fmt.Sprintf("fail %+v", f), func() error {
		kinds := []FaultKind{"", FaultError, FaultNotFound, FaultDenied, FaultHang, FaultSlow, FaultTardy, FaultLate, FaultCrash, FaultOrphan}
		if !slices.Contains(kinds, f.Kind) || f.Delay < 0 || f.Times < 0 {
			return fmt.Errorf("the kind must be one of %v, and no number negative", kinds[1:])
		}
		if f.Call != "" && !slices.Contains(scenario.Calls, f.Call) {
			return fmt.Errorf("the call must be one of %v", scenario.Calls)
		}
		which := storagesim.Tally{Call: f.Call, Volume: scenario.VolumeKey(f.Volume), Node: f.Node}
		c.rig.Storage.Fail(storagesim.Fault{Tally: which, How: storagesim.How(f.Kind), Delay: f.Delay, Times: f.Times})
		return nil
	})
}

// Heal removes all faults. Calls that are on their way still land.
func (c *Cluster) Heal() {
	c.t.Helper()
	c.Play("heal")
}
