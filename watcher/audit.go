package watcher

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/volclaim/volclaim/internal/core/redact"
	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/internal/core/work"
	"github.com/volclaim/volclaim/structs"
)

const (
	// firstAuditDelay lets a new leader's drivers connect before it audits.
	firstAuditDelay = time.Minute

	// auditsToAgree is how many audits in a row must see a difference. One listing
	// may lag behind a call, or miss an entry between two pages.
	auditsToAgree = 2

	// repairAgainAfter is after how many more audits a missing attachment is
	// reported again, should the store have left it as it was.
	repairAgainAfter = 6

	// maxFindingsPerPlugin keeps a listing of the wrong account from filling the records.
	maxFindingsPerPlugin = 4096

	// callAudit is the audit's name in the log and the metrics.
	callAudit structs.Call = "audit"
)

// audits remembers the differences that each plugin's last audits saw.
type audits struct {
	mu       sync.Mutex
	byPlugin map[string]*pluginAudit
	last     map[string]structs.Audit // by plugin
}

func (as *audits) note(audit structs.Audit) {
	as.mu.Lock()
	defer as.mu.Unlock()
	put(&as.last, audit.Plugin, audit)
}

func (as *audits) lastOf(plugin string) structs.Audit {
	as.mu.Lock()
	defer as.mu.Unlock()
	return cmp.Or(as.last[plugin], structs.Audit{Plugin: plugin, Outcome: structs.AuditNone})
}

type pluginAudit struct {
	// seen counts the audits in a row that saw each difference, with no call since
	// the first of them began that could have changed it.
	seen map[auditSubject]sighting

	// called has the subjects of the calls that overlap a listing, while one runs.
	called map[auditSubject]bool

	// accounted counts the audits in a row that could account for every disk.
	accounted int
}

type sighting struct {
	difference difference
	times      int
}

// during notes a call that may change a subject. Call end when it has returned.
func (as *audits) during(plugin string, subject auditSubject) (end func()) {
	note := func() {
		as.mu.Lock()
		defer as.mu.Unlock()
		if audit := as.byPlugin[plugin]; audit != nil {
			delete(audit.seen, subject)
			if audit.called != nil {
				audit.called[subject] = true
			}
		}
	}
	note()
	return note
}

// begin is called before a listing.
func (as *audits) begin(plugin string) {
	as.mu.Lock()
	defer as.mu.Unlock()
	if as.byPlugin[plugin] == nil {
		put(&as.byPlugin, plugin, new(pluginAudit))
	}
	as.byPlugin[plugin].called = map[auditSubject]bool{}
}

// abandon is called after a listing that failed, which counts neither way.
func (as *audits) abandon(plugin string) {
	as.mu.Lock()
	defer as.mu.Unlock()
	as.byPlugin[plugin].called = nil
}

// agreed takes in what a listing showed, and returns what enough audits have seen.
func (as *audits) agreed(plugin string, differences []difference) (agreed []sighting) {
	as.mu.Lock()
	defer as.mu.Unlock()
	audit, seen := as.byPlugin[plugin], map[auditSubject]sighting{}
	for _, d := range differences {
		if _, repeated := seen[d.auditSubject]; repeated || audit.called[d.auditSubject] {
			continue
		}
		s := sighting{d, 1}
		if last := audit.seen[d.auditSubject]; last.difference == d {
			s.times += last.times
		}
		seen[d.auditSubject] = s
		if s.times >= auditsToAgree || d.change == disproved {
			agreed = append(agreed, s)
		}
	}
	audit.seen, audit.called = seen, nil
	return agreed
}

// planAuditRound queues the audit of each plugin, once in each interval.
func (w *Watcher) planAuditRound(t *tables.Tables, now moment) plan {
	if !w.nextAudit.After(now.steady) {
		w.nextAudit = now.steady.Add(w.cfg.AuditInterval)
		for p := range t.Plugins().All {
			w.auditDue[p.Spec.ID] = true
			w.queue.Add(key{kind: auditKind, name: p.Spec.ID})
		}
	}
	return plan{lookAgain: w.nextAudit}
}

func (w *Watcher) planAudit(t *tables.Tables, k key, r *record) plan {
	plugin, due := k.name, w.auditDue[k.name]
	delete(w.auditDue, plugin)
	if !due || t.NextController(plugin, "") == nil {
		return plan{}
	}
	return plan{routes: openRoutes, do: func() structs.Command {
		w.audit(t, k, r)
		return nil
	}}
}

