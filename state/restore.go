package state

import (
	"slices"
	"time"

	"github.com/volclaim/volclaim/internal/core/format"
	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/internal/core/work"
	"github.com/volclaim/volclaim/structs"
)

// ForRestore returns what to install in place of s, a backup. Storage does not go back
// in time with the records, so the result is in maintenance: the watcher leaves storage alone
// until every node has reported what it has mounted by now. The result also never hands out a
// generation or a path that was used after the backup.
//
// present is the state that is being replaced, or nil if that is lost. The result has
// the higher of the two format levels, and at least level 2. now is the present time, or
// zero for that of the last entry. The decision says who restores and why. It is required,
// and its AsOf is ignored. Equal arguments give equal results.
//
// The result's index is above those of both states, and above any that a lost state can have
// reached, so that a decision made on it can be told from an earlier one. The log must go on
// from beyond that index.
func (s *Snapshot) ForRestore(present *Snapshot, now time.Time, decision *structs.Decision) (*Snapshot, error) {
	if decision == nil {
		return nil, refuse(structs.ReasonInvalid, "a restore enters maintenance, and needs a decision that says who restores and why")
	}
	backup, replaced := s.tables(), tables.New()
	if present != nil {
		replaced = present.tables()
	}
	tx := begin(backup)
	tx.Index, tx.Now = max(backup.Index, backup.LostIndex, replaced.Index, replaced.LostIndex)+1, max(backup.Now, replaced.Now, tables.At(now))
	// A state that is behind the backup, or another cluster's, does not know what has happened since.
	knowsHistory := present != nil && replaced.NamePrefix == backup.NamePrefix && replaced.Index >= backup.Index
	if !knowsHistory {
		tx.Index = max(tx.Index, backup.Index+lostEntries(tx.Now.Std().Sub(backup.Now.Std())))
	}

	d := *decision
	d.AsOf = tx.Index // nothing can make this decision stale
	if err := (structs.StartMaintenance{Decision: d}).Validate(); err != nil {
		return nil, err
	}
	if tx.NamePrefix == "" {
		tx.NamePrefix = replaced.NamePrefix
	}
	tx.raiseFormat(structs.RaiseFormat{Level: int(max(backup.Format(), replaced.Format(), format.Level2))})
	tx.Serial = max(backup.Serial, replaced.Serial)
	if present != nil {
		tx.awaitEarlierCalls(max(replaced.RestoreSettleTime, replaced.LongestSettleTime()))
	}
	tx.distrustRecords(d)
	if tx.Format().ChecksRestores() {
		tx.awaitNodes()
		if knowsHistory {
			tx.learnNodes(replaced)
		}
	}
	return tables.Bind(new(Snapshot), tx.Commit()), nil
}

// lostEntries returns more than a log can have grown by since a backup of some age. The million
// is for a recovery, which reads no clock. It is what raft's own index skips there.
func lostEntries(age time.Duration) uint64 {
	const least, perSecond = 1 << 20, 100_000
	return least + perSecond*uint64(age/time.Second)
}

// rewound does for a state that has gone back in time what a restore would have done.
func (tx *txn) rewound(cmd work.Rewound) {
	if tx.RestoredIndex > cmd.Decision.AsOf {
		return
	}
	tx.distrustRecords(cmd.Decision)
	// Unlike a restored one, this state has run on unawares, and may have named a disk anew.
	for _, old := range tx.Resources().List() {
		if !old.Key.Snapshot && !old.Ready && !old.Deleting && (old.Request.OnFirstClaim || old.Source.ID != "") {
			r := *old
			r.MayHaveDisk = true
			tx.PutResource(old, &r)
		}
	}
	for _, id := range cmd.Nodes {
		if tx.Node(id) == nil {
			tx.upsertNode(structs.UpsertNode{ID: id, Down: true})
		}
	}
	tx.awaitNodes()
}

// maxLostIndex keeps a node's word from taking a restore to the end of the indexes.
const maxLostIndex = 1 << 48

func (tx *txn) skipIndexes(cmd work.SkipIndexes) {
	tx.LostIndex = max(tx.LostIndex, min(cmd.Through, maxLostIndex))
	tx.SkippedIndex = min(tx.Index, tx.LostIndex)
}

