package tables

import (
	"maps"

	"github.com/volclaim/volclaim/internal/core/db"
	"github.com/volclaim/volclaim/structs"
)

// LabelsKey names a volume, a snapshot or an allocation.
type LabelsKey struct {
	Resource   ResourceKey `cbor:"1,keyasint,omitempty"`
	Allocation string      `cbor:"2,keyasint,omitempty"`
}

// Labeled holds the labels of one record. They are rows of their own, so that a record
// without any pays nothing for them.
//
// Invariant: the record exists, and Labels is not empty.
type Labeled struct {
	Key    LabelsKey      `cbor:"1,keyasint,omitempty"`
	Labels structs.Labels `cbor:"2,keyasint,omitempty"`
}

// Labeled returns the row with a record's labels, or nil.
func (t *Tables) Labeled(k LabelsKey) *Labeled {
	if t.Counts.Labeled == 0 {
		return nil
	}
	return labels.Get(&t.view, newKey().labels(k))
}

// AllLabeled lists the labels of all records.
func (t *Tables) AllLabeled() db.Range[Labeled] { return labels.Under(&t.view, nil) }

// Labels returns a record's labels, which must not be changed.
func (t *Tables) Labels(k LabelsKey) structs.Labels {
	if row := t.Labeled(k); row != nil {
		return row.Labels
	}
	return nil
}

// Has reports whether the record exists.
func (t *Tables) Has(k LabelsKey) bool {
	switch {
	case k.Allocation != "":
		return t.Allocation(k.Allocation) != nil
	case k.Resource.Snapshot:
		return t.Resource(k.Resource) != nil
	}
	return t.Volume(k.Resource.VolumeKey()) != nil
}

// PutLabels replaces all of a record's labels.
func (tx *Txn) PutLabels(k LabelsKey, all structs.Labels) {
	switch old := tx.Labeled(k); {
	case maps.Equal(tx.Labels(k), all):
	case len(all) == 0:
		labels.write(tx, old, nil)
	default:
		labels.write(tx, old, &Labeled{k, ShareMap(all)})
	}
}
