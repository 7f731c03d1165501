package tables

import "github.com/volclaim/volclaim/structs"

// Denormalize joins a claim to its allocation and its node, and returns its
// standing and, if that is past, the cause. A nil allocation or node makes a
// past claim.
//
// The store records the answer whenever either changes, since neither one's
// return may revive the claim. Every read asks again all the same.
func (t *Tables) Denormalize(c *Claim) (Standing, string) {
	if c.Standing == Past {
		return Past, c.Cause
	}
	a, n := t.Allocation(c.Key.Allocation), t.Record(c.Node)
	switch {
	case a == nil:
		return Past, "its allocation was deleted"
	case a.Spec.Status.Ended():
		return Past, "its allocation ended as " + string(a.Spec.Status)
	case n == nil:
		return Past, "its node was deleted"
	case n.Status == structs.NodeFenced:
		return Past, "its node was fenced"
	case a.Spec.Stop:
		return Leaving, ""
	}
	return c.Standing, ""
}
