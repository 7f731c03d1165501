package state

import (
	"time"

	"github.com/volclaim/volclaim/internal/core/format"
	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/structs"
)

func (tx *txn) startMaintenance(cmd structs.StartMaintenance) *structs.Refusal {
	if refusal := tx.checkDecision(cmd.Decision); refusal != nil || tx.Maintenance != nil {
		return refusal
	}
	tx.enterMaintenance(cmd.Decision)
	return nil
}

func (tx *txn) enterMaintenance(d structs.Decision) {
	tx.Maintenance = tx.recordForced(tables.Forced{Action: structs.ActionStartMaintenance}, d)
	tx.wakeAll() // so that the watcher withdraws its intents
}

func (tx *txn) endMaintenance(cmd structs.EndMaintenance) *structs.Refusal {
	if refusal := tx.checkDecision(cmd.Decision); refusal != nil || tx.Maintenance == nil {
		return refusal
	}
	if tx.Maintenance.Index > cmd.Decision.AsOf {
		return refuse(structs.ReasonStale, "the maintenance was started after index %d, by %q; look again before ending it",
			cmd.Decision.AsOf, tx.Maintenance.By)
	}
	tx.Maintenance, tx.ResumedAt = nil, tx.Now
	tx.recordForced(tables.Forced{Action: structs.ActionEndMaintenance}, cmd.Decision)
	tx.wakeAll()
	for site := range tx.Unfinished().All {
		tx.touched.add(site.Key())
	}
	for c := range tx.Waiting().All {
		tx.startable.add(c.Node)
	}
	return nil
}

// ForRestore returns what to install in place of s, a backup. Storage does not go back
// in time with the records, so the result is in maintenance: the watcher leaves storage alone
// until the host has synced and adopted what runs by now. The result also never hands out a
// generation or a path that was used after the backup.
//
// present is the state that is being replaced, or nil if that is lost. The result has
// the higher of the two format levels, and at least level 2. now is the present time, or
// zero for that of the last entry. The decision says who restores and why. It is required,
// and its AsOf is ignored. Equal arguments give equal results.
//
// The result's index is above those of both states, so that a decision made on it can
// be told from an earlier one. The log must go on from beyond that index.
func (s *Snapshot) ForRestore(present *Snapshot, now time.Time, decision *structs.Decision) (*Snapshot, error) {
	if decision == nil {
		return nil, refuse(structs.ReasonInvalid, "a restore enters maintenance, and needs a decision that says who restores and why")
	}
	backup, replaced := s.tables(), present.tables()
	tx := begin(backup)
	tx.Index, tx.Now = max(backup.Index, replaced.Index)+1, max(backup.Now, replaced.Now, tables.At(now))

	d := *decision
	d.AsOf = tx.Index // nothing can make this decision stale
	if err := (structs.StartMaintenance{Decision: d}).Validate(); err != nil {
		return nil, err
	}
	if tx.NamePrefix == "" {
		tx.NamePrefix = replaced.NamePrefix
	}
	tx.raiseFormat(structs.RaiseFormat{Level: int(max(backup.Format(), replaced.Format(), format.Level2))})

	// The present state may be lost, or behind. But fewer than a million numbers are
	// handed out in a second, so none has yet reached the microseconds since 1970.
	tx.Serial = max(backup.Serial, replaced.Serial, uint64(max(tx.Now.Std().UnixMicro(), 0)))
	for _, old := range tx.Waiting().List() {
		c := *old
		c.Restarted = true // it may have started since, at the path that its generation gives
		tx.putClaim(old, &c)
	}
	tx.enterMaintenance(*decision)
	tx.doubtAllRecords()
	tx.RestoredIndex = tx.Index
	return tables.Bind(new(Snapshot), tx.Commit()), nil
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
		if !r.AwaitsClaim && (r.Source.ID == "" || r.SourceID != "") {
			r.Step.Suspect()
		}
		r.Step.Withdraw()
		r.Expand.Withdraw()
		tx.PutResource(old, &r)
	}
	for _, old := range tx.Nodes().List() {
		n := *old
		n.Fence, n.SelfFenceTime, n.BootOutdated = nil, 0, true
		tx.PutNode(old, &n)
	}
}
