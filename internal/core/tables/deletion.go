package tables

import "github.com/volclaim/volclaim/internal/core/db"

// keptDeletions bounds what a host that never syncs pays for deletions.
const keptDeletions = 4096

// Deletion notes that a node or an allocation was deleted, so that a sync whose
// lists are older does not bring it back.
type Deletion struct {
	// Slot is its place in a ring of keptDeletions rows.
	Slot  uint64 `cbor:"1,keyasint,omitempty"`
	Index uint64 `cbor:"2,keyasint,omitempty"`

	// One of these is set.
	Node       string `cbor:"3,keyasint,omitempty"`
	Allocation string `cbor:"4,keyasint,omitempty"`
}

// Deletions lists the deletions that are remembered by name.
func (t *Tables) Deletions() db.Range[Deletion] { return deletions.Under(&t.view, nil) }

// NoteDeletion remembers d. Of the one that makes room for it, only the index is kept.
func (tx *Txn) NoteDeletion(d Deletion) {
	d.Slot, d.Index = tx.DeletionCount%keptDeletions, tx.Index
	tx.DeletionCount++
	oldest := deletions.Find(&tx.view, &d)
	if oldest != nil {
		tx.NoteNamelessDeletion(*oldest)
	}
	tx.PutDeletion(oldest, &d)
}

// NoteNamelessDeletion remembers only that something of d's kind was deleted at its index.
func (tx *Txn) NoteNamelessDeletion(d Deletion) {
	if d.Node != "" {
		tx.NodeDeletedIndex = d.Index
	} else {
		tx.AllocationDeletedIndex = d.Index
	}
}
