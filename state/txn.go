package state

import (
	"fmt"
	"slices"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/internal/core/work"
	"github.com/volclaim/volclaim/structs"
)

// txn applies commands. A transition changes what its command names and notes
// what that may affect; propagate then draws the consequences.
type txn struct {
	*tables.Txn

	// probing says that only the answer to the present command is wanted, and
	// not its consequences.
	probing bool

	touched   worklist[tables.SiteKey]    // sites whose claims changed
	freed     worklist[structs.VolumeKey] // volumes that lost a claim or a leftover
	startable worklist[tables.NodeRef]    // nodes where a waiting claim may now start

	wake   tables.Wake
	result structs.Result
}

func begin(t *tables.Tables) *txn { return &txn{Txn: t.Begin()} }

func refuse(reason structs.Reason, format string, args ...any) *structs.Refusal {
	return &structs.Refusal{Reason: reason, Message: fmt.Sprintf(format, args...)}
}

func notACommand(c structs.Command) *structs.Refusal {
	return refuse(structs.ReasonInvalid, "%T is not a command; pass a value of package structs, not a pointer to one", c)
}

func (tx *txn) applyBatch(b Batch) Outcome {
	tx.Index, tx.Now = b.Index, tables.At(b.At)
	tx.result = structs.Result{Index: b.Index}
	start, probe := tx.Save(), tx.probing
	for i, command := range b.Commands {
		tx.probing = probe && i == len(b.Commands)-1
		if refusal := tx.apply(command); refusal != nil {
			tx.Rollback(start)
			tx.touched.take()
			tx.freed.take()
			tx.startable.take()
			return Outcome{Result: structs.Result{Index: b.Index}, Refusal: refusal}
		}
		tx.propagate()
	}
	return Outcome{Result: tx.result}
}

func (tx *txn) apply(command structs.Command) *structs.Refusal {
	switch c := command.(type) {
	case structs.Plan:
		return tx.plan(c)
	case structs.Claim:
		return tx.claim(c)
	case structs.Adopt:
		return tx.adopt(c)
	case structs.Unpublish:
		tx.unpublish(c)
	case structs.Register:
		return tx.register(structs.Volume(c))
	case structs.Pause:
		return tx.setPaused(structs.VolumeKey(c), structs.VolumePaused)
	case structs.Resume:
		return tx.setPaused(structs.VolumeKey(c), structs.VolumeActive)
	case structs.Deregister:
		return tx.deregister(c)
	case structs.ForceRelease:
		return tx.forceRelease(c)
	case structs.UpsertNode:
		tx.upsertNode(structs.Node(c))
	case structs.FenceNode:
		return tx.fenceNode(c)
	case structs.DeleteNode:
		return tx.deleteNode(c)
	case structs.UpsertPlugin:
		tx.upsertPlugin(structs.Plugin(c))
	case structs.UpsertNodePlugin:
		return tx.upsertNodePlugin(structs.NodePlugin(c))
	case structs.DeleteNodePlugin:
		tx.deleteNodePlugin(c)
	case structs.UpsertController:
		return tx.upsertController(structs.Controller(c))
	case structs.DeleteController:
		tx.deleteController(c)
	case structs.CollectPlugins:
		tx.collectPlugins()
	case structs.UpsertAllocation:
		return tx.upsertAllocation(structs.Allocation(c))
	case structs.DeleteAllocation:
		tx.deleteAllocation(c.ID)
	case structs.Sync:
		return tx.sync(c)
	case structs.SetPolicy:
		tx.setPolicy(structs.Policy(c))
	case structs.RaiseFormat:
		tx.Level = max(tx.Level, c.Level)
	case work.Lead:
		tx.lead(c)
	case work.Checkpoint:
		tx.checkpoint(c)
	case work.FenceFailed:
		tx.fenceFailed(c)
	case work.Reconcile:
		tx.reconcile(c.Volume)
	default:
		return notACommand(command)
	}
	return nil
}

// propagate follows a command's changes through, until they cause no more.
func (tx *txn) propagate() {
	for !tx.probing && tx.touched.len()+tx.freed.len()+tx.startable.len() > 0 {
		for _, key := range tx.touched.take() {
			if site := tx.Site(key); site != nil {
				tx.review(site, site.Clone())
			}
		}
		freed := tx.freed.take()
		tx.startWaiting(freed, tx.startable.take())
		for _, key := range freed {
			tx.finishDeregistration(key)
		}
	}
}

func (tx *txn) setPolicy(p structs.Policy) {
	tx.Policy = p
	tx.wakeSites(tx.Unfinished().List())
}

// wakeSites has the watcher look again at sites whose surroundings changed.
func (tx *txn) wakeSites(sites []*tables.Site) {
	for _, s := range sites {
		if s.Unfinished {
			tx.wake.Sites = append(tx.wake.Sites, s.Key())
		}
	}
}

// wakeFor adds the sites that changed themselves, or whose claims did.
func (tx *txn) wakeFor(changes []tables.Change) tables.Wake {
	for _, change := range changes {
		switch w := change.(type) {
		case *tables.Write[tables.Site]:
			tx.wake.Sites = append(tx.wake.Sites, w.Row().Key())
		case *tables.Write[tables.Claim]:
			if w.Row().Started() {
				tx.wake.Sites = append(tx.wake.Sites, w.Row().Site)
			}
		}
	}
	tx.wake.Sites = slices.Compact(tx.wake.Sites)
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
