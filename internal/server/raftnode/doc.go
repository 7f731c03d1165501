// Package raftnode runs a durable hashicorp/raft server around any [raft.FSM]. It moves bytes, and knows nothing of volumes.
//
// A cluster of one needs a directory, and opens no socket:
//
//	node, err := raftnode.Open(raftnode.Config{Dir: dir, FSM: fsm})
//	defer node.Close()
//	err = node.WaitReady(ctx)
//	response, err := node.Propose(ctx, entry)
//
// For more servers, give each an address and mutual TLS. One founds the cluster and the others join it.
// A cluster of one grows the same way, once it is reopened with an address.
//
//	raftnode.Config{Dir: dir, FSM: fsm, Listen: "10.0.0.1:4650", TLS: mutual, Bootstrap: true}
//	raftnode.Config{Dir: dir, FSM: fsm, Listen: "10.0.0.2:4650", TLS: mutual, Join: []string{"10.0.0.1:4650"}}
//
// [Node.Propose] works on the leader only. [Node.OnLeader] works anywhere: it carries a request to the leader's
// Config.Handle, which proposes, or calls [Node.VerifyLeader] and reads. Config.Lead runs what only a leader may do.
//
// # The caller's duties
//
//  1. Take [ErrUnknownOutcome] to mean that the entry may be committed, now or later.
//  2. Expect Lead and Handle to be called before Open has returned the node.
//  3. Return from them when their context ends, and call Close from neither.
//  4. Watch [Node.Failed], and close a node that has failed.
//  5. Call [Node.Halt] when the FSM can apply no more.
//
// # Failures
//
// An error of the log or the stable store, a snapshot that the FSM cannot restore, and a panic in any of them
// fail the node: it drops off the network, writes nothing more, and [Node.Err] gives the cause. A snapshot that
// cannot be written is logged and tried again, and the log is kept meanwhile. Open refuses a directory
// whose newest snapshot is damaged or whose log has a hole. Entries have no checksum here; that is the FSM's to add.
//
// A voter that comes back with an empty directory has forgotten its votes and the entries that it acknowledged.
// It counts toward no quorum until the others, by a quorum of their own, have removed it and joined it anew.
//
// # Slow links
//
// No message to a peer has a time limit as a whole. A connection is given up when it has
// made no progress for ten seconds, so an entry of any permitted size crosses a slow link.
//
// # Format levels
//
// Each server tells the others the highest format level that its FSM understands. [Node.RaiseLevel]
// and [Node.Restore] go ahead only if every member understands the new level, and [Node.Join] only if the
// newcomer understands the present one. The three exclude each other on the leader.
//
// # A lost quorum
//
//  1. Stop every surviving server.
//  2. Copy the survivors' directories.
//  3. Call [Recover] on each, with the same list of the survivors.
//  4. Open them. The one with the most recent log leads, and new servers can join. A lost one fails once it reaches a survivor.
package raftnode
