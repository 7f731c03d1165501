package state

import (
	"crypto/sha256"
	"fmt"
	"maps"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/internal/core/work"
	"github.com/volclaim/volclaim/structs"
)

// newNamePrefix and newName hash what no other cluster, and no other history of this one
// after a restore, can share: the watcher's random epoch, and the time to the nanosecond.
func (tx *txn) newNamePrefix() string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%d %d %d", tx.Epoch, tx.Now, tx.Index))
	return fmt.Sprintf("vc-%x-", sum[:6])
}

// A resource is named anew whenever its request gains a part, such as its topology. After
// a restore that part may come out differently, and storage would refuse the old name.
func (tx *txn) newName(r *tables.Resource) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%d %d %d %d %s/%s", tx.Epoch, tx.Now, tx.Index, r.ID, r.Key.Namespace, r.Key.ID))
	if tx.Format().NamesAsKubernetes() {
		return fmt.Sprintf("%s%x-%x-%x", tx.KubernetesPrefix(r.Key.Snapshot), sum[:2], sum[2:4], sum[4:10])
	}
	return fmt.Sprintf("%s%x", tx.NamePrefix, sum[:12])
}

// reviewResource draws the consequences of a change to a resource, records the next
// intent, and stores it. old is the stored row, or nil; r is a copy.
func (tx *txn) reviewResource(old, r *tables.Resource, now tables.Time) {
	if r.Source.ID != "" && r.SourceID == "" {
		tx.readSource(r)
	}
	if !tx.Unsettled(r.Expand.UpUntil, now) {
		r.Expand.UpUntil, r.SizeChanged = 0, false
	}
	tx.chooseHome(r)
	tx.expandOnNodesOnly(r)
	op := work.NextOperation(&tx.Tables, r)
	idle := r.Idle()
	switch {
	case idle && op.Over() && !tx.Unsettled(op.SettleUntil, now):
		tx.removeResource(old, r)
		return
	case idle && op.Callable() && op.Due() <= now:
		stepOf(r, op.Call).Intend(work.Direction(op.Call))
	}
	tx.PutResource(old, r)
	tx.freeAfterExpansion(old, r)
}

// freeAfterExpansion looks again at the claims that waited for an expansion. old may be nil.
func (tx *txn) freeAfterExpansion(old, r *tables.Resource) {
	if old != nil && old.BlocksStart() && !r.MayYetExpand() {
		tx.freed.add(r.Key.VolumeKey())
	}
}

func stepOf(r *tables.Resource, call structs.Call) *tables.Step {
	switch work.KindOf(call).Subject {
	case work.ResourceSize:
		return &r.Expand
	case work.ResourceParameters:
		return &r.Modify
	case work.ResourceLife, work.NoSubject, work.SiteAttach, work.SiteStage, work.SiteExpand, work.ClaimMount:
	}
	return &r.Step
}

// readSource fixes what a copy is made from, once that exists.
func (tx *txn) readSource(r *tables.Resource) {
	source := tx.Resource(r.Source)
	switch {
	case source == nil && !r.Source.Snapshot:
		if v := tx.Volume(r.Source.VolumeKey()); v != nil {
			r.SourceID = v.Spec.ExternalID
		}
	case source != nil && source.Ready:
		r.SourceID, r.SourceBytes = source.ExternalID, source.Bytes
		r.SourceUngrown = tx.Format().ChecksSizes() && mayBeUngrown(source)
	}
	if r.SourceID != "" {
		r.Name = tx.newName(r)
		tx.followSource(r)
	}
}

// removeResource drops the record of what storage no longer has. old may be nil.
func (tx *txn) removeResource(old, r *tables.Resource) {
	if !r.Key.Snapshot {
		tx.removeVolume(tx.Volume(r.Key.VolumeKey()))
	} else if old != nil {
		tx.PutResource(old, nil)
		if f := tx.Finding(lostSnapshot(old)); f != nil {
			tx.dropFinding(f)
		}
		tx.PutLabels(tables.LabelsKey{Resource: old.Key}, nil)
	}
}

