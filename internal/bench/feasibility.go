package main

import (
	"fmt"
	"runtime"

	"github.com/hashicorp/go-memdb"

	"github.com/volclaim/volclaim/scheduler"
	"github.com/volclaim/volclaim/structs"
)

type bareRow struct{ ID string }

func bareTable(rows int) *memdb.MemDB {
	db := must(memdb.NewMemDB(&memdb.DBSchema{Tables: map[string]*memdb.TableSchema{"rows": {
		Name:    "rows",
		Indexes: map[string]*memdb.IndexSchema{"id": {Name: "id", Unique: true, Indexer: &memdb.StringFieldIndex{Field: "ID"}}},
	}}}))
	txn := db.Txn(true)
	for i := range rows {
		check(txn.Insert("rows", &bareRow{uuid("node", i)}))
	}
	txn.Commit()
	return db
}

func measureFeasibility(r *report, size sizes) {
	s := newStore(size.fleet)
	times := s.rankAll(size, plugin)
	r.add("feasibility", times.ratio(), "≤ 3", "%v, over %d nodes", times, size.fleet)

	const otherPlugin = "efs.csi.example.com"
	s = newStore(size.fleet)
	s.apply(structs.UpsertPlugin{ID: otherPlugin})
	for node := range size.fleet {
		first := addInstance(node)
		first.Topology["host"] = first.Node
		second := first
		second.Plugin = otherPlugin
		s.apply(first, second)
	}
	times = s.rankAll(size, otherPlugin)
	r.add("feasibility_distinct", times.ratio(), "≤ 5", "%v, with a segment for each node and two plugins", times)
}

// rankAll ranks every node for three volumes: one that is free, one that is
// shared, and one whose last claim is past but not yet released.
func (s *store) rankAll(size sizes, pluginOfShared string) *pairs {
	shared := addVolume(1, structs.MultiNodeMultiWriter)
	shared.Plugin = pluginOfShared
	s.apply(addVolume(0, structs.SingleNodeWriter), shared, addVolume(2, structs.SingleNodeWriter))
	for range 5 {
		s.run(s.next(1).place())
	}
	past := s.next(2)
	s.run(past.place())
	s.apply(past.end(structs.AllocationComplete))
	request := structs.Placement{Allocation: structs.Allocation{Namespace: past.Namespace}}
	for i := range 3 {
		request.Volumes = append(request.Volumes, structs.VolumeRequest{ID: volumeKey(i).ID})
	}

	times, bare := new(pairs), bareTable(size.fleet)
	runtime.GC()
	for range size.rounds * size.samples / 4 {
		var verdicts []scheduler.Verdict
		rows := 0
		times.add(
			timed(func() { verdicts = must(scheduler.NewPlanner(s.snapshot()).Rank(request)) }),
			timed(func() {
				for it := must(bare.Txn(false).Get("rows", "id")); it.Next() != nil; {
					rows++
				}
			}))
		if rows != size.fleet || len(verdicts) != rows || verdicts[rows-1].Fit != scheduler.Waiting {
			check(fmt.Errorf("%d verdicts for %d rows, or not all of them feasible", len(verdicts), rows))
		}
	}
	return times
}
