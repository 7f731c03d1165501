package watcher

import (
	"slices"

	"github.com/volclaim/volclaim/internal/core/work"
	"github.com/volclaim/volclaim/structs"
	"github.com/volclaim/volclaim/watcher/internal/queue"
)

// The limits on calls in flight. Each is for one plugin, once for its
// controllers and once for its nodes.
const (
	callsPerMachine   = 16
	retriesPerMachine = 8

	// A shared disk is attached to many machines at once.
	callsPerSharedDisk   = 128
	retriesPerSharedDisk = 64

	// A plugin's calls are split into pools, so that those which hang or fail
	// cannot take the room of the others.
	soleCallsPerController = 512 // first attempts, one for each machine
	furtherCallsPerPlugin  = 256 // first attempts beyond that one
	retriesPerPlugin       = 64  // after an error
	hungRetriesPerPlugin   = 128 // after a timeout

	// Provisioning has pools of its own, so that it keeps no claim waiting.
	operationsPerPlugin = 64
	pollsPerPlugin      = 32

	// These are for a [structs.CallTracker].
	questionsPerMachine = 4
	questionsPerPlugin  = 256
)

var (
	openRoutes   = []queue.Route{nil}
	commitRoutes = []queue.Route{{{Kind: "commits", Width: 256}}}
	fenceRoutes  = []queue.Route{{{Kind: "fences", Width: 64}}}
)

func sideOf(onController bool) string {
	if onController {
		return "controller"
	}
	return "node"
}

// routes returns the limits that a task's call counts against, the narrowest first.
func (p sitePlan) routes(task work.Task) []queue.Route {
	site := p.Site
	plugin, disk, retry := site.Volume.Plugin, site.Volume.ExternalID, task.Step.Failure != nil
	side, machine := sideOf(task.OnController()), site.ExternalNodeID
	if !task.OnController() {
		machine = task.Node.Ref.ID
	}
	gate := func(kind, name string, width int) queue.Gate {
		return queue.Gate{Kind: kind, Side: side, Plugin: plugin, Name: name, Width: width}
	}

	route := make(queue.Route, 0, 5)
	switch {
	case !task.OnController():
	case !shared(site.Capability.Mode) || p.w.pacing.oneAtATime(plugin, p.now.steady):
		route = append(route, gate("disk", disk, 1))
	case retry:
		route = append(route, gate("retries of a shared disk", disk, retriesPerSharedDisk))
	default:
		route = append(route, gate("shared disk", disk, callsPerSharedDisk))
	}
	if task.Call == structs.CallAttach {
		// Backends pick a free device name for each attach, and two would pick the same.
		route = append(route, gate("attaches of a machine", machine, 1))
	}
	route = append(route, gate("machine", machine, callsPerMachine))

	if retry {
		pool := gate("retries", "", retriesPerPlugin)
		if p.record.timedOut() {
			pool = gate("hung retries", "", hungRetriesPerPlugin)
		}
		return []queue.Route{append(route, gate("retries of a machine", machine, retriesPerMachine), pool)}
	}

	// Every machine may have one call, however many others hang. Only further calls
	// compete. A controller serves all machines, so there even the one has a limit.
	sole := append(slices.Clone(route), gate("sole call", machine, 1))
	if task.OnController() {
		sole = append(sole, gate("sole calls", "", soleCallsPerController))
	}
	return []queue.Route{sole, append(route, gate("further calls", "", furtherCallsPerPlugin))}
}

// operationRoutes returns the limit that an operation's call counts against.
func operationRoutes(r *record, op work.Operation) []queue.Route {
	pool := queue.Gate{Kind: "operations", Plugin: op.Resource.Plugin, Width: operationsPerPlugin}
	switch {
	case r.timedOut():
		pool.Kind = "hung operations"
	case op.Step.Failure != nil:
		pool.Kind = "retried operations"
	case op.Polling():
		pool.Kind, pool.Width = "polls", pollsPerPlugin
	}
	if op.Copies() && !op.Polling() { // they are long, and must not keep empty disks from being made
		pool.Kind += " that copy"
	}
	return []queue.Route{{pool}}
}

func shared(mode structs.AccessMode) bool {
	return mode == structs.MultiNodeReaderOnly || mode == structs.MultiNodeSingleWriter || mode == structs.MultiNodeMultiWriter
}
