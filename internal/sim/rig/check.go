package rig

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/internal/core/work"
	"github.com/volclaim/volclaim/internal/sim/storagesim"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

// smallState is the number of rows up to which every step is checked in full.
const smallState = 200

// Check returns the promises and invariants that are broken, or nil. Unless
// thorough, it reads every row only while there are few.
func (r *Rig) Check(thorough bool) error {
	t := r.tables()
	rows := len(r.names[KindVolume]) + t.Counts.Nodes + t.Counts.Waiting + t.Counts.Starting + t.Counts.Mounted + t.Counts.Past
	if err := r.Err(); err != nil || !thorough && rows > smallState || t.Index == r.verified {
		return err
	}
	r.verified = t.Index
	return r.Snapshot().Verify()
}

// CheckRested demands, right after [Rig.Wait], that the watcher has left nothing
// undone that was due, and that whatever still waits says why.
func (r *Rig) CheckRested() error {
	// A busy watcher may not have come to everything yet. One whose wall clock has
	// stepped rightly keeps to other times than the records show.
	idle := r.watcher != nil && len(r.jobs) == 0 && !r.logFailed && !r.stepped
	if idle {
		if err := r.checkNothingOverlooked(); err != nil {
			return err
		}
	}

	// While calls are being made, a claim may be on its way for a few seconds.
	const patience = 5 * time.Second
	claims, err := r.Snapshot().Claims(state.ClaimQuery{})
	for _, c := range claims.Items {
		overdue := r.wallClock().Sub(c.Since).Abs() >= patience || idle && !c.Leaving && !r.awaitsDatedDeadline()
		if c.State != structs.ClaimMounted && overdue && (c.Blocker == nil || c.Blocker.Root().Remedy == "") {
			return fmt.Errorf("nothing says why the claim waits: %v", c)
		}
	}
	return err
}

// awaitsDatedDeadline reports whether a new leader may be waiting out a deadline that the records take to be
// over. Format level 2 goes by its date, and so gives that call the turn before those that could be made.
func (r *Rig) awaitsDatedDeadline() bool {
	t := r.tables()
	return r.Snapshot().FormatLevel() < 3 && r.now.Sub(r.elected) < t.LongestSettleTime()
}

func (r *Rig) checkNothingOverlooked() error {
	t, now := r.tables(), tables.At(r.wallClock())
	for site := range t.Unfinished().All {
		s := work.NewSurvey(t, site)
		task, due := s.Next(now)
		review, needed := s.Review()
		overdue := needed && review.Until <= now || due && task.Step.Failure == nil
		if overdue && !r.waitsLongerThanRecorded(s, task) {
			return fmt.Errorf("the watcher overlooked volume %q on node %q", site.Volume.Key(), site.Node.ID)
		}
		if at := work.FenceAt(t, s.Node); at != 0 && at <= now && s.Node.FenceFailure == nil {
			return fmt.Errorf("the watcher overlooked the fencing of node %q", site.Node.ID)
		}
	}
	return nil
}

// waitsLongerThanRecorded reports whether the watcher is waiting for an unanswered call
// although the dates on record are over. A new leader does, as it believes no clock. So does
// one whose own call went to a machine that was declared terminated, and has come back.
func (r *Rig) waitsLongerThanRecorded(s *work.Survey, task work.Task) bool {
	settleTime := max(r.tables().SettleTimeOf(s.Site.Volume.Plugin), r.formerSettleTime)
	deadline, expires := s.ExpiresAt()
	awaits := max(task.Step.UpUntil, task.Step.DownUntil) != 0 || expires && deadline != 0
	return awaits && r.now.Sub(r.elected) < settleTime || r.Storage.TerminatedWithin(settleTime)
}

