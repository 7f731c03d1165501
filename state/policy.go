package state

import (
	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/structs"
)

func (tx *txn) setPolicy(cmd structs.SetPolicy) {
	tx.Policy = structs.Policy(cmd)
	tx.wakeAll()
}

// raiseFormat raises the level, and brings the rows up to it.
func (tx *txn) raiseFormat(cmd structs.RaiseFormat) {
	if cmd.Level <= tx.Level {
		return
	}
	was := tx.Format()
	tx.Level = cmd.Level
	is := tx.Format()

	if is.Provisions() && tx.NamePrefix == "" {
		tx.NamePrefix = tx.newNamePrefix()
	}
	for _, site := range tx.Unfinished().List() {
		for _, old := range tx.survey(site).List(tables.UnfinishedClasses...) {
			c := *old
			if is.StoresCodes() {
				c.Cause = c.Cause.Code()
			}
			if is.MendsSteps() && !was.MendsSteps() {
				// Nothing says whether the boot that put this mount in doubt was really a new one.
				c.MayBeUsed = site.Boots > 0 && c.Mount.Progress == tables.Maybe
			}
			if c != *old {
				tx.putClaim(old, &c)
			}
		}
		if is.ChecksSizes() && site.ExpandTo != 0 {
			tx.touched.add(site.Key()) // with only readers, its expansion is no longer work to do
		}
	}
	if is.ChecksRestores() && !was.ChecksRestores() && tx.Restoring() {
		tx.awaitNodes()
	}
	if is.GuardsEarlierDisks() && !was.GuardsEarlierDisks() {
		tx.guardEarlierDisks()
	}
	if is.KnowsLocalDisks() && !was.KnowsLocalDisks() {
		tx.findLocalDisks()
	}
	tx.wakeAll()
	tx.wake.Epoch = true // so that the watcher takes up what the level lets it do
}
