package state

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/volclaim/volclaim/internal/core/explain"
	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/structs"
)

func volumeNotFound(key structs.VolumeKey) *structs.Refusal {
	return refuse(structs.ReasonVolumeNotFound, "volume %q is not registered", key)
}

// canonicalVolume returns a copy with its defaults spelled out.
func (tx *txn) canonicalVolume(given structs.Volume) *structs.Volume {
	spec := explain.CopyVolume(&given)
	spec.Namespace, spec.Bytes = given.Key().Namespace, 0
	if len(spec.Capabilities) == 0 {
		spec.Capabilities = []structs.Capability{{Mode: structs.SingleNodeWriter}}
	}
	spec.Topologies = tx.canonicalTopologies(spec.Topologies)
	tables.ShareVolume(&spec)
	return &spec
}

func (tx *txn) canonicalTopologies(topologies []structs.Topology) []structs.Topology {
	canonical := slices.Clone(topologies)
	for i, topology := range canonical {
		canonical[i] = tx.canonicalTopology(topology)
	}
	return canonical
}

// canonicalTopology returns a copy with its keys in lower case.
func (tx *txn) canonicalTopology(t structs.Topology) structs.Topology {
	if len(t) == 0 {
		return nil
	}
	fold := strings.ToLower
	if tx.Format().FoldsASCIIOnly() {
		fold = lowerASCII
	}
	folded := make(structs.Topology, len(t))
	for _, key := range slices.Sorted(maps.Keys(t)) {
		folded[fold(key)] = t[key]
	}
	return folded
}

func lowerASCII(s string) string {
	return strings.Map(func(r rune) rune {
		if 'A' <= r && r <= 'Z' {
			return r - 'A' + 'a'
		}
		return r
	}, s)
}

func (tx *txn) register(cmd structs.Register) *structs.Refusal {
	spec := tx.canonicalVolume(structs.Volume(cmd))
	key := spec.Key()
	old, v := tx.Volume(key), &tables.Volume{Spec: spec, Status: structs.VolumeActive}
	if old != nil && old.Spec.ExternalID == "" {
		if refusal := tx.supplyDisk(old, v.Disk()); refusal != nil {
			return refusal
		}
		old = tx.Volume(key)
	}
	twin := tx.VolumeOfDisk(v.Disk())
	switch {
	case old != nil && old.Disk() != v.Disk():
		return refuse(structs.ReasonInvalid, "volume %q is disk %q of plugin %q, and that cannot change; deregister it first",
			key, old.Spec.ExternalID, old.Spec.Plugin)
	case twin != old:
		return duplicateDisk(key, twin)
	}
	if old == nil {
		if tx.Format().Provisions() {
			v.AddedIndex = tx.Index
		}
		tx.PutVolume(nil, v)
		tx.dropFindings(v.Disk())
		tx.noteSize(v, cmd.Bytes)
		return nil
	}

	if refusal := tx.checkCapabilities(old, spec.Capabilities); refusal != nil {
		return refusal
	}
	*v = *old
	v.Spec = spec
	tx.PutVolume(old, v)
	tx.wakeSites(tx.UnfinishedOfDisk(v.Disk()).List()) // the change may correct what fails there
	tx.freed.add(key)                                  // and new topologies may bring a created disk within reach
	tx.wakeDisk(v.Disk())                              // or show which controller has it
	tx.noteSize(v, cmd.Bytes)
	return nil
}

func duplicateDisk(key structs.VolumeKey, twin *tables.Volume) *structs.Refusal {
	return refuse(structs.ReasonDuplicateExternalID, "volume %q cannot be disk %q of plugin %q: volume %q is that disk",
		key, twin.Spec.ExternalID, twin.Spec.Plugin, twin.Spec.Key())
}

// updateSpec changes a volume's specification. Sites share the old one, so it is copied.
func (tx *txn) updateSpec(old *tables.Volume, update func(*structs.Volume)) {
	v := *old
	v.Spec = new(*old.Spec)
	update(v.Spec)
	tx.PutVolume(old, &v)
}

// checkCapabilities refuses to take a capability from a volume while a claim has it.
func (tx *txn) checkCapabilities(v *tables.Volume, capabilities []structs.Capability) *structs.Refusal {
	dropped := func(c structs.Capability) bool { return !slices.Contains(capabilities, c) }
	if !slices.ContainsFunc(v.Spec.Capabilities, dropped) {
		return nil
	}
	for c := range tx.ClaimsOfVolume(v.Spec.Key()).All {
		if dropped(c.Capability) {
			return refuse(structs.ReasonInUse, "volume %q cannot drop %s while it is used so by %s",
				v.Spec.Key(), c.Capability, nameClaims([]*tables.Claim{c}))
		}
	}
	return nil
}

func (tx *txn) pause(cmd structs.Pause) *structs.Refusal {
	return tx.setPaused(structs.VolumeKey(cmd), structs.VolumePaused)
}

