package codec

import (
	"slices"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/structs"
)

// loader turns a snapshot's frames into tables.
//
// It refuses only rows that no transition can write, and that would panic, hide
// another row or take far more memory than bytes. The invariants are not its
// business: a state that breaks one must still load, or nobody could mend it.
type loader struct {
	tx   *tables.Txn
	rows int // so far, the meta included
}

func (l *loader) load(kind uint8, rows []byte) error {
	switch tx := l.tx; kind {
	case frameMeta:
		err := loadRows(l, rows, soundMeta, func(_, meta *tables.Meta) { tx.Meta = *meta })
		if err == nil && l.rows != 1 {
			return corrupt("it has %d meta rows, not one", l.rows)
		}
		return err
	case framePlugins:
		return loadRows(l, rows, soundPlugin, tx.PutPlugin)
	case frameNodes:
		return loadRows(l, rows, soundNode, tx.PutNode)
	case frameVolumes:
		return loadRows(l, rows, func(v *tables.Volume) bool { return soundSpec(v.Spec) }, tx.PutVolume)
	case frameAllocations:
		return loadRows(l, rows, soundAllocation, tx.PutAllocation)
	case frameClaims:
		return loadRows(l, rows, soundClaim, tx.PutClaim)
	default:
		return loadRows(l, rows, soundSite, tx.PutSite)
	}
}

func loadRows[R any](l *loader, rows []byte, sound func(*R) bool, put func(from, to *R)) error {
	for ; len(rows) > 0; l.rows++ {
		row := new(R)
		var err error
		if rows, err = decoder.UnmarshalFirst(rows, row); err != nil {
			return corrupt("%T: %v", *row, err)
		}
		if !sound(row) {
			return corrupt("a malformed %T", *row)
		}
		put(nil, row)
	}
	return nil
}

// finish returns the tables of a snapshot whose header gave that level.
func (l *loader) finish(level int) (*tables.Tables, error) {
	t := l.tx.Commit()
	if t.Level != level {
		return nil, corrupt("its header has format level %d, and its state %d", level, t.Level)
	}
	// Counting afterwards is much cheaper than a look-up before each insert.
	kept := 1 + count(t.Plugins()) + count(t.Nodes()) + count(t.Volumes()) +
		count(t.Allocations()) + count(t.Claims()) + count(t.Sites())
	if kept != l.rows {
		return nil, corrupt("%d of its rows repeat the key of another", l.rows-kept)
	}
	return t, nil
}

func count[R any](rows tables.Range[R]) (n int) {
	for range rows.All {
		n++
	}
	return n
}

func soundMeta(m *tables.Meta) bool {
	return !slices.ContainsFunc(m.Forced, func(f tables.Forced) bool { return f.Action == "" })
}

func soundPlugin(p *tables.Plugin) bool {
	return p.Spec.ID != "" && !slices.ContainsFunc(p.Controllers, func(c structs.Controller) bool { return c.ID == "" })
}

func soundNode(n *tables.Node) bool {
	return n.Ref.ID != "" && !slices.ContainsFunc(n.Instances, func(i tables.Instance) bool { return i.Spec.Plugin == "" })
}

func soundSpec(v *structs.Volume) bool {
	return v != nil && v.ID != "" && len(v.Capabilities) > 0 && !slices.Contains(v.Capabilities, structs.Capability{})
}

func soundAllocation(a *tables.Allocation) bool {
	return a.Spec.ID != "" && !slices.Contains(a.Revoked, structs.VolumeKey{})
}

func soundClaim(c *tables.Claim) bool {
	return c.Key.Allocation != "" && c.Standing <= tables.Past && soundStep(c.Mount)
}

func soundSite(s *tables.Site) bool {
	return soundSpec(s.Volume) && s.Phase <= tables.Released && soundStep(s.Attach) && soundStep(s.Stage) &&
		!slices.ContainsFunc(s.Mounts, func(m tables.LeftMount) bool { return m.TargetPath == "" || !soundStep(m.Mount) })
}

func soundStep(s tables.Step) bool { return s.Progress <= tables.Done && s.Intent <= tables.Down }
