package work

import (
	"slices"
	"time"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/structs"
)

// LongestOperationDelay is the backoff that the store itself gives a create where a
// quick repeat would not help. It may count from the end of the settle time.
const LongestOperationDelay = time.Hour

// QuickRepeats is how often a create that is made only to be deleted fails before it slows down.
const QuickRepeats = 10

// Operation is the one call that a resource needs next.
//
// The watcher makes the call if it is Intended and has no Obstacle, and sends a
// [ResourceCheckpoint] with the result. Otherwise it sends one without a result when
// it is Due, and the store records the intent. Unlike at a site, a result ends the
// intent, so that a request which storage has only refused can be corrected.
type Operation struct {
	Resource *tables.Resource

	// Call is empty if none is needed.
	Call structs.Call
	Step tables.Step

	// Obstacle is set if the call cannot be made. One of the three fields after it then
	// says what is in the way, unless that is maintenance, an earlier disk or the controllers' health.
	Obstacle structs.Obstacle
	Site     *tables.Site
	Other    *tables.Resource
	Hold     *tables.Finding

	// SettleUntil is when the calls that this one must not overtake can no longer land.
	SettleUntil tables.Time

	t *tables.Tables
}

// NextOperation works out what a resource needs.
func NextOperation(t *tables.Tables, r *tables.Resource) Operation {
	op := Operation{Resource: r, Step: r.Step, t: t}
	create, remove := structs.CallCreate, structs.CallDelete
	if r.Key.Snapshot {
		create, remove = structs.CallSnapshot, structs.CallDeleteSnapshot
	}
	switch {
	case r.Deleting && r.Step.Vouched:
		op.awaitLastUse()
	case r.Deleting && r.ExternalID != "":
		op.Call = remove
		op.awaitLastUse()
	case r.Deleting && r.Step.Progress != tables.Undone:
		op.Call = create // only its answer can name what there is to delete
	case r.Deleting:
	case !r.Ready && !r.AwaitsClaim:
		op.Call = create
		op.awaitSource()
		if r.MayHaveDisk && op.Obstacle == "" {
			op.Obstacle = structs.ObstacleEarlierDisk
		}
	case r.Expanding():
		op.Call, op.Step = structs.CallExpand, r.Expand
		if t.Format().ChecksSizes() && (r.WantedBytes > r.MayHaveBytes || r.SizeChanged) {
			op.SettleUntil = r.Expand.UpUntil // a smaller size could land after this one
		}
		if r.Offline {
			op.awaitDetached()
		}
	}
	if r.Modifying() {
		// Other values could land after these, and undo them.
		op = op.orFirst(Operation{Resource: r, Call: structs.CallModify, Step: r.Modify, SettleUntil: r.Modify.UpUntil, t: t})
	}
	switch {
	case op.Call == "":
	case t.Maintenance != nil:
		op.Obstacle = structs.ObstacleMaintenance
	case op.Obstacle == "":
		op.Obstacle = HomeOf(t, r).Obstacle(op.Call)
	}
	return op
}

// orFirst returns whichever of two independent calls goes first. One that keeps failing or is
// blocked does not hold up the other.
func (op Operation) orFirst(other Operation) Operation {
	switch {
	case !op.Callable() || other.Intended():
		return other
	case op.Intended() || op.Due() <= other.Due():
		return op
	}
	return other
}

// awaitSource makes a copy wait until its source can be read.
func (op *Operation) awaitSource() {
	if r := op.Resource; r.Source.ID != "" && r.SourceID == "" {
		op.Obstacle, op.Other = structs.ObstacleProvisioning, op.t.Resource(r.Source)
	}
}

// awaitDetached makes the call wait until the disk is attached nowhere, and no attach can land.
func (op *Operation) awaitDetached() {
	r, t := op.Resource, op.t
	usage := t.Usage(r.Key.VolumeKey())
	if usage.Started != nil {
		op.Obstacle, op.Site = structs.ObstacleClaim, t.Site(usage.Started.Site)
		return
	}
	if r.Expand.Failure != nil {
		// Claims wait for an unanswered expansion. Repeating it before it has settled
		// could keep them waiting for ever.
		op.SettleUntil = r.Expand.UpUntil
	}
	for site := range t.UnfinishedOfDisk(r.Disk()).All {
		if site.Attached() {
			op.Obstacle, op.Site = structs.ObstacleLeftover, site
			return
		}
		op.SettleUntil = max(op.SettleUntil, site.Attach.UpUntil)
	}
	op.Hold = t.HoldOn(r.Disk())
	if op.Hold != nil {
		op.Obstacle = structs.ObstacleStrayAttachment
	}
}

