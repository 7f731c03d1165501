package rig

import (
	"errors"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/internal/core/work"
	"github.com/volclaim/volclaim/internal/sim/storagesim"
	"github.com/volclaim/volclaim/structs"
)

// ErrNoBackup says that there is nothing to restore.
var ErrNoBackup = errors.New("there is no backup to restore")

// Backup keeps a copy of the state, as a snapshot file would hold it.
func (r *Rig) Backup() { r.backup = r.copyOfState() }

// Restore goes back to the last backup, in maintenance and with a new leader. The
// simulated storage, and what runs on the machines, stay as they are.
func (r *Rig) Restore() error {
	if r.backup == nil {
		return ErrNoBackup
	}
	present := r.Snapshot()
	restored, err := r.backup.ForRestore(present, r.wallClock(), &structs.Decision{By: "operator", Why: "a test"})
	if err != nil {
		return err
	}
	if err := r.CheckReplay(); err != nil {
		r.breakf("%w", err)
	}
	r.depose()
	r.machine.Install(restored)
	r.base, r.entries, r.verified = restored, nil, 0
	if r.overwritten == nil {
		r.overwritten = present
	}
	r.Storage.SetForceDetachAfter(restored.Policy().ForceDetachAfter)
	r.Storage.Rewind(recordsOf(tables.Of(restored)))
	r.doubtStartedClaims()
	r.elect()
	return nil
}

// doubtStartedClaims follows a restore, after which the records
// cannot tell which started claims were ever shown as mounted.
func (r *Rig) doubtStartedClaims() {
	for c := range r.tables().Claims().All {
		if c.Started() {
			r.Storage.Doubt(c.TargetPath)
		}
	}
}

// recordsOf returns what a restored state answers for, and the storage names that
// it knows. It answers for every step of a claim that had started, because the
// watcher may have gone on with it after the backup.
func recordsOf(t *tables.Tables) (records []storagesim.Record, names []string) {
	for site := range t.Sites().All {
		s := work.NewSurvey(t, site)
		record := storagesim.Record{Disk: storagesim.Disk(site.Key().Disk()), Machine: site.ExternalNodeID, Node: site.Node.ID, Skipped: site.Skipped}
		record.Attached = site.Attach.MayExist() || s.Wanted()
		if site.Stage.MayExist() || s.Wanted() {
			record.Paths = append(record.Paths, site.StagingPath)
		}
		for m := range site.LeftoverMounts.All {
			record.Paths = append(record.Paths, m.TargetPath)
		}
		for _, c := range s.List(tables.StartedClasses...) {
			if c.Mount.MayExist() || c.Standing == tables.Holder {
				record.Paths = append(record.Paths, c.TargetPath)
			}
		}
		records = append(records, record)
	}
	for resource := range t.Resources().All {
		names = append(names, resource.Name)
	}
	return records, names
}
