// Package fsm is the raft state machine of volclaim: it decodes log entries,
// applies them to a [state.Store], and writes and reads snapshots.
//
// If all of a raft log is volclaim's, hand the [FSM] to raft.NewRaft:
//
//	machine := fsm.New()
//	r, err := raft.NewRaft(config, machine, logs, stable, snapshots, transport)
//
// A host with an FSM of its own calls this one from inside it, and has these
// duties:
//
//  1. Pass the bytes that [Encode] or the engine gave to [FSM.ApplyAt], on every
//     server, once per entry of its own and at that entry's index. Do that
//     before changing its own tables, and leave them alone on a refusal: its
//     plan and the claims then commit together.
//  2. In its Snapshot, take FSM.Store().Snapshot(), and fail if that fails. In
//     its Persist, pass that to [WriteSnapshot].
//  3. In its Restore, call [ReadSnapshot], and once its own part has been read
//     too, [FSM.Install]. If the snapshot is from before it used volclaim, call
//     [FSM.Reset].
//  4. After an upgrade, apply a [structs.RaiseFormat] once every server knows the
//     newer level. A guest engine founds a new cluster at the newest level; without
//     one, make that the first command.
//
// An entry that cannot be understood halts the FSM: it is never skipped, and
// never panics the host. From then on all reads, applies and snapshots fail with
// [state.ErrHalted], so the log keeps the entry for a release that knows it.
package fsm
