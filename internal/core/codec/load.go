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
		return loadRows(l, rows, soundPlugin, l.putPlugin)
	case frameNodes:
		return loadRows(l, rows, soundNode, tx.PutNode)
	case frameVolumes:
		return loadRows(l, rows, func(v *tables.Volume) bool { return soundSpec(v.Spec) }, tx.PutVolume)
	case frameAllocations:
		return loadRows(l, rows, soundAllocation, tx.PutAllocation)
	case frameClaims:
		return loadRows(l, rows, soundClaim, tx.PutClaim)
	case frameSites:
		return loadRows(l, rows, soundSite, tx.PutSite)
	case frameResources:
		return loadRows(l, rows, soundResource, tx.PutResource)
	case frameFindings:
		return loadRows(l, rows, func(f *tables.Finding) bool { return f.Kind != "" }, tx.PutFinding)
	case frameDeletions:
		return loadRows(l, rows, func(d *tables.Deletion) bool { return d.Index != 0 }, tx.PutDeletion)
	}
	return corrupt("a frame of kind %d has no rows", kind)
}

// putPlugin gives the plugin's controllers their own rows.
func (l *loader) putPlugin(_, p *tables.Plugin) {
	for i := range p.SnapshotControllers {
		l.tx.PutController(nil, &p.SnapshotControllers[i])
	}
	p.SnapshotControllers = nil
	l.tx.PutPlugin(nil, p)
}

func loadRows[R any](l *loader, rows []byte, sound func(*R) bool, put func(from, to *R)) error {
	for ; len(rows) > 0; l.rows++ {
		row := new(R)
		var err error
		rows, err = decoder.UnmarshalFirst(rows, row)
		if err != nil {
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
		count(t.Allocations()) + count(t.Claims()) + count(t.Sites()) +
		count(t.Resources()) + count(t.Findings()) + count(t.Deletions())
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
	last := ""
	for _, c := range p.SnapshotControllers {
		if c.ID <= last || c.Plugin != p.Spec.ID {
			return false
		}
		last = c.ID
	}
	return p.Spec.ID != ""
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
	return c.Key.Allocation != "" && slices.Contains(standings, c.Standing) && soundStep(c.Mount)
}

func soundSite(s *tables.Site) bool {
	unsound := func(m tables.LeftMount) bool { return m.TargetPath == "" || !soundStep(m.Mount) }
	return soundSpec(s.Volume) && slices.Contains(phases, s.Phase) && soundStep(s.Attach) && soundStep(s.Stage) &&
		!slices.ContainsFunc(s.Mounts, unsound) && !slices.ContainsFunc(s.Former, unsound)
}

func soundResource(r *tables.Resource) bool {
	registered := r.Name == "" && r.Ready && !r.Key.Snapshot
	return r.Key.ID != "" && (registered || r.Request != nil) && soundStep(r.Step) && soundStep(r.Expand)
}

func soundStep(s tables.Step) bool {
	return slices.Contains(progresses, s.Progress) && slices.Contains(directions, s.Intent) && slices.Contains(directions, s.Repeat)
}

var (
	standings  = []tables.Standing{tables.Holder, tables.Leaving, tables.Past}
	phases     = []tables.Phase{tables.InUse, tables.TearingDown, tables.Released}
	progresses = []tables.Progress{tables.Undone, tables.Maybe, tables.Done}
	directions = []tables.Direction{tables.Idle, tables.Up, tables.Down}
)