func (tx *txn) resume(cmd structs.Resume) *structs.Refusal {
	return tx.setPaused(structs.VolumeKey(cmd), structs.VolumeActive)
}

func (tx *txn) setPaused(key structs.VolumeKey, status structs.VolumeStatus) *structs.Refusal {
	old := tx.Volume(key.Canonical())
	switch {
	case old == nil:
		return volumeNotFound(key)
	case old.Status == structs.VolumeDeregistering || old.Status == structs.VolumeDeleting:
		return refuse(structs.ReasonVolumeUnavailable, "volume %q is %s, and cannot be paused or resumed", key, old.Status)
	case old.Status != status:
		tx.PutVolume(old, old.WithStatus(status))
	}
	return nil
}

// deregister never drops a record: the volume goes once its claims have. Its disk stays.
func (tx *txn) deregister(cmd structs.Deregister) *structs.Refusal {
	key := cmd.Volume.Canonical()
	old, r := tx.Volume(key), tx.Resource(tables.VolumeResource(key))
	switch {
	case old == nil:
		return volumeNotFound(key)
	case old.Status == structs.VolumeDeleting:
		return refuse(structs.ReasonVolumeUnavailable, "volume %q is being deleted, and goes once its disk has", key)
	case r != nil && !r.Ready && r.Step.MayExist():
		return refuse(structs.ReasonInUse,
			"volume %q cannot be deregistered while storage may be making its disk, which would then have no record; wait, or delete it", key)
	case r != nil && r.MayYetModify():
		return refuse(structs.ReasonInUse, "volume %q cannot be deregistered while storage may be modifying its disk; wait, or cancel that and wait", key)
	}
	if refusal := cmp.Or(tx.checkNoCopy(tables.VolumeResource(key), "deregistered"), tx.callOffRollback(old, "deregistered")); refusal != nil {
		return refusal
	}
	before := tx.Save()
	if cmd.Force != nil {
		if refusal := tx.force(structs.ForceRelease{Volume: key, Decision: *cmd.Force}); refusal != nil {
			return refusal
		}
	}
	if refusal := tx.checkUnclaimed(key, "deregistered"); refusal != nil {
		return refusal
	}
	if old.Status != structs.VolumeDeregistering {
		old = tx.Volume(key) // it may have been written since
		tx.PutVolume(old, old.WithStatus(structs.VolumeDeregistering))
	}
	tx.shrunk.add(key)
	if cmd.Force != nil {
		tx.recordIfChanged(before, tables.Forced{Action: structs.ActionForceDeregister, Volume: key}, *cmd.Force)
	}
	if cmd.Decision != nil {
		tx.recordIfChanged(before, tables.Forced{Action: structs.ActionDeregister, Volume: key}, *cmd.Decision)
	}
	return nil
}

// checkUnclaimed refuses to take a volume away while it has a claim that is not past.
func (tx *txn) checkUnclaimed(key structs.VolumeKey, done string) *structs.Refusal {
	live := slices.DeleteFunc(tx.ClaimsOfVolume(key).List(), func(c *tables.Claim) bool { return c.Standing == tables.Past })
	if len(live) > 0 {
		return refuse(structs.ReasonInUse, "volume %q cannot be %s while it is claimed by %s", key, done, nameClaims(live))
	}
	return nil
}

func (tx *txn) finishDeregistration(key structs.VolumeKey) {
	v := tx.Volume(key)
	if v != nil && v.Status == structs.VolumeDeregistering && tx.ClaimsOfVolume(key).First() == nil {
		tx.removeVolume(v)
	}
}

// removeVolume drops a volume that has no claim, and all that is filed under it. Its
// leftovers stay, and keep its last secret reference.
func (tx *txn) removeVolume(v *tables.Volume) {
	tx.PutVolume(v, nil)
	tx.PutLabels(volumeLabels(v.Spec.Key()), nil)
	if r := tx.Resource(tables.VolumeResource(v.Spec.Key())); r != nil {
		tx.PutResource(r, nil)
	}
	tx.dropFindings(v.Disk())
	if !tx.Format().AppliesCorrections() {
		return
	}
	for _, old := range tx.UnfinishedOfDisk(v.Disk()).List() {
		if old.Volume.SecretRef != v.Spec.SecretRef {
			site := old.Clone()
			site.Volume = new(*old.Volume)
			site.Volume.SecretRef = v.Spec.SecretRef
			tx.putSite(old, site)
		}
	}
}

func nameClaims(claims []*tables.Claim) string {
	return firstFew(claims, func(c *tables.Claim) string {
		return fmt.Sprintf("allocation %q on node %q", c.Key.Allocation, c.Node.ID)
	})
}

// firstFew names the start of a list, and counts the rest.
func firstFew[T any](all []T, name func(T) string) string {
	const shown = 10
	var names []string
	for _, one := range all[:min(shown, len(all))] {
		names = append(names, name(one))
	}
	if len(all) > shown {
		names = append(names, fmt.Sprintf("and %d more", len(all)-shown))
	}
	return strings.Join(names, ", ")
}
