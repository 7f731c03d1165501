package codec

import (
	"cmp"
	"runtime"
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
	rows  tables.Rows
	metas []*tables.Meta

	// decoding has the frames that are being decoded, oldest first. Each function
	// waits for its frame, and adds the rows.
	decoding []func() error
}

// load takes the next frame. Its error may be that of an earlier one.
func (l *loader) load(kind uint8, data []byte) error {
	var add func() error
	switch rows := &l.rows; kind {
	case frameMeta:
		add = decodeRows(data, &l.metas, soundMeta, nil)
	case framePlugins:
		add = decodeRows(data, &rows.Plugins, soundPlugin, nil)
	case frameNodes:
		add = decodeRows(data, &rows.Nodes, soundNode, nil)
	case frameVolumes:
		add = decodeRows(data, &rows.Volumes, soundVolume, func(v *tables.Volume) { tables.ShareVolume(v.Spec) })
	case frameAllocations:
		add = decodeRows(data, &rows.Allocations, soundAllocation, func(a *tables.Allocation) { tables.ShareAllocation(&a.Spec) })
	case frameClaims:
		add = decodeRows(data, &rows.Claims, soundClaim, nil)
	case frameSites:
		add = decodeRows(data, &rows.Sites, soundSite, func(s *tables.Site) {
			tables.ShareVolume(s.Volume)
			s.PublishContext = tables.ShareMap(s.PublishContext)
		})
	case frameResources:
		add = decodeRows(data, &rows.Resources, soundResource, nil)
	case frameFindings:
		add = decodeRows(data, &rows.Findings, func(f *tables.Finding) bool { return f.Kind != "" }, nil)
	case frameDeletions:
		add = decodeRows(data, &rows.Deletions, func(d *tables.Deletion) bool { return d.Index != 0 }, nil)
	default:
		return corrupt("a frame of kind %d has no rows", kind)
	}
	l.decoding = append(l.decoding, add)
	return l.await(2 * runtime.GOMAXPROCS(0))
}

// await waits until no more than so many frames are being decoded. After an error, none is.
func (l *loader) await(frames int) (err error) {
	for len(l.decoding) > frames {
		err, l.decoding = cmp.Or(err, l.decoding[0]()), l.decoding[1:]
		if err != nil {
			frames = 0
		}
	}
	return err
}

// decodeRows decodes a frame on a goroutine of its own. The function that it returns
// waits for that, and appends the rows to a table. share may be nil.
func decodeRows[R any](data []byte, table *[]*R, sound func(*R) bool, share func(*R)) func() error {
	var rows []*R
	done := make(chan error, 1)
	go func() {
		for len(data) > 0 {
			row := new(R)
			var err error
			data, err = decoder.UnmarshalFirst(data, row)
			switch {
			case err != nil:
				done <- corrupt("%T: %v", *row, err)
				return
			case !sound(row):
				done <- corrupt("a malformed %T", *row)
				return
			case share != nil:
				share(row)
			}
			rows = append(rows, row)
		}
		done <- nil
	}()
	return func() error {
		err := <-done
		*table = append(*table, rows...)
		return err
	}
}

// finish returns the tables of a snapshot whose header gave that level. Every frame
// has been awaited.
func (l *loader) finish(level int) (*tables.Tables, error) {
	if len(l.metas) != 1 {
		return nil, corrupt("it has %d meta rows, not one", len(l.metas))
	}
	l.rows.Meta = *l.metas[0]
	if l.rows.Meta.Level != level {
		return nil, corrupt("its header has format level %d, and its state %d", level, l.rows.Meta.Level)
	}
	for _, p := range l.rows.Plugins { // in the tables, controllers are rows of their own
		for i := range p.SnapshotControllers {
			l.rows.Controllers = append(l.rows.Controllers, &p.SnapshotControllers[i])
		}
		p.SnapshotControllers = nil
	}
	t, hidden := tables.Build(l.rows)
	if hidden > 0 {
		return nil, corrupt("%d of its rows repeat the key of another", hidden)
	}
	return t, nil
}

func soundMeta(m *tables.Meta) bool {
	return !slices.ContainsFunc(m.Forced, func(f *tables.Forced) bool { return f == nil || f.Action == "" })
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

func soundVolume(v *tables.Volume) bool { return soundSpec(v.Spec) }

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
