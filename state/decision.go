package state

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/volclaim/volclaim/internal/core/command"
	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/structs"
)

// A decision is about what was looked at. From format level 3 on, the rules in this file hold
// for every command that has one, and go by its entry in the table of commands. A transition
// adds only what is particular to it.

// maxForced bounds the replicated record of forced actions.
const maxForced = 256

// checkDecision refuses an index that could slip past the checks for staleness: one that
// nobody can have seen, or one from before a restore.
func (tx *txn) checkDecision(d structs.Decision) *structs.Refusal {
	if d.AsOf > tx.Index {
		return refuse(structs.ReasonInvalid, "a decision as of index %d is ahead of the log; give the index of a snapshot", d.AsOf)
	}
	if d.AsOf < tx.RestoredIndex {
		return refuse(structs.ReasonStale, "a backup has been restored since index %d; look again before deciding", d.AsOf)
	}
	return nil
}

// checkDecisions refuses commands of which one rests on a state that has been overtaken. It
// is asked before any of them is applied: what a sender does itself is no news to it.
func (tx *txn) checkDecisions(commands []structs.Command) *structs.Refusal {
	if !tx.Format().ChecksDecisions() {
		return nil
	}
	for _, c := range commands {
		d, decided := command.DecisionOf(c)
		named := command.SubjectsOf(c)
		if !decided || named == (subjects{}) {
			continue
		}
		if refusal := tx.checkDecision(d); refusal != nil {
			return refusal
		}
		if d.AsOf < tx.LostIndex {
			return refuse(structs.ReasonStale, "the log had reached index %d before it went back in time, so index %d may be of a state "+
				"that is lost; look again once it is that far, or take a backup and restore it", tx.LostIndex, d.AsOf)
		}
		news := cmp.Or(tx.newsOfVolume(c, named.Volume, named.Node, d.AsOf), tx.newsOfVolume(c, named.OtherVolume, "", d.AsOf),
			tx.newsOfSnapshot(named.Snapshot, d.AsOf), tx.newsOfNode(named, d.AsOf))
		if news != "" {
			return refuse(structs.ReasonStale, "%s since index %d; look again before deciding", news, d.AsOf)
		}
	}
	return nil
}

// newsOfVolume says what has overtaken a decision about a volume, on one node or on all, if anything has.
func (tx *txn) newsOfVolume(c structs.Command, key structs.VolumeKey, node string, asOf uint64) string {
	key = key.Canonical()
	v := tx.Volume(key)
	if v == nil {
		return ""
	}
	if v.AddedIndex > asOf {
		return fmt.Sprintf("volume %q has been added", key)
	}
	for _, f := range tx.OpenMountsOf(v.Disk(), node) {
		if f.Mount != nil && f.Mount.Index > asOf {
			return fmt.Sprintf("node %q has reported a mount of volume %q", f.Node, key)
		}
	}
	// A release by force speaks only of the machines that it takes the volume from. Its
	// transition asks about each of them, and what other nodes do is no reason to refuse.
	if forces(c) {
		return ""
	}
	// A command that is under way may have ended a claim in its own batch. To refuse
	// its repeat would tell the sender that nothing has happened.
	if underWay(c, v) {
		return ""
	}
	used := v.UsedIndex > asOf
	for claim := range tx.ClaimsOfVolume(key).All {
		used = used || claim.Started() && claim.Standing != tables.Past && tx.Site(claim.Site).UsedIndex > asOf
	}
	if used {
		return fmt.Sprintf("volume %q has been used", key)
	}
	return ""
}

func (tx *txn) newsOfSnapshot(key structs.SnapshotKey, asOf uint64) string {
	if r := tx.Resource(tables.SnapshotResource(key)); r != nil && r.Index > asOf {
		return fmt.Sprintf("%v has been added", r.Key)
	}
	return ""
}

func forces(c structs.Command) bool {
	deregistration, _ := c.(structs.Deregister)
	_, release := c.(structs.ForceRelease)
	return release || deregistration.Force != nil
}

// underWay reports whether what a command asks for has already begun, so that it can begin nothing.
func underWay(c structs.Command, v *tables.Volume) bool {
	switch c := c.(type) {
	case structs.DeleteVolume:
		return v.Status == structs.VolumeDeleting && !c.Gone
	case structs.Deregister:
		return v.Status == structs.VolumeDeregistering
	case structs.RollBackVolume:
		return v.Rollback != nil
	}
	return false
}

// newsOfNode says what shows that the node or the machine of a decision has run since, if anything does.
func (tx *txn) newsOfNode(named subjects, asOf uint64) string {
	var nodes []*tables.Node
	if named.Machine != "" {
		for _, m := range tx.Aliases(named.Machine) {
			nodes = slices.AppendSeq(nodes, tx.NodesOfMachine(m))
		}
	} else if n := tx.Node(named.Node); n != nil {
		nodes = append(nodes, n)
	}
	for _, n := range nodes {
		if n.RevivedIndex > asOf {
			return fmt.Sprintf("node %q has come back", n.Ref.ID)
		}
		if named != (subjects{Node: n.Ref.ID}) {
			continue // the decision is not about all that the node has
		}
		for c := range tx.ClaimsOnNode(n.Ref).All {
			if c.Index > asOf && c.InUse() {
				return fmt.Sprintf("node %q has mounted volume %q", n.Ref.ID, c.Key.Volume)
			}
		}
	}
	return ""
}

// noteUse follows the end of a started claim, until which its volume may have been written to.
func (tx *txn) noteUse(key structs.VolumeKey) {
	if !tx.Format().ChecksDecisions() {
		return
	}
	if old := tx.Volume(key); old.UsedIndex != tx.Index {
		v := *old
		v.UsedIndex = tx.Index
		tx.PutVolume(old, &v)
	}
}

// recordForced adds an action, with its time and its decision, and returns it.
func (tx *txn) recordForced(f tables.Forced, d structs.Decision) *tables.Forced {
	f.Index, f.At, f.By, f.Why = tx.Index, tx.Now, d.By, d.Why
	kept := tx.Forced[max(0, len(tx.Forced)-maxForced+1):]
	tx.Forced = append(slices.Clip(kept), &f)
	return &f
}

// recordIfChanged records an action, unless no row was written after a savepoint.
func (tx *txn) recordIfChanged(since tables.Savepoint, f tables.Forced, d structs.Decision) {
	if len(tx.Since(since)) > 0 || !tx.Format().ChecksDecisions() {
		tx.recordForced(f, d)
	}
}
