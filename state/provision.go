package state

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/volclaim/volclaim/internal/core/admission"
	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/internal/core/work"
	"github.com/volclaim/volclaim/structs"
)

// This file has the commands that ask for disks and snapshots to be made. Those that
// grow and delete them are in size.go and dispose.go, and what follows each call in resource.go.

func (tx *txn) createVolume(cmd structs.CreateVolume) *structs.Refusal {
	cmd, refusal := tx.withClass(cmd)
	if refusal != nil {
		return refusal
	}
	request := cmd
	request.Volume, request.Parameters = *tx.canonicalVolume(cmd.Volume), maps.Clone(cmd.Parameters)
	request.MutableParameters = maps.Clone(cmd.MutableParameters)
	var source tables.ResourceKey
	if cmd.FromVolume.ID != "" {
		request.FromVolume, source = cmd.FromVolume.Canonical(), tables.VolumeResource(cmd.FromVolume)
	}
	if cmd.FromSnapshot.ID != "" {
		request.FromSnapshot, source = cmd.FromSnapshot.Canonical(), tables.SnapshotResource(cmd.FromSnapshot)
	}
	key := request.Volume.Key()
	oldVolume, old := tx.Volume(key), tx.Resource(tables.VolumeResource(key))
	switch {
	case oldVolume == nil:
	case oldVolume.Status == structs.VolumeDeleting || oldVolume.Status == structs.VolumeDeregistering:
		return refuse(structs.ReasonVolumeUnavailable, "volume %q is %s; create it once it is gone", key, oldVolume.Status)
	case old == nil || old.Name == "" || old.Plugin != request.Volume.Plugin:
		return refuse(structs.ReasonInvalid, "volume %q cannot be created: it exists already, with plugin %q", key, oldVolume.Spec.Plugin)
	case sameRequest(old.Request, &request):
		if !old.Ready && oldVolume.Spec.SecretRef != request.Volume.SecretRef {
			tx.updateSpec(oldVolume, func(spec *structs.Volume) { spec.SecretRef = request.Volume.SecretRef })
		}
		return nil
	case oldVolume.Rollback != nil:
		return rollingBack(oldVolume, "created")
	}

	r, refusal := tx.newResource(old, tables.VolumeResource(key), &request, source)
	if refusal != nil {
		return refusal
	}
	features := tx.Plugin(r.Plugin).Spec.Features
	switch {
	case !features.Create:
		return unsupported(r.Key, "created", r.Plugin)
	case cmd.FromVolume.ID != "" && !features.Clone:
		return unsupported(r.Key, "cloned from another", r.Plugin)
	case len(cmd.MutableParameters) > 0 && !features.Modify:
		return unsupported(r.Key, "given mutable parameters", r.Plugin)
	case tx.Format().ChecksSizes() && source.ID != "" && cmd.Bytes == 0 && tx.sizeIsUnknown(source):
		return refuse(structs.ReasonSizeUnknown, "%v needs a size, as that of %v is unknown", r.Key, source)
	}

	spec := request.Volume
	v := &tables.Volume{Spec: &spec, Status: structs.VolumeActive, AddedIndex: tx.Index}
	if oldVolume != nil {
		v.Status, v.AddedIndex = oldVolume.Status, oldVolume.AddedIndex
		if refusal := tx.checkCapabilities(oldVolume, spec.Capabilities); refusal != nil {
			return refusal
		}
	}
	tx.PutVolume(oldVolume, v)
	r.WantedBytes, r.AwaitsClaim = request.Bytes, request.OnFirstClaim
	if first := tx.firstClaim(key); first != nil && r.AwaitsClaim {
		tx.chooseTopology(r, tx.Record(first.Node))
	}
	tx.reviewResource(old, r, tx.Now)
	tx.askForCapacity(r.Plugin, request.Parameters)
	return nil
}