// distrustRecords enters maintenance, and allows for all that may have happened since the
// records were true.
func (tx *txn) distrustRecords(d structs.Decision) {
	// The later state may be lost. But fewer than a million numbers are handed out in
	// a second, so none has yet reached the microseconds since 1970.
	tx.Serial = max(tx.Serial, uint64(max(tx.Now.Std().UnixMicro(), 0)))
	for _, old := range tx.Waiting().List() {
		c := *old
		c.Restarted = true // it may have started since, at the path that its generation gives
		tx.putClaim(old, &c)
	}
	tx.enterMaintenance(d)
	tx.doubtAllRecords()
	tx.awaitEarlierCalls(tx.LongestSettleTime())
	tx.RestoredIndex = tx.Index
}

// awaitEarlierCalls holds back every call for at least a settle time.
func (tx *txn) awaitEarlierCalls(settleTime time.Duration) {
	if tx.Format().CountsSettleTime() {
		tx.RestoreSettleTime, tx.wake.Epoch = max(tx.RestoreSettleTime, settleTime), true
	}
}

func (tx *txn) restoreSettled(cmd work.RestoreSettled) {
	if cmd.Index == tx.RestoredIndex && tx.RestoreSettleTime != 0 {
		tx.RestoreSettleTime = 0
		tx.wakeAll()
	}
}

// awaitNodes makes the maintenance last until every node has reported, and someone has
// vouched that there are no others.
func (tx *txn) awaitNodes() {
	tx.MayBeOtherNodes = true
	for _, n := range tx.Nodes().List() {
		tx.updateNode(n.Ref.ID, func(n *tables.Node) { n.Awaited = true })
	}
}

// learnNodes takes from the state that is being replaced which nodes there are, so that
// nobody has to vouch for that.
func (tx *txn) learnNodes(replaced *tables.Tables) {
	tx.MayBeOtherNodes = replaced.MayBeOtherNodes
	for later := range replaced.Nodes().All {
		id, stopped := later.Ref.ID, later.Status == structs.NodeFenced && !later.Awaited
		if tx.Node(id) == nil {
			tx.upsertNode(structs.UpsertNode{ID: id, Down: true, Draining: later.Draining, BootID: later.BootID, Identity: later.Identity})
			tx.updateNode(id, func(n *tables.Node) { n.Awaited, n.BootOutdated = !stopped, true })
		} else if stopped && tx.Node(id).Status == structs.NodeFenced {
			tx.stopAwaiting(id)
		}
		// A machine that has lost its node's name will not report.
		if later.Identity.Differs(tx.Node(id).Identity) || slices.ContainsFunc(replaced.SitesOnNode(later.Ref), later.Replaces) {
			tx.MayBeOtherNodes = true
		}
	}
}

func (tx *txn) stopAwaiting(node string) {
	if tx.Node(node).Awaited {
		tx.updateNode(node, func(n *tables.Node) { n.Awaited = false })
	}
}

// unaccountedFor reports whether a node may have mounts that no site answers for.
func (tx *txn) unaccountedFor(n *tables.Node) bool {
	return n.Awaited || len(tx.OpenMountsOn(n.Ref.ID)) > 0
}

// doubtAllRecords allows for all that may have happened since a backup was taken. Its
// calls are long over, and so may be any that would have come next.
func (tx *txn) doubtAllRecords() {
	for _, old := range tx.Sites().List() {
		site := old.Clone()
		tx.updateAllSteps(site, (*tables.Step).Forget)
		if site.Phase == tables.InUse {
			if site.Attaches {
				site.Attach.Suspect()
			}
			if site.StagingPath != "" {
				site.Stage.Suspect()
			}
			for _, before := range tx.survey(site).List(tables.Mounting, tables.Stopping) {
				c := *before
				c.Mount.Suspect()
				c.MayBeUsed = c.Mount.Progress != tables.Done
				tx.putClaim(before, &c)
			}
			site.Unsound = true
		}
		tx.review(old, site)
	}
	for _, old := range tx.Resources().List() {
		r := *old
		r.Restored = !r.Ready
		tx.doubtSize(&r)
		r.MayHaveDisk = r.MayHaveDisk || tx.Format().GuardsEarlierDisks() && mayBeRenamed(old)
		if !r.AwaitsClaim && (r.Source.ID == "" || r.SourceID != "") {
			r.Step.Suspect()
			if r.Copying() && tx.CopyTimeout(&r) > 0 { // which outlasts the wait for all other calls
				r.Step.MayLand(tables.Up, tx.Now.Add(tx.CreateSettleTime(&r)))
			}
		}
		for _, step := range r.Steps() {
			step.Withdraw()
		}
		forgetParameters(&r)
		tx.PutResource(old, &r)
	}
	for _, old := range tx.Nodes().List() {
		n := *old
		n.Fence, n.SelfFenceTime, n.BootOutdated = nil, 0, true
		tx.PutNode(old, &n)
	}
}
