package agent

import (
	"errors"
	"path/filepath"
	"slices"

	"github.com/volclaim/volclaim/agent/internal/journal"
	"github.com/volclaim/volclaim/internal/agents/machine"
)

// This file is for a journal that was lost, or could not be written: the machine
// then has mounts that the journal lacks, and lacks some that it has.

func (a *Agent) strangers() []string {
	return journal.View(a.journal, func(s *journal.State) []string { return s.Strangers })
}

// isStranger reports whether a volume was at path, or beneath it, before the journal knew of it.
func (a *Agent) isStranger(path string) bool {
	return slices.ContainsFunc(a.strangers(), func(s string) bool { return s == path || beneath(s, path) })
}

// findStrangers looks for the mounts that a lost journal knew of. Until the leader has
// repeated or undone them, the watchdog has to be fed for them.
func (a *Agent) findStrangers() {
	root := a.cfg.MountRoot
	found, err := a.probes.run(a.ctx, root, func() (found []machine.Mount, _ error) {
		for _, dir := range []string{"mount", "stage"} {
			for _, path := range a.kernel.Occupied(filepath.Join(root, dir)) {
				found = append(found, machine.Mount{Path: path})
			}
		}
		return found, nil
	})
	var strangers []string
	if err != nil {
		strangers = []string{root} // something there hangs
	}
	for _, m := range found {
		known := false
		for path := m.Path; path != root && !known; path = filepath.Dir(path) {
			known = a.mountAt(path).Ready
		}
		if !known {
			strangers = append(strangers, m.Path)
		}
	}
	if !slices.Equal(strangers, a.strangers()) {
		a.record(func(s *journal.State) { s.Strangers = strangers })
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