// CheckSettled demands that nothing is left to do: no claim is past, every
// holder is mounted unless a running allocation is in its way, a leftover
// remains only on a machine that is not there, and storage equals the records.
func (r *Rig) CheckSettled() error {
	t := r.tables()
	claims, err := r.Snapshot().Claims(state.ClaimQuery{})
	if err != nil {
		return err
	}
	for _, c := range claims.Items {
		if c.State != structs.ClaimMounted && !c.Leaving && (c.State != structs.ClaimWaiting || !r.waitsForRunning(c.Blocker)) {
			return fmt.Errorf("stuck: the %v: %v", c, c.Blocker)
		}
	}
	for site := range t.Unfinished().All {
		if site.HasLeftover() && (site.NodeClean() || slices.ContainsFunc(t.NodesAround(site), (*tables.Node).Ready)) {
			return fmt.Errorf("stuck: a leftover of volume %q on machine %q", site.Volume.Key(), site.ExternalNodeID)
		}
	}
	return cmp.Or(r.checkBooks(t), r.checkProvisioned())
}

func (r *Rig) waitsForRunning(b *structs.Blocker) bool {
	root := b.Root()
	if root == nil {
		return false
	}
	other := r.tables().Claim(root.Claim)
	return root.Obstacle == structs.ObstacleVolumeLimit && other == nil || other != nil && other.Standing != tables.Past
}

// books is what one disk must have in storage, and what it may have.
type books struct{ must, may []string }

func (b *books) add(step tables.Step, name string) {
	if step.MayExist() {
		b.may = append(b.may, name)
	}
	if step.Progress == tables.Done {
		b.must = append(b.must, name)
	}
}

func (b *books) compare(what string, found []string) error {
	for _, name := range b.must {
		if !slices.Contains(found, name) {
			return fmt.Errorf("is recorded as %s %q, and is not", what, name)
		}
	}
	for _, name := range found {
		if !slices.Contains(b.may, name) {
			return fmt.Errorf("is %s %q, with no record of it", what, name)
		}
	}
	return nil
}

func (r *Rig) checkBooks(t *tables.Tables) error {
	type ledger struct{ attached, staged, mounted books }
	ledgers := map[storagesim.Disk]*ledger{}
	for _, disk := range r.Storage.Disks() {
		ledgers[disk] = new(ledger)
	}
	for site := range t.Sites().All {
		disk := storagesim.Disk(site.Key().Disk())
		l := cmp.Or(ledgers[disk], new(ledger))
		ledgers[disk] = l
		l.attached.add(site.Attach, site.ExternalNodeID)
		if !site.Attaches && t.Finding(tables.StrayAt(site.Key())) != nil {
			l.attached.may = append(l.attached.may, site.ExternalNodeID) // nothing is detached beneath its claims
		}
		stage := site.Stage
		if site.Skipped { // a leftover says only what may be there
			stage.Progress = min(stage.Progress, tables.Maybe)
		}
		l.staged.add(stage, site.StagingPath)
		for m := range site.LeftoverMounts.All {
			l.mounted.may = append(l.mounted.may, m.TargetPath)
		}
		for _, c := range work.NewSurvey(t, site).List(tables.Interrupted, tables.Mounted) {
			l.mounted.add(c.Mount, c.TargetPath)
		}
	}
	byName := func(a, b storagesim.Disk) int {
		return cmp.Or(cmp.Compare(a.Plugin, b.Plugin), cmp.Compare(a.ExternalID, b.ExternalID))
	}
	for _, disk := range slices.SortedFunc(maps.Keys(ledgers), byName) {
		l, s := ledgers[disk], r.Storage
		for _, e := range s.Effects(disk) {
			// No record and no audit can reach what was forgotten of a disk that is no volume.
			if e.Unrecorded && t.VolumeOfDisk(tables.Disk(disk)) == nil {
				l.attached.may = append(l.attached.may, e.Machine)
			}
			// Nor can anyone learn what a machine has that is not there to report it.
			if e.Unrecorded && e.Call != structs.CallAttach && !r.canReport(e) {
				l.staged.may, l.mounted.may = append(l.staged.may, e.Path), append(l.mounted.may, e.Path)
			}
		}
		err := cmp.Or(l.attached.compare("attached to", s.Attached(disk)),
			l.staged.compare("staged at", s.Staged(disk)), l.mounted.compare("mounted at", s.Mounts(disk)))
		if err != nil {
			return fmt.Errorf("disk %q %w", disk.ExternalID, err)
		}
	}
	return nil
}