// audit compares one plugin's listing with the records, and commits what has changed.
func (w *Watcher) audit(before *tables.Tables, k key, r *record) {
	plugin := k.name
	w.audits.begin(plugin)
	inventory, a := w.list(before, k, r)
	w.audits.note(inventory.summary(plugin, a, w.clock.now().wall))
	t, err := w.read()
	if err != nil || a.is(errors.ErrUnsupported) {
		w.audits.abandon(plugin)
		return
	}
	countCall(callAudit, a.err != nil)
	if a.err != nil {
		w.audits.abandon(plugin)
		w.cfg.Logger.Warn("an audit failed", "plugin", plugin, "error", redact.Text(a.err.Message, nil, nil))
		return
	}

	agreed := w.audits.agreed(plugin, compare(t, plugin, inventory))
	agreed = w.withinLimits(t, plugin, agreed)
	for some := range slices.Chunk(agreed, work.MaxFindings) {
		report := work.ReportFindings{AsOf: before.Index}
		for _, s := range some {
			s.difference.addTo(&report, plugin)
		}
		if err := w.commit(w.ctx, report); err != nil {
			return // The next audit sees the same.
		}
		if len(report.Found)+len(report.Missing) > 0 {
			w.cfg.Logger.Warn("storage differs from the records", "plugin", plugin,
				"new_findings", len(report.Found), "attachments_to_repair", len(report.Missing))
		}
	}
	// Until the settle time after a restore is over, a create from before it may still land.
	complete := before.RestoreSettleTime == 0 && len(inventory.silent) == 0
	if w.audits.accounted(plugin, complete && accountsForEveryDisk(t, plugin, inventory.Inventory)) {
		w.allowCreates(before, plugin)
	}
}

// listing is what a plugin's controllers have.
type listing struct {
	structs.Inventory

	// silent has the nodes of a local plugin whose disks could not be listed.
	silent map[string]bool
}

// summary says what came of a listing.
func (l listing) summary(plugin string, a answer, now tables.Time) structs.Audit {
	audit := structs.Audit{
		Plugin: plugin, Outcome: structs.AuditComplete, At: now.Std(), Disks: len(l.Disks), Snapshots: len(l.Snapshots), SilentNodes: len(l.silent),
	}
	switch {
	case a.is(errors.ErrUnsupported):
		audit.Outcome = structs.AuditUnsupported
	case a.err != nil:
		audit.Outcome, audit.Error = structs.AuditFailed, redact.Text(a.err.Message, nil, nil)
	case len(l.silent) > 0:
		audit.Outcome = structs.AuditPartial
	}
	return audit
}

// list asks one of a plugin's controllers what there is, or each of them if its disks are local.
// It fails only if none has answered.
func (w *Watcher) list(t *tables.Tables, k key, r *record) (listing, answer) {
	plugin := k.name
	ask := func(controller string) (structs.Inventory, answer) {
		in := invocation{key: k, call: callAudit, timeout: t.CallTimeoutOf(plugin, w.cfg.CallTimeout)}
		return invoke(w, in, func(ctx context.Context) (structs.Inventory, error) {
			return w.cfg.ControllerDriver.(structs.Auditor).Inventory(ctx, structs.PluginRequest{Plugin: plugin, Controller: controller, Epoch: t.EpochIndex})
		})
	}
	home := work.HomeOfPlugin(t, plugin)
	home.Local = t.IsLocal(plugin)
	controllers := home.Controllers()
	if len(controllers) == 0 {
		controller := r.chooseController(t, home, "", nil)
		inventory, a := ask(controller)
		w.noteAnswer(attempt{record: r, call: callAudit, plugin: plugin, controller: controller}, a)
		return listing{Inventory: inventory}, a
	}

	all, failure, answered := listing{silent: map[string]bool{}}, answer{}, false
	for _, n := range home.Nodes() {
		all.silent[n.Ref.ID] = true
	}
	for _, c := range controllers {
		inventory, a := ask(c.ID)
		if a.err != nil {
			failure = a
			continue
		}
		delete(all.silent, c.Node)
		all.Disks, all.Snapshots = append(all.Disks, inventory.Disks...), append(all.Snapshots, inventory.Snapshots...)
		all.ListsAttachments, answered = inventory.ListsAttachments, true
	}
	if !answered {
		return listing{}, failure
	}
	return all, answer{}
}

// withinLimits drops what is not to be reported now, or cannot be recorded.
func (w *Watcher) withinLimits(t *tables.Tables, plugin string, agreed []sighting) []sighting {
	room, dropped := maxFindingsPerPlugin-len(t.FindingsOfPlugin(plugin).List()), 0
	agreed = slices.DeleteFunc(agreed, func(s sighting) bool {
		switch s.difference.change {
		case unattached:
			return (s.times-auditsToAgree)%repairAgainAfter != 0
		case found:
			var alone work.ReportFindings
			s.difference.addTo(&alone, plugin)
			if room <= 0 || alone.Validate() != nil {
				dropped++
				return true
			}
			room--
		case unlisted, disproved:
		}
		return false
	})
	if dropped > 0 {
		w.cfg.Logger.Warn("an audit left out findings, as there are too many or their IDs are malformed",
			"plugin", plugin, "left_out", dropped, "limit", maxFindingsPerPlugin)
	}
	return agreed
}
