package state

import (
	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/internal/core/work"
	"github.com/volclaim/volclaim/structs"
)

func (tx *txn) expandVolume(cmd structs.ExpandVolume) *structs.Refusal {
	v := tx.Volume(cmd.Volume.Canonical())
	if v == nil {
		return volumeNotFound(cmd.Volume)
	}
	old, r := tx.resourceOf(v)
	features, reached := tx.featuresOf(r.Plugin), r.Bytes
	if !r.Ready {
		reached = r.Request.Bytes
	}
	switch {
	case v.Status == structs.VolumeDeleting || v.Status == structs.VolumeDeregistering:
		return refuse(structs.ReasonVolumeUnavailable, "%v is %s, and cannot be expanded", r.Key, v.Status)
	case v.Rollback != nil:
		return rollingBack(v, "expanded")
	case !features.Expand && !tx.expandsOnNodesOnly(r.Plugin) && cmd.Bytes > reached:
		return unsupported(r.Key, "expanded", r.Plugin)
	case cmd.Bytes < reached:
		return refuse(structs.ReasonInvalid, "%v cannot shrink to %d bytes: it has %d", r.Key, cmd.Bytes, reached)
	case old != nil && cmd.Bytes == r.WantedBytes && (cmd.Decision == nil || r.MayHaveBytes <= cmd.Bytes):
		return nil
	}
	if refusal := tx.checkSize(r, cmd); refusal != nil {
		return refusal
	}
	r.WantedBytes, r.Since, r.Expand.Failure = cmd.Bytes, tx.Now, nil
	// An expansion that may be under way stays what it was, or a claim could start beside it.
	r.Offline = features.ExpandOffline || r.BlocksStart()
	tx.reviewResource(old, r, tx.Now)
	return nil
}

// checkSize keeps an expansion from asking for less than the disk may have, which some
// plugins would do. It notes in r what a decision vouches for.
func (tx *txn) checkSize(r *tables.Resource, cmd structs.ExpandVolume) *structs.Refusal {
	if !tx.Format().ChecksSizes() || !r.Ready {
		return nil
	}
	if r.Expand.Intent == tables.Up {
		r.AskedBytes = max(r.AskedBytes, r.WantedBytes)
	}
	switch {
	case cmd.Decision != nil:
		if r.Expand.UpUntil == 0 { // nobody can vouch for a call that has yet to land
			r.MayHaveBytes = 0
		}
		tx.recordForced(tables.Forced{Action: structs.ActionVouchForSize, Volume: r.Key.VolumeKey()}, *cmd.Decision)
	case cmd.Bytes > r.Bytes && (r.Bytes == 0 || r.BytesOutdated):
		return refuse(structs.ReasonSizeUnknown, "the size of %v is unknown or may be out of date, and a plugin may shrink a disk that is "+
			"larger than is asked for; register the volume with its size, or vouch that it has no more than %d bytes", r.Key, cmd.Bytes)
	}
	return nil
}

// noteSize takes the host's word for the size of a registered disk. Disks do not shrink, so
// it never lowers one that is known.
func (tx *txn) noteSize(v *tables.Volume, bytes int64) {
	if bytes == 0 {
		return
	}
	old, r := tx.resourceOf(v)
	if bytes > r.Bytes || r.BytesOutdated {
		r.Bytes, r.BytesOutdated = max(r.Bytes, bytes), false
		tx.reviewResource(old, r, tx.Now)
	}
}

// sizeIsUnknown reports whether a copy of a source would have to be asked for with no size.
// Plugins then assume one, which may be too small for it.
func (tx *txn) sizeIsUnknown(source tables.ResourceKey) bool {
	switch r := tx.Resource(source); {
	case r == nil:
		return true
	case r.Ready:
		return r.Bytes == 0
	default:
		return r.Request.Bytes == 0 && r.Source.ID != "" && tx.sizeIsUnknown(r.Source)
	}
}