// resourceCheckpoint records a result. No call is in flight, so it ends every intent.
func (tx *txn) resourceCheckpoint(cmd work.ResourceCheckpoint) {
	old := tx.Resource(cmd.Resource)
	if old == nil || old.ID != cmd.ID {
		return
	}
	r, result := new(*old), cmd.Result
	noRoom := result != nil && result.Full && tx.believesFull(r)
	if noRoom {
		result = new(*result)
		result.Outcome = work.Refused
	}
	current := cmd.Epoch == tx.Epoch && cmd.Turn == r.Turn
	if current && tx.Format().CountsSettleTime() {
		if r.Step.EndDeadlines(cmd.Settled) || result != nil && result.Outcome != work.Refused && r.Step.Intent == tables.Up {
			r.MadeIndex = tx.Index
		}
		r.Expand.EndDeadlines(cmd.Settled)
		r.Modify.EndDeadlines(cmd.Settled)
	}
	if result != nil && result.Outcome == work.Unknown {
		stepOf(r, result.Call).MayLand(work.Direction(result.Call), result.Began.Add(work.SettleTime(&tx.Tables, r, result.Call)))
	}
	if !current {
		if !r.SameSteps(old) {
			tx.PutResource(old, r)
		}
		return
	}
	r.Turn = tx.NextSerial()

	switch {
	case result == nil || stepOf(r, result.Call).Intent != work.Direction(result.Call):
	case result.Call == structs.CallExpand:
		tx.recordExpand(r, result)
	case result.Call == structs.CallModify:
		tx.recordModify(r, result)
	case result.Outcome == work.Succeeded && r.Step.Intent == tables.Down:
		tx.removeResource(old, r)
		return
	default:
		if noRoom && r.Step.UpUntil == 0 && r.ExternalID == "" {
			r.Step.Progress = tables.Undone // had an earlier call made the disk, this one would have found it
		}
		tx.recordCreateOrDelete(r, result)
	}
	for _, step := range r.Steps() {
		step.Withdraw()
	}
	r.AskedBytes, r.ModifyOutdated = 0, false

	// These steps look at the stored row.
	tx.PutResource(old, r)
	tx.freeAfterExpansion(old, r)
	if r.Ready && !old.Ready {
		tx.reviewCopies(r.Key)
	}
	tx.forgetFirstClaim(r.Key.VolumeKey())
	if cmd.Resign {
		return
	}
	r = tx.Resource(r.Key)
	if op := work.NextOperation(&tx.Tables, r); op.Over() && op.SettleUntil <= cmd.Settled && tx.Format().CountsSettleTime() {
		tx.removeResource(r, r) // The watcher has also waited for the calls at its sites and copies.
		return
	}
	tx.reviewResource(r, new(*r), max(tx.Now, cmd.Settled))
}

// recordCreateOrDelete takes in the answer to a create or a snapshot, or the failure of a delete.
func (tx *txn) recordCreateOrDelete(r *tables.Resource, result *work.Result) {
	r.Full = result.Full
	if result.OutOfTime {
		r.Timeouts++
	}
	if result.Outcome != work.Refused {
		r.Step.Suspect() // a poll that fails does not take back what an earlier answer has shown
		r.Step.Vouched = r.Step.Vouched && r.Step.Intent == tables.Down
	}
	if result.Outcome == work.Succeeded {
		tx.created(r, result)
		return
	}
	r.Step.Fail(tx.failure(r.Step.Failure, result))
	leaveTimeToVouch(r)
}

// reviewCopies follows a source's becoming ready.
func (tx *txn) reviewCopies(source tables.ResourceKey) {
	for _, waiting := range tx.CopiesOf(source).List() {
		tx.reviewResource(waiting, new(*waiting), tx.Now)
	}
}

