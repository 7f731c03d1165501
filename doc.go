// Package volclaim manages an orchestrator's storage volume claims, with two
// promises: a volume is never shared by mistake, and never stuck.
//
// A host with no raft calls [Open], which starts a durable raft server in a
// directory. A host with its own raft calls [NewGuest]. Either way it gets an
// [Engine], mirrors its nodes and allocations into it, and claims volumes:
//
//	_, err := engine.Apply(ctx, structs.Plan{Place: []structs.Placement{{
//		Allocation: structs.Allocation{ID: "db-1", Node: "n1"},
//		Volumes:    []structs.VolumeRequest{{ID: "db"}},
//	}}})
//	...
//	mounts, err := engine.WaitMounted(ctx, volclaim.MountQuery{Allocation: "db-1"})
//
// Nothing has to be released. Once an allocation has ended or is deleted, its
// claims are past, and the leader's watcher unmounts and detaches.
//
// [Engine.WaitLeading] tells a host when to do its own work as the leader, and
// [Engine.Events] follows the claims. Package volclaimtest has an engine on a
// fake clock, for a host's tests.
//
// # The host's duties
//
// The promises hold as long as these do:
//
//  1. An agent stops its lost and deleted allocations before its node is
//     reported ready, and before it serves an unmount for them.
//  2. "Fenced" and "terminated" are true.
//  3. No storage call takes effect later than the policy's settle time after it
//     began, or after a new leader took over. The servers' clocks count towards
//     that: leave room in it for their skew, and for the election timeout,
//     during which a deposed leader may still begin calls.
package volclaim
