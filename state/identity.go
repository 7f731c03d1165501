package state

import (
	"slices"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/structs"
)

// identify takes in the identity that a node reports. It reports whether that is of another
// machine than before. n is a copy that still has the earlier boot ID.
//
// Each site has the identity of the machine that it is on, and counts as replaced while the
// node has another. So a machine that returns has its sites again.
func (tx *txn) identify(n *tables.Node, identity structs.Identity, newBoot bool) (anotherMachine bool) {
	if identity == (structs.Identity{}) || identity == n.Identity {
		return false
	}
	known := n.Identity
	if !newBoot {
		known.Directory = "" // one kernel is one machine, whatever became of the agent's directory
	}
	anotherMachine = known.Differs(identity)
	if !anotherMachine {
		tx.renewIdentity(n, identity)
	}
	n.Identity = identity
	return anotherMachine
}

// hasReturned reports whether a boot is that of a machine which a node had replaced.
func (tx *txn) hasReturned(n *tables.Node, bootID string) bool {
	return tx.Format().KnowsIdentities() && slices.ContainsFunc(tx.SitesOnNode(n.Ref), func(site *tables.Site) bool {
		return site.BootID == bootID && n.Replaces(site)
	})
}

// renewIdentity gives a new identity to all that is on a node's present machine.
func (tx *txn) renewIdentity(n *tables.Node, identity structs.Identity) {
	for _, old := range tx.SitesOnNode(n.Ref) {
		if !n.Replaces(old) {
			site := old.Clone()
			site.Identity = identity
			tx.putSite(old, site)
		}
	}
	for _, old := range tx.OpenMountsOn(n.Ref.ID) {
		if old.Mount != nil && !old.Mount.Identity.Differs(n.Identity) {
			f := *old
			f.Mount = new(*old.Mount)
			f.Mount.Identity = identity
			tx.PutFinding(old, &f)
		}
	}
}

func hasIdentity(n structs.Node) bool { return n.Identity != structs.Identity{} }
