// Package runner runs an allocation's program on its volumes, for a host that has no runtime of its
// own. It does all four of the duties that package agent asks of a runner. It runs on Linux.
//
//	r, err := runner.Open(runner.Config{Dir: "/var/lib/volclaim/tasks"})
//	...
//	a, err := agent.Start(agent.Config{Node: "n1", Stop: r.Stop, ...})
//	...
//	err = r.Run(ctx, a, runner.Task{Allocation: "db-1", Args: []string{"postgres", "-D", "."}})
//
// It is no container runtime: it isolates nothing, and limits nothing.
//
// # How it knows a task's processes
//
// The program starts in a session of its own, with a random mark in its environment. A process
// is the task's if it has that mark, or if its parent or another member of its session is the
// task's. The mark is on record before the start, so a later runner finds the same processes.
//
// A process escapes only if it drops the mark, leaves the session and loses its parent. If it then
// keeps a volume open, the agent holds that volume back, and the claim's blocker names the process.
package runner
