package agent

import (
	"errors"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/volclaim/volclaim/agent/internal/journal"
	"github.com/volclaim/volclaim/internal/agents/machine"
	"github.com/volclaim/volclaim/internal/agents/mountdir"
	"github.com/volclaim/volclaim/structs"
)

// This file is for a journal that was lost, could not be written, or has missed another agent's work: the machine
// then has mounts that the journal lacks, and lacks some that it has.

func (a *Agent) strangers() []string {
	return journal.View(a.journal, func(s *journal.State) []string { return s.Strangers })
}

// isStranger reports whether a volume was at path, or beneath it, before the journal knew of it.
func (a *Agent) isStranger(path string) bool {
	return slices.ContainsFunc(a.strangers(), func(s string) bool { return s == path || beneath(s, path) })
}

// strangerMayRestOn reports whether a stranger may be a mount of the stage at path. The store begins their names alike.
func (a *Agent) strangerMayRestOn(path string) bool {
	_, madeUp := mountdir.RootOf(path)
	return slices.ContainsFunc(a.strangers(), func(stranger string) bool {
		return !madeUp || beneath(path, stranger) || strings.Contains(stranger, "/mount/"+filepath.Base(path))
	})
}

// findStrangers looks for the mounts that a lost journal knew of. Until the leader has
// repeated or undone them, the watchdog has to be fed for them.
func (a *Agent) findStrangers() {
	a.findingStrangers.Lock()
	defer a.findingStrangers.Unlock()
	var strangers []string
	for _, root := range a.mountRoots() {
		strangers = append(strangers, a.strangersBeneath(root, func(m journal.Mount) bool { return m.Ready })...)
	}
	if !slices.Equal(strangers, a.strangers()) {
		a.record(func(s *journal.State) { s.Strangers = strangers })
	}
}

// checkJournalIsWhole begins each session. Between two, an agent with another directory may have served the node.
func (a *Agent) checkJournalIsWhole() {
	if slices.ContainsFunc(a.mountRoots(), func(root string) bool { return len(a.strangersBeneath(root, isEntry)) > 0 }) {
		a.doubtJournal()
	}
}

// lookForLateMounts finds what the calls of an earlier agent have mounted since the session began. Without
// a session it finds nothing, as the mounts may be the work of an agent that still serves the node.
func (a *Agent) lookForLateMounts() {
	if s, _ := a.currentSession(); s != nil && slices.ContainsFunc(a.mountRoots(), a.hasLastingStranger) {
		a.doubtJournal()
		a.noteChange()
	}
}

// hasLastingStranger looks twice, since a mount that is undone during a look has no entry at
// its end. A root that hangs does not count: this agent's own mounts can cause that.
func (a *Agent) hasLastingStranger(root string) bool {
	first := a.strangersBeneath(root, isEntry)
	lasts := func(path string) bool { return path != root && slices.Contains(first, path) }
	return len(first) > 0 && slices.ContainsFunc(a.strangersBeneath(root, isEntry), lasts)
}

func isEntry(m journal.Mount) bool { return journal.Path(m.Request) != "" }

// doubtJournal follows the sight of a mount that the journal lacks.
func (a *Agent) doubtJournal() {
	a.record(func(s *journal.State) { s.Partial = true })
	a.findStrangers()
}

// strangersBeneath lists what is mounted beneath a root, and not at or beneath an entry that accounts for it.
func (a *Agent) strangersBeneath(root string, accounts func(journal.Mount) bool) (strangers []string) {
	found, err := a.probes.run(a.ctx, root, func() (found []machine.Mount, _ error) {
		for _, dir := range []string{filepath.Join(root, "mount"), filepath.Join(root, "stage")} {
			for _, path := range a.kernel.Occupied(dir) {
				found = append(found, machine.Mount{Path: path})
			}
			found = append(found, a.kernel.Hidden(dir)...)
		}
		return found, nil
	})
	if err != nil {
		return []string{root} // something there hangs
	}
	for _, m := range found {
		known := false
		for path := m.Path; path != root && !known; path = filepath.Dir(path) {
			known = accounts(a.mountAt(path))
		}
		if !known {
			strangers = append(strangers, m.Path)
		}
	}
	return strangers
}

// takeOnHidden gives an entry to a stranger at the path of r that a later mount covers. It is then undone like any mount that was lost.
func (a *Agent) takeOnHidden(r structs.NodeRequest, settleTime time.Duration) {
	path := journal.Path(r)
	if !a.isStranger(path) || a.mountAt(path).Made != nil {
		return
	}
	m := entryFor(r, settleTime)
	if m.Made = a.hidden(r); m.Made != nil {
		m.Seen, m.Lost = true, true
		m.Withdraw(string(StopMountVanished))
		a.record(func(s *journal.State) { s.Put(m) })
	}
}

// forgetUndoneStages drops the stages whose undoing the journal has missed, or the watchdog would
// run for them for ever. A target needs no such care: it is reported, and the leader undoes it.
func (a *Agent) forgetUndoneStages() {
	_ = each(a.mounts(func(m *journal.Mount) bool { return m.Request.TargetPath == "" }), func(m journal.Mount) error {
		path := m.Request.StagingPath
		if _, err := a.look(a.ctx, m.Request); errors.Is(err, machine.ErrGone) {
			a.record(func(s *journal.State) { s.Remove(path) })
		}
		return nil
	})
}
