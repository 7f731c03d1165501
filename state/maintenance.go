package state

import (
	"fmt"
	"strconv"
	"strings"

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
	if refusal := tx.checkAccountedFor(cmd); refusal != nil {
		return refusal
	}
	if tx.MayBeOtherNodes {
		tx.recordForced(tables.Forced{Action: structs.ActionVouchForNodes}, cmd.Decision)
	}
	tx.Maintenance, tx.MayBeOtherNodes, tx.ResumedAt = nil, false, tx.Now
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

// checkAccountedFor refuses to end the maintenance while something may be mounted that
// the records lack. The watcher would detach it, or give its disk a second writer.
func (tx *txn) checkAccountedFor(cmd structs.EndMaintenance) *structs.Refusal {
	if !tx.Format().ChecksRestores() {
		return nil
	}
	var open []string
	if nodes := tx.AwaitedNodes(); len(nodes) > 0 {
		open = append(open, "these nodes have neither reported their mounts since the restore nor been fenced: "+firstFew(nodes, strconv.Quote))
	}
	if mounts := tx.UndecidedMounts(); len(mounts) > 0 {
		name := func(f *tables.Finding) string { return fmt.Sprintf("disk %q on node %q", f.ExternalID, f.Node) }
		open = append(open, "these mounts are neither adopted nor given up: "+firstFew(mounts, name))
	}
	if tx.MayBeOtherNodes && !cmd.NoOtherNodes {
		open = append(open, "nodes may have joined that the records lack, so vouch that there are no other nodes")
	}
	if tx.TooFarBehind() { // every fence would be stale
		open = append(open, fmt.Sprintf("the log had reached index %d before it went back in time, so take a backup and restore it", tx.LostIndex))
	}
	if len(open) > 0 {
		return refuse(structs.ReasonUnaccounted, "the maintenance cannot end yet: %s", strings.Join(open, "; "))
	}
	return nil
}

// Maintenance returns the maintenance that is under way, if any is.
func (s *Snapshot) Maintenance() (structs.Maintenance, bool) {
	t := s.tables()
	m := t.Maintenance
	if m == nil {
		return structs.Maintenance{}, false
	}
	view := structs.Maintenance{
		Index: m.Index, Since: m.At.Std(), By: m.By, Why: m.Why,
		Restore: t.Restoring(), AwaitedNodes: t.AwaitedNodes(), MayBeOtherNodes: t.MayBeOtherNodes,
	}
	for _, f := range t.UndecidedMounts() {
		view.OpenMounts = append(view.OpenMounts, s.viewer().Finding(f))
	}
	return view, true
}
