package state

import (
	"fmt"
	"slices"
	"strings"

	"github.com/volclaim/volclaim/internal/core/explain"
	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/structs"
)

func volumeNotFound(key structs.VolumeKey) *structs.Refusal {
	return refuse(structs.ReasonVolumeNotFound, "volume %q is not registered", key)
}

func (tx *txn) register(given structs.Volume) *structs.Refusal {
	key, spec := given.Key(), explain.CopyVolume(&given)
	spec.Namespace = key.Namespace
	if len(spec.Capabilities) == 0 {
		spec.Capabilities = []structs.Capability{{Mode: structs.SingleNodeWriter}}
	}
	for i, topology := range spec.Topologies {
		spec.Topologies[i] = canonicalTopology(topology)
	}

	old, v := tx.Volume(key), &tables.Volume{Spec: &spec, Status: structs.VolumeActive}
	if old != nil && old.Disk() != v.Disk() {
		return refuse(structs.ReasonInvalid, "volume %q is disk %q of plugin %q, and that cannot change; deregister it first",
			key, old.Spec.ExternalID, old.Spec.Plugin)
	}
	if twin := tx.VolumeOfDisk(v.Disk()); twin != old {
		return refuse(structs.ReasonDuplicateExternalID, "volume %q cannot be disk %q of plugin %q: volume %q is that disk",
			key, spec.ExternalID, spec.Plugin, twin.Spec.Key())
	}
	if old != nil {
		v.Status = old.Status
		if c := tx.claimOutside(old, spec.Capabilities); c != nil {
			return refuse(structs.ReasonInUse, "volume %q cannot drop %s while it is used so by %s",
				key, c.Capability, nameClaims([]*tables.Claim{c}))
		}
	}
	tx.PutVolume(old, v)
	return nil
}

// claimOutside returns a claim of v whose capability is not one of these, or nil.
func (tx *txn) claimOutside(v *tables.Volume, capabilities []structs.Capability) *tables.Claim {
	dropped := func(c structs.Capability) bool { return !slices.Contains(capabilities, c) }
	if slices.ContainsFunc(v.Spec.Capabilities, dropped) {
		for c := range tx.ClaimsOfVolume(v.Spec.Key()).All {
			if dropped(c.Capability) {
				return c
			}
		}
	}
	return nil
}

func (tx *txn) setPaused(key structs.VolumeKey, status structs.VolumeStatus) *structs.Refusal {
	old := tx.Volume(key.Canonical())
	switch {
	case old == nil:
		return volumeNotFound(key)
	case old.Status == structs.VolumeDeregistering:
		return refuse(structs.ReasonVolumeUnavailable, "volume %q is deregistering, and cannot be paused or resumed", key)
	case old.Status != status:
		tx.PutVolume(old, &tables.Volume{Spec: old.Spec, Status: status})
	}
	return nil
}

// deregister never drops a record: the volume goes once its claims have.
func (tx *txn) deregister(cmd structs.Deregister) *structs.Refusal {
	key := cmd.Volume.Canonical()
	old := tx.Volume(key)
	if old == nil {
		return volumeNotFound(key)
	}
	if cmd.Force != nil {
		if refusal := tx.force(structs.ForceRelease{Volume: key, Decision: *cmd.Force}); refusal != nil {
			return refusal
		}
		tx.recordForced(structs.ActionForceDeregister, key, "", *cmd.Force)
	}
	live := slices.DeleteFunc(tx.ClaimsOfVolume(key).List(), func(c *tables.Claim) bool { return c.Standing == tables.Past })
	if len(live) > 0 {
		return refuse(structs.ReasonInUse, "volume %q cannot be deregistered while it is claimed by %s", key, nameClaims(live))
	}
	tx.PutVolume(old, &tables.Volume{Spec: old.Spec, Status: structs.VolumeDeregistering})
	tx.freed.add(key)
	return nil
}

func (tx *txn) finishDeregistration(key structs.VolumeKey) {
	if v := tx.Volume(key); v != nil && v.Status == structs.VolumeDeregistering && tx.ClaimsOfVolume(key).First() == nil {
		tx.PutVolume(v, nil)
	}
}

func nameClaims(claims []*tables.Claim) string {
	const shown = 10
	var names []string
	for _, c := range claims[:min(shown, len(claims))] {
		names = append(names, fmt.Sprintf("allocation %q on node %q", c.Key.Allocation, c.Node.ID))
	}
	if len(claims) > shown {
		names = append(names, fmt.Sprintf("and %d more", len(claims)-shown))
	}
	return strings.Join(names, ", ")
}
