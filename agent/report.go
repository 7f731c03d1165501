package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/volclaim/volclaim/agent/internal/journal"
	"github.com/volclaim/volclaim/internal/agents/link"
	"github.com/volclaim/volclaim/internal/agents/machine"
	"github.com/volclaim/volclaim/structs"
)

// reportMounts lists every mount that may exist, as last checked, and every stage that has none. It waits for none.
func (a *Agent) reportMounts() (report []link.ReportedMount) {
	all, used := a.mounts(func(*journal.Mount) bool { return true }), map[string]bool{}
	for _, m := range all {
		used[m.Request.StagingPath] = used[m.Request.StagingPath] || m.Request.TargetPath != ""
	}
	for _, m := range all {
		if m.Request.TargetPath == "" && used[m.Request.StagingPath] {
			continue
		}
		reported := link.ReportedMount{Ready: m.Ready, FlagsForgotten: m.HadFlags && m.Flags == nil}
		reported.NodeRequest, reported.MountFlags, reported.Topologies = m.Request, m.Flags, m.Topologies
		if m.Health != "" {
			m.Health = "its plugin reports " + m.Health
		}
		if m.Ready {
			reported.Trouble = cmp.Or(m.Trouble, m.Health)
		}
		report = append(report, reported)
	}
	return report
}

// writableDisks is [link.Hello].Disks. It leaves out those that are meant to have several writers.
func (a *Agent) writableDisks() (disks []link.Disk) {
	for _, m := range a.mounts(func(m *journal.Mount) bool { return m.Request.TargetPath != "" && journal.Writable(m.Request) }) {
		if m.Request.Capability.Mode != structs.MultiNodeMultiWriter {
			disks = append(disks, link.Disk{Plugin: m.Request.Plugin, ExternalID: m.Request.ExternalID})
		}
	}
	return disks
}

// adopt serves [link.Adopt]. From then on the mount is checked, and self-fencing covers it.
func (a *Agent) adopt(ctx context.Context, r link.AdoptRequest, settleTime time.Duration) error {
	if err := a.checkBoot(r.NodeRequest); err != nil {
		return err
	}
	if err := a.takeOn(ctx, r, settleTime); err != nil {
		return err
	}
	if journal.Writable(r.NodeRequest) {
		return a.guard.permitWriter()
	}
	return nil
}

// takeOn puts a mount that the machine has in the journal, and the stage beneath it.
func (a *Agent) takeOn(ctx context.Context, request link.AdoptRequest, settleTime time.Duration) error {
	r := request.NodeRequest
	entries := []journal.Mount{entryFor(r, settleTime)}
	entries[0].Topologies = request.Topologies
	if r.StagingPath != "" && r.TargetPath != "" {
		entries = append(entries, entryFor(stageOf(r), settleTime))
	}
	for i := range entries {
		m, path := &entries[i], journal.Path(entries[i].Request)
		if !isPlain(path) {
			return futile(fmt.Errorf("%.200q is not a plain, absolute path", path))
		}
		a.recallMountRoot(path)
		found, err := a.look(ctx, m.Request)
		if errors.Is(err, machine.ErrGone) {
			if m.Made = a.hidden(m.Request); m.Made != nil || request.Expected && m.Request.TargetPath != "" {
				m.Seen, err = true, machine.ErrDead
			}
		}
		switch isStage := m.Request.TargetPath == ""; {
		case err == nil:
			m.Confirm(found, troubleOf(*m, found, nil))
		case !isStage && !errors.Is(err, machine.ErrDead):
			return marked(fmt.Errorf("node %q cannot adopt the mount at %q: %w", a.cfg.Node, path, err), structs.ErrNoEffect)
		case errors.Is(err, machine.ErrDead):
			m.Lost = true
			m.Withdraw(string(StopMountVanished))
		}
	}
	a.record(func(s *journal.State) {
		for _, m := range entries {
			if _, known := s.Mount(journal.Path(m.Request)); !known {
				s.Put(m)
			}
		}
	})
	a.seal(r.TargetPath)
	a.noteChange()
	return nil
}

// noteSeen remembers how far a leader has said that the log has come. It does not
// wait for the disk: the position is written with the next record, or at the next check.
func (a *Agent) noteSeen(p link.Position) {
	if journal.View(a.journal, func(s *journal.State) bool { return s.Seen != p }) {
		a.journal.Note(func(s *journal.State) { s.Seen = p })
	}
}
