// Package volclaim manages an orchestrator's storage volumes, with three promises:
// a volume is never shared by mistake, never stuck, and never leaked or deleted in use.
//
// The orchestrator is called the host. It runs tasks, called allocations, on nodes.
// A claim is one allocation's right to one volume.
//
// A host with no raft calls [Open], which starts a durable raft server in a
// directory. A host with its own raft calls [NewGuest]. Either way it gets an
// [Engine], tells that of its nodes and allocations, and claims volumes:
//
//	_, err := engine.Apply(ctx, structs.Plan{Place: []structs.Placement{{
//		Allocation: structs.Allocation{ID: "db-1", Node: "n1"},
//		Volumes:    []structs.VolumeRequest{{ID: "db"}},
//	}}})
//	...
//	mounts, err := engine.WaitMounted(ctx, volclaim.MountQuery{Allocation: "db-1"})
//
// Nothing has to be released. Once an allocation has ended or is deleted, its
// claims are past, and the leader unmounts and detaches their volumes. The part
// that makes such calls is the watcher.
//
// Package service runs a server together with the hub for volclaim's agents.
// [Engine.WaitLeading] tells a host when to do its own work as the leader, and
// [Engine.Events] follows the claims. Package volclaimtest has an engine on a
// fake clock, for a host's tests.
//
// # The host's duties
//
// The promises hold as long as these do:
//
//  1. A node stops its lost and deleted allocations, and those whose volumes were
//     taken from them, before it is reported ready and before it serves an unmount
//     for them. [state.Snapshot.MustStop] lists them. Package agent does this itself.
//  2. A node is called fenced only if it can no longer write to any volume, and
//     terminated only if it is destroyed.
//  3. No storage call takes effect later than the settle time of [structs.Policy]
//     after it began, or after a new leader took over. Leave room in it for the
//     election timeout, during which a deposed leader may still begin calls.
package volclaim