func (tx *txn) createSnapshot(cmd structs.CreateSnapshot) *structs.Refusal {
	key := tables.SnapshotResource(cmd.Snapshot)
	request := &structs.CreateVolume{FromVolume: cmd.Volume.Canonical(), Parameters: maps.Clone(cmd.Parameters)}
	old := tx.Resource(key)
	if old != nil && old.Request.FromVolume == request.FromVolume && maps.Equal(old.Request.Parameters, request.Parameters) {
		// Its secret can be corrected even while it is being deleted, which needs that too.
		if cmd.SecretRef != "" && cmd.SecretRef != old.Request.Volume.SecretRef {
			r := *old
			request.Volume = structs.Volume{Plugin: old.Plugin, SecretRef: cmd.SecretRef}
			r.Request = request
			tx.PutResource(old, &r)
			return nil
		}
		if !old.Deleting {
			return nil
		}
	}
	if old != nil && old.Deleting {
		return refuse(structs.ReasonVolumeUnavailable, "%v is being deleted; take it once it is gone", key)
	}

	v := tx.Volume(request.FromVolume)
	if v == nil {
		return volumeNotFound(request.FromVolume)
	}
	request.Volume = structs.Volume{Plugin: v.Spec.Plugin, SecretRef: cmp.Or(cmd.SecretRef, v.Spec.SecretRef)}
	r, refusal := tx.newResource(old, key, request, tables.VolumeResource(request.FromVolume))
	if refusal != nil {
		return refusal
	}
	if !tx.Plugin(r.Plugin).Spec.Features.Snapshot {
		return unsupported(key, "taken", r.Plugin)
	}
	tx.reviewResource(old, r, tx.Now)
	return nil
}

func (tx *txn) registerSnapshot(cmd structs.RegisterSnapshot) *structs.Refusal {
	key, disk := tables.SnapshotResource(cmd.Snapshot), tables.Disk{Plugin: cmd.Plugin, ExternalID: cmd.ExternalID}
	if old := tx.Resource(key); old != nil {
		if old.Disk() != disk {
			return refuse(structs.ReasonInvalid, "%v exists already, and is not %q of plugin %q", key, cmd.ExternalID, cmd.Plugin)
		}
		if old.Request.Volume.SecretRef != cmd.SecretRef {
			r := *old
			r.Request = new(*old.Request)
			r.Request.Volume.SecretRef = cmd.SecretRef
			tx.PutResource(old, &r)
		}
		return nil
	}
	if tx.Plugin(cmd.Plugin) == nil {
		return refuse(structs.ReasonPluginMissing, "%v cannot be registered: plugin %q is not", key, cmd.Plugin)
	}
	for twin := range tx.Snapshots("").All {
		if twin.Disk() == disk {
			return refuse(structs.ReasonDuplicateExternalID, "%v cannot be %q of plugin %q: %v is that", key, cmd.ExternalID, cmd.Plugin, twin.Key)
		}
	}

	r := &tables.Resource{
		Key: key, ID: tx.NextSerial(), Plugin: cmd.Plugin, Index: tx.Index, Since: tx.Now,
		Request:    &structs.CreateVolume{Volume: structs.Volume{Plugin: cmd.Plugin, SecretRef: cmd.SecretRef}},
		ExternalID: cmd.ExternalID, Ready: true, Bytes: cmd.Bytes, TakenAt: tables.Time(0).Add(time.Duration(cmd.TakenAt) * time.Second),
	}
	r.Step.Adopt()
	if cmd.Volume.ID != "" {
		source := tx.Volume(cmd.Volume.Canonical())
		if source == nil || source.Spec.Plugin != cmd.Plugin || source.Spec.ExternalID == "" {
			return refuse(structs.ReasonVolumeNotFound, "%v cannot be of volume %q: that is no disk of plugin %q", key, cmd.Volume, cmd.Plugin)
		}
		r.Source, r.SourceID = tables.VolumeResource(cmd.Volume), source.Spec.ExternalID
		home := work.HomeOfVolume(&tx.Tables, source.Spec)
		r.SourceTopologies, r.HomeNode = home.Topologies, home.Node
	}
	tx.PutResource(nil, r)
	if f := tx.Finding(&tables.Finding{Plugin: cmd.Plugin, ExternalID: cmd.ExternalID, Kind: structs.FindingUnrecordedSnapshot}); f != nil {
		tx.dropFinding(f)
	}
	return nil
}

