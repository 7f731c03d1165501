package tables

import (
	"bytes"
	"cmp"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/hashicorp/go-memdb"

	"github.com/volclaim/volclaim/structs"
)

// Rows is a whole state, without its indexes.
type Rows struct {
	Meta        Meta
	Plugins     []*Plugin
	Controllers []*Controller
	Nodes       []*Node
	Volumes     []*Volume
	Allocations []*Allocation
	Claims      []*Claim
	Sites       []*Site
	Resources   []*Resource
	Findings    []*Finding
	Deletions   []*Deletion
}

// Build indexes rows, and keeps them. It gives the same tables as putting each
// row in turn, in a fraction of the time. It also returns how many of the rows
// are hidden by another that has the same primary key.
func Build(rows Rows) (t *Tables, hidden int) {
	b := &builder{trees: *emptyTrees}
	t = &Tables{Meta: rows.Meta, trees: &b.trees}
	t.Counts = Counts{Nodes: len(rows.Nodes), Resources: len(rows.Resources), Findings: len(rows.Findings)}

	claimTable.build(b, rows.Claims)
	allocationTable.build(b, rows.Allocations)
	volumeTable.build(b, rows.Volumes)
	pluginTable.build(b, rows.Plugins)
	controllerTable.build(b, rows.Controllers)
	resourceTable.build(b, rows.Resources)
	findingTable.build(b, rows.Findings)
	deletionTable.build(b, rows.Deletions)

	shareSpecs(rows.Volumes, rows.Sites)
	siteTable.build(b, rows.Sites)
	siteGroupTable.build(b, groupSites(rows.Sites))

	var links []*machineLink
	for _, n := range rows.Nodes {
		n.derive()
		forMachinesOnlyOf(n, nil, func(l *machineLink) { links = append(links, l) })
	}
	nodeTable.build(b, rows.Nodes)
	b.running.Go(func() { b.trees[machines.slot], _ = machines.build(links) })

	for _, c := range rows.Claims {
		t.Counts.add(c, +1)
	}
	b.running.Wait()
	return t, int(b.hidden.Load())
}

// shareSpecs makes each site point to its volume's specification, if it has an equal one.
func shareSpecs(volumes []*Volume, sites []*Site) {
	specs := make(map[Disk]*structs.Volume, len(volumes))
	for _, v := range volumes {
		specs[v.Disk()] = v.Spec
	}
	for _, s := range sites {
		if spec := specs[s.Key().Disk()]; reflect.DeepEqual(spec, s.Volume) {
			s.Volume = spec
		}
	}
}

// builder fills each tree on a goroutine of its own.
type builder struct {
	trees   [indexCount]tree
	running sync.WaitGroup
	hidden  atomic.Int64
}

func (tb table[R]) build(b *builder, rows []*R) {
	for _, ix := range tb {
		b.running.Go(func() {
			built, hidden := ix.build(rows)
			b.trees[ix.slot] = built
			if ix == tb[0] {
				b.hidden.Add(int64(hidden))
			}
		})
	}
}

// build inserts rows in the order of their keys, so that each insert finds its path
// copied already. Of the rows that share a key, the last hides the others.
func (ix *index[R]) build(rows []*R) (_ tree, hidden int) {
	type place struct {
		key key
		row int
	}
	var places []place
	for i, row := range rows {
		if k := ix.key(row); k != nil {
			places = append(places, place{k, i})
		}
	}
	slices.SortFunc(places, func(a, b place) int { return cmp.Or(bytes.Compare(a.key, b.key), a.row-b.row) })

	// memdb asks for the key of each row twice, and fetching the row from memory again
	// would take a third as long as the insert. So while it is built, it is told.
	var known key
	built := newTree(func(row any) key {
		if known != nil {
			return known
		}
		return ix.key(row.(*R))
	}).write(func(txn *memdb.Txn) {
		for _, p := range places {
			if bytes.Equal(p.key, known) {
				hidden++
			}
			known = p.key
			must(txn.Insert(treeTable, rows[p.row]))
		}
	})
	known = nil
	return built, hidden
}
