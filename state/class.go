package state

import (
	"cmp"
	"maps"

	"github.com/volclaim/volclaim/internal/core/admission"
	"github.com/volclaim/volclaim/internal/core/explain"
	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/structs"
)

// copyClass returns a copy that shares nothing with c.
func copyClass(c *structs.Class) structs.Class {
	class, options := *c, explain.CopyVolume(&structs.Volume{Capabilities: c.Capabilities, Topologies: c.Topologies, MountFlags: c.MountFlags})
	class.Capabilities, class.Topologies, class.MountFlags = options.Capabilities, options.Topologies, options.MountFlags
	class.Parameters = maps.Clone(c.Parameters)
	return class
}

// upsertClass does not ask for the plugin, so that a host can state its classes before any node has joined.
func (tx *txn) upsertClass(cmd structs.UpsertClass) {
	old, class := tx.VolumeClass(cmd.Name), copyClass((*structs.Class)(&cmd))
	tx.PutVolumeClass(old, &class)
	tx.askForCapacity(class.Plugin, class.Parameters)
}

func (tx *txn) deleteClass(cmd structs.DeleteClass) {
	if old := tx.VolumeClass(cmd.Name); old != nil {
		tx.PutVolumeClass(old, nil)
	}
}

// withClass fills in what a create leaves to its class, if it names one.
func (tx *txn) withClass(c structs.CreateVolume) (structs.CreateVolume, *structs.Refusal) {
	if c.Class == "" {
		return c, nil
	}
	class, v := tx.VolumeClass(c.Class), &c.Volume
	switch {
	case class == nil:
		return c, refuse(structs.ReasonClassNotFound, "volume %q cannot be created: there is no class %q", v.Key(), c.Class)
	case v.Plugin != "" && v.Plugin != class.Plugin:
		return c, refuse(structs.ReasonInvalid, "volume %q cannot be of plugin %q: class %q is of plugin %q", v.Key(), v.Plugin, c.Class, class.Plugin)
	case c.Bytes == 0 && c.MaxBytes > 0 && c.MaxBytes < class.Bytes:
		return c, refuse(structs.ReasonInvalid, "volume %q cannot have at most %d bytes: class %q has %d", v.Key(), c.MaxBytes, c.Class, class.Bytes)
	}
	v.Plugin, v.FSType, v.SecretRef = class.Plugin, cmp.Or(v.FSType, class.FSType), cmp.Or(v.SecretRef, class.SecretRef)
	v.Capabilities, v.Topologies = listOr(v.Capabilities, class.Capabilities), listOr(v.Topologies, class.Topologies)
	v.MountFlags, c.Bytes = listOr(v.MountFlags, class.MountFlags), cmp.Or(c.Bytes, class.Bytes)
	if len(c.Parameters) == 0 {
		c.Parameters = class.Parameters
	}
	return c, nil
}

func listOr[L ~[]E, E any](given, otherwise L) L {
	if len(given) > 0 {
		return given
	}
	return otherwise
}

// createFromClasses adds the volumes that an allocation asks for by class, and that do not exist.
// Each awaits its first claim, which the same command makes.
func (tx *txn) createFromClasses(a structs.Allocation, requests []structs.VolumeRequest) *structs.Refusal {
	for _, create := range admission.Creates(&tx.Tables, a, requests) {
		if refusal := cmp.Or(checkDerivedName(create.Volume.Key()), tx.createVolume(create)); refusal != nil {
			return refusal
		}
		// A backup lacks the volumes that were added so after it, and their next placement looks the same.
		if old := tx.Resource(tables.VolumeResource(create.Volume.Key())); tx.MayHaveUnrecordedDisks(tx.Plugin(old.Plugin)) {
			r := *old
			r.Restored, r.MayHaveDisk = true, true
			tx.PutResource(old, &r)
		}
	}
	return nil
}

// checkDerivedName refuses a name that the store has made longer, and that no command could give any more.
func checkDerivedName(key structs.VolumeKey) *structs.Refusal {
	if len(key.ID) > structs.MaxIDBytes {
		return refuse(structs.ReasonInvalid, "volume %.64q would have an ID of %d bytes, over the limit of %d", key, len(key.ID), structs.MaxIDBytes)
	}
	return nil
}
