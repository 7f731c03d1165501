package volclaimtest

import (
	"errors"
	"fmt"
	"time"

	"github.com/volclaim/volclaim/internal/sim/rig"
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
	FaultPartial  FaultKind = "partial" // takes effect, and fails with an error that says it has finished
	FaultHang     FaultKind = "hang"    // no answer until the deadline, and no effect
	FaultSlow     FaultKind = "slow"    // takes effect and answers after Delay
	FaultTardy    FaultKind = "tardy"   // takes effect at once, and answers after Delay
	FaultLate     FaultKind = "late"    // times out at once, and takes effect after Delay
	FaultCrash    FaultKind = "crash"   // takes effect, and the leader dies before recording it
	FaultOrphan   FaultKind = "orphan"  // the leader dies at once, and it takes effect after Delay
)

// Fault makes calls go wrong.
type Fault struct {
	// These select the calls. An empty one matches all.
	Call      structs.Call
	Volume    string
	Node      string
	Flag      string // one of the call's mount flags
	SecretRef string

	// Kind defaults to [FaultError].
	Kind  FaultKind
	Delay time.Duration

	// Times is how many calls it applies to; zero is all until [Cluster.Heal].
	Times int

	// A fault that has not fired when the test ends fails the test, as it has
	// tested nothing. Never says that it is meant not to fire, and fails the test
	// if it does. Optional allows either.
	Never, Optional bool
}

// Fail adds a fault. The earliest that matches a call applies.
func (c *Cluster) Fail(f Fault) {
	c.t.Helper()
	what := fmt.Sprintf("fail %+v", f)
	c.do(what, func() error {
		if f.Never && f.Optional {
			return errors.New("set Never or Optional, not both")
		}
		fault := storagesim.Fault{
			Tally:  storagesim.Tally{Call: f.Call, Volume: rig.Key(f.Volume), Node: f.Node},
			Secret: f.SecretRef, How: storagesim.How(f.Kind), Delay: f.Delay, Times: f.Times,
		}
		if f.Flag != "" {
			fault.Flags = []string{f.Flag}
		}
		return c.rig.Fail(fault, rig.Intent{Label: what, Never: f.Never, Optional: f.Optional})
	})
}

// Heal removes all faults. Calls that are on their way still land.
func (c *Cluster) Heal() {
	c.t.Helper()
	c.Play("heal")
}