func unsupported(key tables.ResourceKey, done, plugin string) *structs.Refusal {
	return refuse(structs.ReasonCapabilityUnsupported, "%v cannot be %s: plugin %q does not offer that", key, done, plugin)
}

// sameRequest reports whether two canonical requests ask storage for the same.
func sameRequest(a, b *structs.CreateVolume) bool {
	return a.Bytes == b.Bytes && a.MaxBytes == b.MaxBytes && maps.Equal(a.Parameters, b.Parameters) &&
		maps.Equal(a.MutableParameters, b.MutableParameters) &&
		a.FromVolume == b.FromVolume && a.FromSnapshot == b.FromSnapshot && a.OnFirstClaim == b.OnFirstClaim &&
		work.SameOptions(&a.Volume, &b.Volume) && slices.Equal(a.Volume.Capabilities, b.Volume.Capabilities) &&
		slices.EqualFunc(a.Volume.Topologies, b.Volume.Topologies, maps.Equal)
}

// newResource returns the record of a request, with a name that was never used. old is
// the record of an earlier request that this one corrects, or nil.
func (tx *txn) newResource(old *tables.Resource, key tables.ResourceKey, request *structs.CreateVolume, source tables.ResourceKey) (*tables.Resource, *structs.Refusal) {
	plugin := request.Volume.Plugin
	switch {
	case old != nil && old.ExternalID != "":
		return nil, refuse(structs.ReasonInvalid, "%v exists already, and was made by another request", key)
	case old != nil && old.Step.MayExist():
		return nil, refuse(structs.ReasonInUse,
			"the request for %v cannot be changed while storage may have acted on it; try again once it has answered, or delete it", key)
	case tx.Plugin(plugin) == nil:
		return nil, refuse(structs.ReasonPluginMissing, "%v cannot be made: plugin %q is not registered", key, plugin)
	}
	if refusal := tx.checkSource(key, plugin, source); refusal != nil {
		return nil, refusal
	}
	if old != nil && old.Plugin != plugin {
		if refusal := tx.checkNoCopy(key, "moved to another plugin"); refusal != nil {
			return nil, refusal
		}
	}
	r := &tables.Resource{Key: key, ID: tx.NextSerial(), Plugin: plugin, Index: tx.Index, Since: tx.Now, Request: request, Source: source}
	r.Name = tx.newName(r)
	if old != nil {
		r.Index = old.Index
		r.Restored, r.MayHaveDisk = old.MayHaveDisk, old.MayHaveDisk
	}
	return r, nil
}

// checkSource refuses a source, if there is one, that can never be read.
func (tx *txn) checkSource(key tables.ResourceKey, plugin string, source tables.ResourceKey) *structs.Refusal {
	if source.ID == "" {
		return nil
	}
	resource, volume := tx.Resource(source), tx.Volume(source.VolumeKey())
	switch {
	case source.Snapshot && resource == nil:
		return snapshotNotFound(source)
	case !source.Snapshot && volume == nil:
		return volumeNotFound(source.VolumeKey())
	case resource != nil && resource.Deleting, volume != nil && volume.Status == structs.VolumeDeregistering:
		return refuse(structs.ReasonVolumeUnavailable, "%v cannot be made from %v, which is on its way out", key, source)
	case resource != nil && resource.Plugin != plugin, volume != nil && volume.Spec.Plugin != plugin:
		return refuse(structs.ReasonInvalid, "%v cannot be made from %v, which is not of plugin %q", key, source, plugin)
	}
	for r := resource; r != nil && !r.Ready; r = tx.Resource(r.Source) {
		if r.Key == key {
			return refuse(structs.ReasonInvalid, "%v cannot be made from %v, which is to be made from it", key, source)
		}
	}
	return nil
}

