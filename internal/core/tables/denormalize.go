package tables

import "github.com/volclaim/volclaim/structs"

// Cause is why a claim is past: one of the codes below, or at format level 1 its sentence.
type Cause string

// The causes.
const (
	AllocationDeleted  Cause = "allocation-deleted"
	AllocationComplete Cause = "complete"
	AllocationFailed   Cause = "failed"
	AllocationLost     Cause = "lost"
	NodeDeleted        Cause = "node-deleted"
	NodeFenced         Cause = "node-fenced"
	MachineFenced      Cause = "machine-fenced"
	GivenUp            Cause = "given-up"
	ForceReleased      Cause = "force-released"
)

// level1Sentences are part of format level 1, and can never be reworded.
var level1Sentences = map[Cause]Cause{
	AllocationDeleted:  "its allocation was deleted",
	AllocationComplete: "its allocation ended as complete",
	AllocationFailed:   "its allocation ended as failed",
	AllocationLost:     "its allocation ended as lost",
	NodeDeleted:        "its node was deleted",
	NodeFenced:         "its node was fenced",
	GivenUp:            "it was given up",
	ForceReleased:      "it was force-released",
}

// Level1 returns the form in which format level 1 stores c.
func (c Cause) Level1() Cause { return level1Sentences[c] }

// Code returns the code for c, in whichever form it was stored.
func (c Cause) Code() Cause {
	for code, sentence := range level1Sentences {
		if c == sentence {
			return code
		}
	}
	return c
}

// Denormalize joins a claim to its allocation and its node, and returns its
// standing and, if that is past, the cause. A nil allocation or node makes a
// past claim.
//
// The store records the answer whenever either changes, since neither one's
// return may revive the claim. Every read asks again all the same.
func (t *Tables) Denormalize(c *Claim) (Standing, Cause) {
	if c.Standing == Past {
		return Past, c.Cause
	}
	a, n := t.Allocation(c.Key.Allocation), t.Record(c.Node)
	switch {
	case a == nil:
		return Past, AllocationDeleted
	case a.Spec.Status.Ended():
		return Past, Cause(a.Spec.Status)
	case n == nil:
		return Past, NodeDeleted
	case n.Status == structs.NodeFenced:
		return Past, NodeFenced
	case a.Spec.Stop:
		return Leaving, ""
	}
	return c.Standing, ""
}
