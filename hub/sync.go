package hub

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/volclaim/volclaim/internal/agents/link"
	"github.com/volclaim/volclaim/internal/agents/verb"
	"github.com/volclaim/volclaim/internal/core/query"
	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

const (
	// maxStops is how many allocations a runner is asked to stop at once.
	maxStops = 64

	// heartbeatsPerSync is how often a node is compared with the records although neither is
	// known to have changed. The records can lose a mount on an operator's word, which may be wrong.
	heartbeatsPerSync = 30
)

// askForSync has the node compared with the records soon.
func (s *session) askForSync() {
	select {
	case s.syncAsked <- struct{}{}:
	default:
	}
}

// keepInSync makes the records agree with the node: when the session begins, when
// either side has changed, and at each heartbeat while something is left to do.
// It returns when the session ends.
func (s *session) keepInSync() {
	var lastFailure string
	for {
		s.synced.Store(nil)
		// Read before the report is made: a mount that these records have and the report lacks is really gone.
		before, err := s.epoch.snapshot()
		if err != nil {
			s.end(err)
			return
		}
		done, err := s.sync(before)
		if err != nil && s.ctx.Err() == nil && err.Error() != lastFailure {
			lastFailure = err.Error()
			s.epoch.hub.cfg.Logger.Warn("the records of a node cannot be brought up to date", "node", s.hello.Node, "error", lastFailure)
		}
		pause := s.epoch.hub.heartbeat()
		if done && err == nil {
			s.synced.Store(new(basisOf(before, query.LivenessOf(before, s.hello.Node))))
			lastFailure, pause = "", heartbeatsPerSync*pause
		}
		select {
		case <-s.syncAsked:
		case <-time.After(pause):
		case <-s.ctx.Done():
			return
		}
	}
}

// sync compares the node with the records once, and writes only what differs.
func (s *session) sync(before *state.Snapshot) (done bool, _ error) {
	report, err := ask(s.ctx, s, link.Describe, verb.None{}, 0)
	if err != nil {
		return false, err
	}
	if len(report.Mounts) > structs.MaxReportedMounts {
		return false, fmt.Errorf("it reports %d mounts, and the limit is %d", len(report.Mounts), structs.MaxReportedMounts)
	}
	if s.hello.Version == link.Version1 {
		for i := range report.Mounts {
			report.Mounts[i].Ready = true
		}
	}
	recorded, err := s.recordNode(report.Plugins)
	if err == nil {
		err = s.showExpiring(report.Expiring)
	}
	if err != nil {
		return false, err
	}
	now, err := s.epoch.snapshot()
	if err != nil {
		return false, err
	}
	mounts := mountSync{s, report.Mounts, before, now}
	placed, unknown := mounts.placeStrangers(report.Strangers)
	mounts.reported = append(mounts.reported, placed...)
	unknownErr := mounts.showUnknown(unknown)
	// Nobody can say which disk such a mount holds, so the node has not reported yet.
	if len(unknown) > 0 && mounts.restoring() {
		return false, unknownErr
	}
	// A node that may have a mount which the store has not heard of gets no calls.
	adopted, err := mounts.recordUnrecorded()
	if err != nil {
		return false, err
	}

	// What goes wrong with these must not keep the node from serving its other volumes.
	knowsAll, repairErr := mounts.checkRecorded(report.Partial)
	mounts.retry(report.Freed)
	armed, armErr := s.arm(report.Guarded && knowsAll, before)
	return recorded && adopted && armed, errors.Join(repairErr, armErr, s.makeReady(), unknownErr)
}

// arm puts the node's self-fencing on record once the agent can answer for every mount
// of the state asOf. Until then, it keeps any other promise off the record.
func (s *session) arm(answersForAll bool, asOf *state.Snapshot) (done bool, _ error) {
	snap, err := s.epoch.snapshot()
	if err != nil {
		return false, err
	}
	record := query.LivenessOf(snap, s.hello.Node)
	if record.ID == "" || record.SelfFenceTime == s.hello.SelfFenceTime {
		return true, nil
	}
	promise := structs.ArmNode{ID: s.hello.Node, BootID: s.hello.BootID}
	if answersForAll {
		promise.SelfFenceTime = s.hello.SelfFenceTime
	}
	if answersForAll && atLevel3(snap) {
		promise.AsOf = asOf.Index()
	}
	done = promise.SelfFenceTime == s.hello.SelfFenceTime
	if promise.SelfFenceTime == record.SelfFenceTime {
		return done, nil
	}
	return done, s.epoch.apply(s.ctx, promise)
}

// syncBasis is what, beside the node's own record, calls for another sync when it changes.
type syncBasis struct {
	formatLevel                 int
	restoredIndex, adoptedIndex uint64
	machines                    []tables.Machine // a wrong one would have disks attached elsewhere
}

func basisOf(snap *state.Snapshot, record query.Liveness) syncBasis {
	return syncBasis{snap.FormatLevel(), query.RestoredIndex(snap), record.AdoptedIndex, query.MachinesOf(snap, record.ID)}
}

func (b syncBasis) equal(other syncBasis) bool {
	return b.formatLevel == other.formatLevel && b.restoredIndex == other.restoredIndex && b.adoptedIndex == other.adoptedIndex &&
		slices.Equal(b.machines, other.machines)
}

// fallenBehind reports whether the records are no longer as a finished sync has left them.
// Someone else may have changed them, or a write of an earlier session may have landed late.
func (s *session) fallenBehind(snap *state.Snapshot, record query.Liveness) bool {
	synced := s.synced.Load()
	if synced == nil {
		return false
	}
	agrees := record.Ready() && record.BootID == s.hello.BootID && record.SelfFenceTime == s.hello.SelfFenceTime
	return !agrees || !synced.equal(basisOf(snap, record))
}

// makeReady has the agent stop what must not run, and then marks the node ready. On
// a node that is ready already, each such allocation is stopped by its unmount.
func (s *session) makeReady() error {
	e, id := s.epoch, s.hello.Node
	snap, err := e.snapshot()
	if err != nil {
		return err
	}
	if query.LivenessOf(snap, id).Ready() {
		e.admit(s)
		return nil
	}
	for some := range slices.Chunk(snap.MustStop(id), maxStops) {
		if _, err := ask(s.ctx, s, link.Stop, some, 0); err != nil {
			return err
		}
	}
	e.admit(s) // first, since the watcher calls as soon as the node is ready
	if err := e.apply(s.ctx, structs.SetNodeStatus{ID: id, AsOf: snap.Index()}); err != nil {
		return err
	}
	e.hub.cfg.Logger.Info("a node is ready", "node", id)
	return nil
}

// showExpiring keeps a finding for as long as the node's certificate is near its end.
func (s *session) showExpiring(at time.Time) error {
	var findings []query.Finding
	if !at.IsZero() {
		findings = []query.Finding{{Kind: structs.FindingExpiringCertificate, Node: s.hello.Node, Detail: at.UTC().Format(time.RFC3339)}}
	}
	return s.epoch.show(s.ctx, s.hello.Node, structs.FindingExpiringCertificate, findings)
}
