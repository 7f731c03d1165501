// Package agent is the part of volclaim that runs on each node. It dials out to
// the servers' hub, finds the node's CSI plugins, makes the storage calls that the
// leader asks for, and checks that what was mounted stays sound. It runs on
// Linux 5.8 or later, and links neither raft nor the store.
//
// The host's runner, which starts and stops processes, needs two things of it:
//
//	a, err := agent.Start(agent.Config{
//		Node: "n1", Servers: servers, TLS: nodeTLS, Dir: "/var/lib/volclaim",
//		Stop: stop, // the agent calls this
//	})
//	...
//	mounts, err := a.WaitMounted(ctx, allocation) // the runner calls this
//
// # The runner's duties
//
//  1. Call [Agent.WaitMounted] before every start of an allocation, and use only
//     the paths that it returns.
//  2. Return from [Config].Stop only once the allocation has no process left.
//  3. Let Stop also cancel a start that is under way. So take note of an
//     allocation before calling WaitMounted for it, not after.
//  4. After its own restart, know the allocations that still run before it calls [Start].
//
// With a [Watchdog], the node fences itself when it loses touch with the leader,
// and its volumes move on with no operator. See docs/agents.md and docs/mounts.md.
package agent
