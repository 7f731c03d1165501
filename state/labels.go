package state

import (
	"maps"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/structs"
)

func volumeLabels(k structs.VolumeKey) tables.LabelsKey {
	return tables.LabelsKey{Resource: tables.VolumeResource(k)}
}

func (tx *txn) setLabels(cmd structs.SetLabels) *structs.Refusal {
	var key tables.LabelsKey
	var absent *structs.Refusal
	switch {
	case cmd.Volume.ID != "":
		key, absent = volumeLabels(cmd.Volume), volumeNotFound(cmd.Volume)
	case cmd.Snapshot.ID != "":
		key.Resource = tables.SnapshotResource(cmd.Snapshot)
		absent = snapshotNotFound(key.Resource)
	default:
		key.Allocation, absent = cmd.Allocation, refuse(structs.ReasonInvalid, "allocation %q is unknown", cmd.Allocation)
	}
	if !tx.Has(key) {
		return absent
	}
	labels := structs.Labels{}
	maps.Copy(labels, tx.Labels(key))
	maps.Copy(labels, cmd.Set)
	for _, name := range cmd.Remove {
		delete(labels, name)
	}
	if len(labels) > structs.MaxLabels {
		return refuse(structs.ReasonInvalid, "that would make %d labels on one record, over the limit of %d", len(labels), structs.MaxLabels)
	}
	tx.PutLabels(key, labels)
	return nil
}