func snapshotNotFound(key tables.ResourceKey) *structs.Refusal {
	return refuse(structs.ReasonSnapshotNotFound, "there is no %v", key)
}

// noteFirstClaim lets the disk of a volume that waits for a claim be made, where that
// claim's node can reach it. Later placements, even of the same plan, see the choice.
func (tx *txn) noteFirstClaim(d *admission.Demand, n *tables.Node) {
	if old := d.Resource; old != nil && old.AwaitsClaim {
		r := *old
		tx.chooseTopology(&r, n)
		tx.reviewResource(old, &r, tx.Now)
	}
}

func (tx *txn) chooseTopology(r *tables.Resource, n *tables.Node) {
	r.AwaitsClaim, r.Since, r.Name = false, tx.Now, tx.newName(r)
	instance := n.Instance(r.Plugin)
	if len(instance.Spec.Topology) > 0 && admission.Reaches(instance, r.Request.Volume.Topologies) {
		r.Topology = instance.Spec.Topology
		tx.updateSpec(tx.Volume(r.Key.VolumeKey()), func(spec *structs.Volume) { spec.Topologies = []structs.Topology{r.Topology} })
	}
}

// forgetFirstClaim opens the choice of topology again if the claims have gone and storage
// has made nothing, or says that it is full. The next claim can then go to another zone.
func (tx *txn) forgetFirstClaim(key structs.VolumeKey) {
	old := tx.Resource(tables.VolumeResource(key))
	if old == nil || old.Ready || old.Deleting {
		return
	}
	chosen := old.Request.OnFirstClaim && !old.AwaitsClaim
	abandonable := old.Full && old.Step.Intent == tables.Idle
	if !chosen || old.Step.MayExist() && !abandonable || tx.firstClaim(key) != nil {
		return
	}
	r := *old
	if old.Step.MayExist() {
		tx.abandonCreate(old)
		r.ID = tx.NextSerial()
	}
	if tx.Format().KnowsLocalDisks() && r.Step.Failure != nil {
		const remembered = 8
		r.RefusedIn = append(slices.Clip(r.RefusedIn[max(0, len(r.RefusedIn)-remembered+1):]), r.Topology)
	}
	r.AwaitsClaim, r.Topology, r.HomeNode, r.Full, r.Step = true, nil, "", false, tables.Step{}
	tx.updateSpec(tx.Volume(key), func(spec *structs.Volume) { spec.Topologies = r.Request.Volume.Topologies })
	tx.followSource(&r)
	tx.PutResource(old, &r)
}

// abandonCreate hands a create that has found no room to a volume of its own, which is
// being deleted. Should storage have made the disk after all, it is then not leaked.
func (tx *txn) abandonCreate(old *tables.Resource) {
	spec := *tx.Volume(old.Key.VolumeKey()).Spec
	spec.ID = "abandoned-" + old.Name
	tx.PutVolume(nil, &tables.Volume{Spec: &spec, Status: structs.VolumeDeleting, AddedIndex: tx.Index})
	r := *old
	r.Key, r.Deleting, r.Since = tables.VolumeResource(spec.Key()), true, tx.Now
	tx.PutResource(nil, &r)
}

// firstClaim returns a claim that says where a volume's disk is to be made, or nil. From
// level 3 on only a holder does, so one plan can stop an allocation and place its successor elsewhere.
func (tx *txn) firstClaim(key structs.VolumeKey) *tables.Claim {
	if tx.Format().KnowsLocalDisks() {
		return tx.Usage(key).Holder
	}
	return tx.ClaimsOfVolume(key).First()
}
