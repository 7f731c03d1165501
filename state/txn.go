package state

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/volclaim/volclaim/internal/core/command"
	"github.com/volclaim/volclaim/internal/core/db"
	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/structs"
)

// txn applies commands. A transition changes what its command names and notes
// what that may affect; propagate then draws the consequences.
type txn struct {
	*tables.Txn
	consequences

	// probing says that only the answer to the present command is wanted, and
	// not its consequences.
	probing bool

	wake     tables.Wake
	revived  worklist[string] // plugins whose unfinished work is to be woken
	newPools worklist[string] // plugins whose capacity is wanted for new parameters
	result   structs.Result
	renamed  []structs.VolumeEvent // in the present batch; no row tells of that
}

// consequences is what a command may have affected, and has not been looked at yet.
//
// Invariant: between two commands these are empty, and no waiting claim could start.
// So whatever removes an obstacle must add something here that covers its claims.
type consequences struct {
	touched   worklist[tables.SiteKey]    // sites whose claims changed
	vacated   worklist[tables.Disk]       // disks of which a node has one site fewer
	shrunk    worklist[structs.VolumeKey] // volumes that have one claim fewer, or whose next disk is made
	freed     worklist[structs.VolumeKey] // volumes on which any waiting claim may now start
	cleared   worklist[tables.NodeVolume] // likewise, but on one node only
	startable worklist[tables.NodeRef]    // nodes on which any waiting claim may now start
	slotFreed worklist[tables.NodePlugin] // nodes that were full, and no longer are
}

func (c *consequences) pending() bool {
	return c.touched.len()+c.vacated.len()+c.shrunk.len()+c.freed.len()+c.cleared.len()+c.startable.len()+c.slotFreed.len() > 0
}

func begin(t *tables.Tables) *txn { return &txn{Txn: t.Begin()} }

func refuse(reason structs.Reason, format string, args ...any) *structs.Refusal {
	return &structs.Refusal{Reason: reason, Message: fmt.Sprintf(format, args...)}
}

func (tx *txn) applyBatch(b Batch) Outcome {
	tx.Index, tx.Now = b.Index, tables.At(b.At)
	tx.result, tx.renamed = structs.Result{Index: b.Index}, nil
	if refusal := cmp.Or(command.CheckLevel(tx.Format(), b.Commands), tx.checkDecisions(b.Commands)); refusal != nil {
		return Outcome{Result: tx.result, Refusal: refusal}
	}
	start, probe := tx.Save(), tx.probing
	for i, c := range b.Commands {
		tx.probing = probe && i == len(b.Commands)-1
		if refusal := tx.apply(c); refusal != nil {
			tx.Rollback(start)
			tx.consequences, tx.renamed = consequences{}, nil
			return Outcome{Result: structs.Result{Index: b.Index}, Refusal: refusal}
		}
		tx.propagate()
	}
	tx.result.Unchanged = !tx.ChangedSince(start)
	return Outcome{Result: tx.result}
}

func (tx *txn) apply(c structs.Command) *structs.Refusal {
	kind, refusal := command.KindOf(c)
	if refusal != nil {
		return refusal
	}
	return transitions[kind.Number](tx, c)
}

// propagate follows a command's changes through, until they cause no more.
func (tx *txn) propagate() {
	for !tx.probing && tx.pending() {
		for _, key := range tx.touched.take() {
			if site := tx.Site(key); site != nil {
				tx.review(site, site.Clone())
			}
		}
		for _, disk := range tx.vacated.take() {
			tx.reconsiderMounts(disk)
		}
		shrunk := tx.shrunk.take()
		tx.startWaiting()
		for _, key := range shrunk {
			tx.finishDeregistration(key)
			tx.forgetFirstClaim(key)
			tx.rechooseHome(key)
			tx.finishRollback(key)
		}
	}
}

// wakeSites has the watcher look again at sites whose surroundings changed.
func (tx *txn) wakeSites(sites []*tables.Site) {
	for _, s := range sites {
		if s.Unfinished {
			tx.wake.Sites = append(tx.wake.Sites, s.Key())
		}
	}
}

// wakeResources is wakeSites for resources.
func (tx *txn) wakeResources(resources ...*tables.Resource) {
	for _, r := range resources {
		if r != nil && r.Unfinished() {
			tx.wake.Resources = append(tx.wake.Resources, r.Key)
		}
	}
}

// wakeDisk wakes the resource that may be waiting for something about a disk.
func (tx *txn) wakeDisk(d tables.Disk) {
	if tx.Counts.Resources == 0 {
		return
	}
	if v := tx.VolumeOfDisk(d); v != nil {
		tx.wakeResources(tx.Resource(tables.VolumeResource(v.Spec.Key())))
	}
}

// wakeAll has the watcher look again at all that is unfinished.
func (tx *txn) wakeAll() {
	tx.wakeSites(tx.Unfinished().List())
	tx.wakeResources(tx.UnfinishedResources().List()...)
}

// wakeFor adds the sites and resources that changed themselves, and those that
// wait for one that did. before is the state that the watcher has seen.
func (tx *txn) wakeFor(before *tables.Tables, changes []db.Change) tables.Wake {
	tx.wake.Plugins = tx.revived.take()
	for _, plugin := range tx.wake.Plugins {
		// Beside other controllers, one more only ends the backoff of the calls that failed.
		sites := tx.FailingOfPlugin(plugin)
		if before.NextController(plugin, "") == nil || tx.IsLocal(plugin) {
			sites = tx.UnfinishedOfPlugin(plugin)
		}
		tx.wakeSites(sites.List())
		tx.wakeResources(tx.UnfinishedResourcesOfPlugin(plugin).List()...)
	}
	tx.wake.Plugins = append(tx.wake.Plugins, tx.newPools.take()...)
	tx.wake.Sites = slices.Grow(tx.wake.Sites, len(changes))
	for _, change := range changes {
		switch w := change.(type) {
		case *db.Write[tables.Site]:
			tx.wake.Sites = append(tx.wake.Sites, w.Row().Key())
		case *db.Write[tables.Claim]:
			if w.Row().Started() {
				tx.wake.Sites = append(tx.wake.Sites, w.Row().Site)
			}
		case *db.Write[tables.Resource]:
			tx.wake.Resources = append(tx.wake.Resources, w.Row().Key)
			tx.wakeResources(tx.Resource(w.Row().Source))
			if w.Old != nil && w.Old.Source != w.Row().Source {
				tx.wakeResources(tx.Resource(w.Old.Source))
			}
		case *db.Write[tables.Finding]:
			tx.wakeDisk(w.Row().Disk())
		}
	}
	tx.wake.Sites = slices.Compact(tx.wake.Sites)
	for _, site := range tx.wake.Sites {
		tx.wakeDisk(site.Disk())
	}
	return tx.wake
}

// worklist is a set that remembers the order of arrival.
type worklist[K comparable] struct {
	order []K
	has   map[K]bool
}

func (l *worklist[K]) len() int { return len(l.order) }

func (l *worklist[K]) add(k K) {
	if l.has == nil {
		l.has = map[K]bool{}
	}
	if !l.has[k] {
		l.has[k] = true
		l.order = append(l.order, k)
	}
}

func (l *worklist[K]) take() []K {
	taken := l.order
	for _, k := range taken {
		delete(l.has, k)
	}
	l.order = nil
	return taken
}