// mayBeUngrown reports whether a source's file system may be smaller than its size. That of a
// snapshot is if its disk's was, or if the disk grew just before it was taken.
func mayBeUngrown(source *tables.Resource) bool {
	if source.Key.Snapshot {
		return source.SourceUngrown || source.SourceBytes != 0 && source.Bytes > source.SourceBytes
	}
	return source.ExpandsNode
}

// growCopy has a new copy's file system grown at its first writable mount, if that may not
// fill the disk. It has the size of the source's, and not every plugin mends that by itself.
func (tx *txn) growCopy(r *tables.Resource) {
	if tx.Format().ChecksSizes() && r.Source.ID != "" && tx.featuresOf(r.Plugin).NodeExpand {
		r.ExpandsNode = r.SourceUngrown || r.Bytes > r.SourceBytes
	}
}

// mayHaveGrown follows an expansion that may have had an effect.
func (tx *txn) mayHaveGrown(r *tables.Resource) {
	if tx.Format().ChecksSizes() {
		r.MayHaveBytes = max(r.MayHaveBytes, r.AskedBytes, r.WantedBytes)
		r.SizeChanged = r.SizeChanged || r.AskedBytes != 0
	}
}

// doubtSize follows a restore. The disk may have grown since the backup, so an expansion
// that was under way then has to be asked for again.
func (tx *txn) doubtSize(r *tables.Resource) {
	if tx.Format().ChecksSizes() && r.Ready && !r.Key.Snapshot {
		r.BytesOutdated, r.WantedBytes = true, min(r.WantedBytes, r.Bytes)
	}
}

func (tx *txn) expandsOnNodesOnly(plugin string) bool {
	features := tx.featuresOf(plugin)
	return tx.Format().ChecksSizes() && features.NodeExpand && !features.Expand
}

// expandOnNodesOnly skips the controller's part of an expansion, for a plugin that has none.
func (tx *txn) expandOnNodesOnly(r *tables.Resource) {
	if r.Expanding() && !r.MayYetExpand() && tx.expandsOnNodesOnly(r.Plugin) {
		tx.expanded(r, &work.Made{Bytes: r.WantedBytes, NodeExpand: true})
	}
}

// recordExpand takes in the result of the controller's call.
func (tx *txn) recordExpand(r *tables.Resource, result *work.Result) {
	if result.Outcome == work.Succeeded {
		tx.expanded(r, result.Made)
		return
	}
	if result.Outcome != work.Refused {
		tx.mayHaveGrown(r)
	}
	r.Expand.Fail(tx.failure(r.Expand.Failure, result))
}

// expanded takes in the controller's answer. If the nodes have to follow, those that have
// the disk do so now, and otherwise the next one to mount it.
func (tx *txn) expanded(r *tables.Resource, made *work.Made) {
	r.Bytes, r.Expand.Failure = max(r.Bytes, made.Bytes), nil
	r.MayHaveBytes, r.BytesOutdated = 0, false
	if !made.NodeExpand {
		return
	}
	r.ExpandsNode = true
	var sites worklist[tables.SiteKey]
	for c := range tx.ClaimsOfVolume(r.Key.VolumeKey()).All {
		if c.Started() {
			sites.add(c.Site)
		}
	}
	for _, key := range sites.take() {
		old := tx.Site(key)
		site := old.Clone()
		site.ExpandTo, site.ExpandFailure = r.Bytes, nil
		tx.review(old, site)
	}
}

// recordNodeExpand takes in a node's answer to its part of an expansion.
func (tx *txn) recordNodeExpand(site *tables.Site, result *work.Result) {
	if result.Outcome != work.Succeeded {
		site.ExpandFailure = tx.failure(site.ExpandFailure, result)
		return
	}
	site.ExpandFailure = nil
	if result.Made.Bytes >= site.ExpandTo {
		site.ExpandTo = 0
	}
	old := tx.Resource(tables.VolumeResource(site.Volume.Key()))
	if old != nil && old.ExpandsNode && result.Made.Bytes >= old.Bytes {
		r := *old
		r.ExpandsNode = false
		tx.PutResource(old, &r)
	}
}
