package tables

import (
	"cmp"
	"fmt"
	"iter"
	"maps"
	"math"
	"reflect"
	"slices"

	"github.com/volclaim/volclaim/internal/core/db"
	"github.com/volclaim/volclaim/structs"
)

// Section is the part of a snapshot that one table has.
type Section interface {
	// Number stands for the table in a snapshot.
	Number() uint8

	// Rows yields a pointer to each row, to be encoded.
	Rows(*Tables) iter.Seq[any]

	// Decode reads rows until data is used up, and may run beside other calls. The
	// function that it returns gives them to a loader.
	Decode(data []byte, unmarshalFirst func(data []byte, row any) (rest []byte, _ error)) (add func(*Loader), _ error)

	restore(*Loader)
}

// sections is filled in as the tables are declared.
var sections = map[uint8]Section{}

// Sections returns the sections in the order in which a snapshot has them.
func Sections() []Section {
	return slices.SortedFunc(maps.Values(sections), func(a, b Section) int { return cmp.Compare(a.Number(), b.Number()) })
}

func (tb *table[R]) Number() uint8 { return tb.section }

func (tb *table[R]) Rows(t *Tables) iter.Seq[any] {
	return func(yield func(any) bool) {
		for row := range tb.Under(&t.view, nil).All {
			if tb.export != nil {
				row = tb.export(t, row)
			}
			if !yield(row) {
				return
			}
		}
	}
}

func (tb *table[R]) Decode(data []byte, unmarshalFirst func([]byte, any) ([]byte, error)) (func(*Loader), error) {
	var rows []*R
	for len(data) > 0 {
		row := new(R)
		var err error
		data, err = unmarshalFirst(data, row)
		switch {
		case err != nil:
			return nil, fmt.Errorf("%T: %w", *row, err)
		case !tb.sound(row):
			return nil, fmt.Errorf("a malformed %T", *row)
		case tb.share != nil:
			tb.share(row)
		}
		rows = append(rows, row)
	}
	return func(l *Loader) { tb.add(l, rows...) }, nil
}

// Loader gathers the rows of a snapshot. The zero value is ready to use.
type Loader struct {
	rows    [math.MaxUint8 + 1]any // by section, a slice of its rows
	counts  Counts
	builder *db.Builder
}

func (tb *table[R]) add(l *Loader, rows ...*R) { l.rows[tb.section] = append(tb.loaded(l), rows...) }

func (tb *table[R]) loaded(l *Loader) []*R {
	rows, _ := l.rows[tb.section].([]*R)
	return rows
}

// Tables indexes the rows, and keeps them. It also returns how many of them are hidden
// by another that has the same primary key.
func (l *Loader) Tables(meta Meta) (t *Tables, hidden int) {
	l.builder = schema.NewBuilder()
	for _, s := range Sections() {
		s.restore(l)
	}
	view, hidden := l.builder.View()
	return &Tables{Meta: meta, Counts: l.counts, view: view}, hidden
}

func (tb *table[R]) restore(l *Loader) {
	rows := tb.loaded(l)
	if tb.restored != nil {
		tb.restored(l, rows)
	}
	tb.Fill(l.builder, rows)
	if tb.count != nil {
		for _, row := range rows {
			tb.count(&l.counts, row, +1)
		}
	}
}

// withControllers returns a plugin as a snapshot has it.
func withControllers(t *Tables, stored *Plugin) *Plugin {
	p := *stored
	for c := range t.ControllersOf(p.Spec.ID).All {
		p.SnapshotControllers = append(p.SnapshotControllers, *c)
	}
	return &p
}

// restorePlugins makes the controllers rows of their own.
func restorePlugins(l *Loader, rows []*Plugin) {
	var all []*Controller
	for _, p := range rows {
		for i := range p.SnapshotControllers {
			all = append(all, &p.SnapshotControllers[i])
		}
		p.SnapshotControllers = nil
	}
	controllers.Fill(l.builder, all)
}

func restoreNodes(l *Loader, rows []*Node) {
	var links []*machineLink
	for _, n := range rows {
		n.derive()
		forMachinesOnlyOf(n, nil, func(link *machineLink) { links = append(links, link) })
	}
	machines.Fill(l.builder, links)
}

// withLeftMounts returns a site as a snapshot has it.
func withLeftMounts(_ *Tables, stored *Site) *Site {
	if stored.LeftoverMounts.Len() == 0 {
		return stored
	}
	s := *stored
	s.SnapshotMounts, s.LeftoverMounts = slices.Collect(stored.LeftoverMounts.All), nil
	return &s
}

func shareSite(s *Site) {
	ShareVolume(s.Volume)
	s.PublishContext = ShareMap(s.PublishContext)
}

// restoreSites makes each site point to its volume's specification, if it has an equal one.
func restoreSites(l *Loader, rows []*Site) {
	specs := make(map[Disk]*structs.Volume, len(volumes.loaded(l)))
	for _, v := range volumes.loaded(l) {
		specs[v.Disk()] = v.Spec
	}
	for _, s := range rows {
		if len(s.SnapshotMounts) > 0 {
			s.LeftoverMounts = &LeftMounts{front: s.SnapshotMounts}
		}
		s.SnapshotMounts = nil
		if spec := specs[s.Key().Disk()]; reflect.DeepEqual(spec, s.Volume) {
			s.Volume = spec
		}
	}
	siteGroups.Fill(l.builder, groupSites(rows))
}