// leaveTimeToVouch delays the next repeat of a create that is made only to be deleted, and
// that storage never answers. Were one always able to land, nobody could ever say that the
// disk is gone.
func leaveTimeToVouch(r *tables.Resource) {
	failure := r.Step.Failure
	if r.Deleting && r.ExternalID == "" && failure != nil && failure.Attempts >= work.QuickRepeats && r.Step.UpUntil != 0 {
		delayed := *failure
		delayed.NextTry = max(failure.NextTry, r.Step.UpUntil.Add(work.LongestOperationDelay))
		r.Step.Failure = &delayed
	}
}

// created takes in the answer to a create or a snapshot.
func (tx *txn) created(r *tables.Resource, result *work.Result) {
	made := result.Made
	if !r.Key.Snapshot && tx.VolumeOfDisk(tables.Disk{Plugin: r.Plugin, ExternalID: made.ExternalID}) != nil {
		// Someone has registered the disk meanwhile. It is theirs, and not ours to delete.
		failed := work.Result{Error: string(structs.ReasonDuplicateExternalID), Began: result.Began, NextTry: tx.Now.Add(work.LongestOperationDelay)}
		r.Step.Failure, r.Step.Vouched = tx.failure(r.Step.Failure, &failed), r.Deleting
		return
	}
	if r.Key.Snapshot && r.ExternalID == "" && tx.Format().DatesSnapshots() {
		r.TakenAt = result.Began
	}
	r.Step.Progress, r.Step.Failure, r.ExternalID = tables.Done, nil, made.ExternalID
	r.Ready = made.Ready || !r.Key.Snapshot
	r.Bytes = made.Bytes
	if r.Bytes == 0 {
		r.Bytes = max(r.Request.Bytes, r.SourceBytes)
	}
	if r.WantedBytes == r.Request.Bytes && !tx.Format().ChecksSizes() {
		r.WantedBytes = min(r.WantedBytes, r.Bytes) // level 2 leaves a disk that was made too small
	}
	if r.Key.Snapshot {
		return
	}

	key := r.Key.VolumeKey()
	r.MutableParameters = without(r.Request.MutableParameters, r.WantedParameters)
	tx.growCopy(r)
	tx.takeCapacity(r)
	tx.updateSpec(tx.Volume(key), func(spec *structs.Volume) {
		spec.ExternalID, spec.Context = made.ExternalID, maps.Clone(made.Context)
		if len(made.Topologies) > 0 {
			spec.Topologies = tx.canonicalTopologies(made.Topologies)
		}
		tables.ShareVolume(spec)
	})
	if r.HomeNode != "" && !work.HomeOf(&tx.Tables, r).Reaches(tx.Node(r.HomeNode)) {
		r.HomeNode = "" // it has made the disk somewhere else
	}
	for _, old := range tx.ClaimsOfVolume(key).List() {
		c := *old
		c.Site.ExternalID = made.ExternalID
		tx.putClaim(old, &c)
	}
	tx.dropFindings(r.Disk())
	tx.freed.add(key)
	if rollback := tx.Volume(key).Rollback; rollback != nil {
		tx.shrunk.add(rollback.Volume)
	}
}

// doubtResourceCalls follows a change of leader: the old one's calls may still land.
func (tx *txn) doubtResourceCalls() {
	for _, old := range tx.UnfinishedResources().List() {
		r := *old
		for _, step := range r.Steps() {
			if step.Intent != tables.Idle {
				tx.mayLand(r.Plugin, step, step.Intent, tx.Now)
			}
		}
		if r.Step.Intent == tables.Up {
			r.Step.MayLand(tables.Up, tx.Now.Add(tx.CreateSettleTime(&r)))
			r.Step.Suspect()
		}
		if r.Expand.Intent == tables.Up {
			tx.mayHaveGrown(&r)
		}
		if !r.SameSteps(old) || r.MayHaveBytes != old.MayHaveBytes || r.SizeChanged != old.SizeChanged {
			tx.PutResource(old, &r)
		}
	}
}