// awaitLastUse makes a delete wait until nothing uses the resource, and no call can
// still do so. Many plugins delete a mounted disk without complaint.
func (op *Operation) awaitLastUse() {
	r, t := op.Resource, op.t
	op.SettleUntil = max(r.Step.UpUntil, r.Expand.UpUntil, r.Modify.UpUntil)
	for other := range t.UnsettledCopiesOf(r.Key).All {
		if other.Copying() {
			op.Obstacle, op.Other = structs.ObstacleProvisioning, other
			return
		}
		op.SettleUntil = max(op.SettleUntil, other.Step.UpUntil)
	}
	if r.Key.Snapshot {
		return
	}
	if started := t.Usage(r.Key.VolumeKey()).Started; started != nil {
		op.Obstacle, op.Site = structs.ObstacleClaim, t.Site(started.Site)
		return
	}
	for site := range t.UnfinishedOfDisk(r.Disk()).All {
		// A machine that is not there may never return, so its leftover is not waited for.
		if site.Attached() || !site.NodeClean() && slices.ContainsFunc(t.NodesAround(site), (*tables.Node).Ready) {
			op.Obstacle, op.Site = structs.ObstacleLeftover, site
			return
		}
		deadline, _ := NewSurvey(t, site).ExpiresAt()
		op.SettleUntil = max(op.SettleUntil, deadline)
	}
	op.Hold = t.HoldOn(r.Disk())
	if op.Hold != nil && !r.Step.Vouched {
		op.Obstacle = structs.ObstacleStrayAttachment
	}
}

// Intended reports whether the call's intent is on record.
func (op Operation) Intended() bool { return op.Call != "" && op.Step.Intent == Direction(op.Call) }

// Polling reports whether the call only asks whether a snapshot is ready. The answer
// that it is not needs no checkpoint, as the intent stays on record.
func (op Operation) Polling() bool {
	return op.Call == structs.CallSnapshot && op.Resource.ExternalID != ""
}

// Copies reports whether the call may have to copy all of a disk's data.
func (op Operation) Copies() bool { return Makes(op.Call) && op.Resource.Source.ID != "" }

// Timeout returns how long the call may take, given the engine's limit.
func (op Operation) Timeout(limit time.Duration) time.Duration {
	timeout := op.t.CallTimeoutOf(op.Resource.Plugin, limit)
	if op.Copies() {
		return max(timeout, op.t.CopyTimeout(op.Resource))
	}
	return timeout
}

// SettleTime returns how long after it began an unanswered call about a resource may still land.
func SettleTime(t *tables.Tables, r *tables.Resource, call structs.Call) time.Duration {
	if Makes(call) {
		return t.CreateSettleTime(r)
	}
	return t.SettleTimeOf(r.Plugin)
}

// RetryAt returns when the call's backoff ends, or zero if it has none.
func (op Operation) RetryAt() tables.Time {
	revived := op.t.EpochIndex
	if p := op.t.Plugin(op.Resource.Plugin); p != nil {
		revived = max(revived, p.RevivedIndex)
	}
	return RetryAt(op.Step.Failure, revived)
}

// Due returns the earliest time for the call.
func (op Operation) Due() tables.Time { return max(op.SettleUntil, op.RetryAt()) }

// Over reports whether a resource that is being deleted needs no call, because it
// was never made or is vouched to be gone. Its record then goes at SettleUntil.
func (op Operation) Over() bool { return op.Resource.Deleting && op.Call == "" && op.Obstacle == "" }

// Callable reports whether there is a call to make, and nothing but time in its way.
func (op Operation) Callable() bool { return op.Call != "" && op.Obstacle == "" }

// Untidy reports whether the resource has an intent that has lost its purpose.
func (op Operation) Untidy() bool {
	return !op.Resource.Idle() && (!op.Callable() || !op.Intended())
}
