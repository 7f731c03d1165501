package tables

import (
	"encoding/binary"
	"strings"

	"github.com/volclaim/volclaim/internal/core/db"
	"github.com/volclaim/volclaim/structs"
)

// key is an index key or a prefix of one. Each string ends in a NUL, which
// valid input never holds, so a prefix matches whole fields only.
type key []byte

// newKey has room for three ordinary IDs. That room is on the caller's stack, unless
// the key outlives the call.
func newKey() key { return make(key, 0, 128) }

func keyFunc[R any](f func(empty key, row *R) key) db.KeyFunc[R] {
	return func(empty db.Key, row *R) db.Key { return f(empty, row) }
}

// str makes a NUL, which only a query can have, match nothing.
func (k key) str(s string) key {
	if strings.IndexByte(s, 0) >= 0 {
		s = "\xff"
	}
	return append(append(k, s...), 0)
}

func (k key) num(n uint64) key  { return binary.BigEndian.AppendUint64(k, n) }
func (k key) class(c uint8) key { return append(k, c) }

func (k key) flag(set bool) key {
	if set {
		return k.class(1)
	}
	return k.class(0)
}

func (k key) resource(r ResourceKey) key { return k.flag(r.Snapshot).str(r.Namespace).str(r.ID) }

func (k key) volume(v structs.VolumeKey) key { return k.str(v.Namespace).str(v.ID) }
func (k key) node(n NodeRef) key             { return k.str(n.ID).num(n.Incarnation) }
func (k key) disk(d Disk) key                { return k.str(d.Plugin).str(d.ExternalID) }
func (k key) machine(m Machine) key          { return k.str(m.Plugin).str(m.ExternalNodeID) }
func (k key) site(s SiteKey) key             { return k.machine(s.Machine()).str(s.ExternalID) }

func (k key) claim(c structs.ClaimKey) key {
	return k.str(c.Allocation).volume(c.Volume).num(c.Generation)
}

func (k key) finding(f *Finding) key {
	k = k.disk(f.Disk()).str(string(f.Kind)).str(f.ExternalNodeID)
	if f.Mount != nil {
		k = k.str(f.Node).str(f.Mount.Spec.TargetPath)
	} else if f.OfNode() {
		k = k.str(f.Node)
	}
	return k
}

func (k key) labels(l LabelsKey) key { return k.str(l.Allocation).resource(l.Resource) }
