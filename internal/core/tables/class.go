package tables

import (
	"github.com/volclaim/volclaim/internal/core/db"
	"github.com/volclaim/volclaim/structs"
)

// VolumeClass returns a class, or nil.
func (t *Tables) VolumeClass(name string) *structs.Class {
	return volumeClasses.Get(&t.view, newKey().str(name))
}

// VolumeClasses lists all classes by name.
func (t *Tables) VolumeClasses() db.Range[structs.Class] { return volumeClasses.Under(&t.view, nil) }

// PutVolumeClass writes a class.
func (tx *Txn) PutVolumeClass(from, to *structs.Class) { volumeClasses.write(tx, from, to) }

// MayHaveUnrecordedDisks reports whether nobody has accounted for a plugin's disks since the last restore.
func (t *Tables) MayHaveUnrecordedDisks(p *Plugin) bool { return p.AccountedIndex < t.RestoredIndex }
