package report

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/volclaim/volclaim/internal/admin/api"
	"github.com/volclaim/volclaim/internal/core/format"
	"github.com/volclaim/volclaim/internal/core/query"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

// concerns lists what needs attention. Each has at most limit volumes and details.
func concerns(snap *state.Snapshot, limit int) []api.Concern {
	all := []api.Concern{}
	if m, ok := snap.Maintenance(); ok {
		all = append(all, maintenanceConcern(m, format.Level(snap.FormatLevel()), limit))
	}
	down := query.DownNodes(snap)
	slices.SortStableFunc(down, func(a, b query.DownNode) int { return a.Since.Compare(b.Since) })
	for _, n := range down {
		c := downConcern(n.ID, n.Since, api.Count(len(n.Volumes), "volume"))
		c.Volumes, c.VolumeCount = first(n.Volumes, limit), len(n.Volumes)
		all = append(all, c)
	}
	for _, plugin := range query.PluginsWithoutController(snap) {
		all = append(all, api.Concern{
			Kind: api.ConcernControllerUnhealthy, Plugin: plugin, Title: fmt.Sprintf("Plugin %q has no healthy controller", plugin),
			Message: "What is mounted stays mounted, but whatever needs the controller will wait.", Remedy: "Bring a controller back.",
		})
	}
	all = append(all, pluginConcerns(snap, limit)...)
	return append(all, cleanupConcerns(snap, limit)...)
}

func downConcern(node string, since time.Time, volumes string) api.Concern {
	return api.Concern{
		Kind: api.ConcernNodeDown, Node: node, Since: since,
		Title:    fmt.Sprintf("Node %q is down with %s mounted", node, volumes),
		Message:  "Its allocations have not ended. They may be dead, or may still be writing, so no other node gets their volumes.",
		Remedy:   "Bring the node back. Or, once you know that the machine is off, fence it.",
		Remedies: []structs.Remedy{{Action: structs.ActionFence, Node: node}},
	}
}

// pluginConcerns has one concern for each plugin that is unhealthy on any ready node.
func pluginConcerns(snap *state.Snapshot, limit int) (all []api.Concern) {
	problems := map[string][]string{}
	for _, i := range query.UnhealthyInstances(snap) {
		problems[i.Plugin] = append(problems[i.Plugin], fmt.Sprintf("Node %q: %s", i.Node, cmp.Or(i.Problem, "it gives no cause")))
	}
	for _, plugin := range slices.Sorted(maps.Keys(problems)) {
		all = append(all, api.Concern{
			Kind: api.ConcernPluginUnhealthy, Plugin: plugin, Details: details(problems[plugin], limit),
			Title:   fmt.Sprintf("Plugin %q is unhealthy on %s", plugin, api.Count(len(problems[plugin]), "node")),
			Message: "Its volumes can be neither mounted nor unmounted there.", Remedy: "Bring the plugin back.",
		})
	}
	return all
}

// cleanupConcerns has one concern for each node that fails to undo its leftovers.
func cleanupConcerns(snap *state.Snapshot, limit int) (all []api.Concern) {
	failing := map[string][]structs.LeftoverView{}
	for _, l := range query.FailedLeftovers(snap, maxExplained) {
		if cleanupFails(l) {
			failing[l.Node] = append(failing[l.Node], l)
		}
	}
	for _, node := range slices.Sorted(maps.Keys(failing)) {
		leftovers := failing[node]
		root := leftovers[0].Blocker.Root()
		c := api.Concern{
			Kind: api.ConcernCleanupFailing, Node: node, VolumeCount: len(leftovers),
			Title:   fmt.Sprintf("Node %q keeps failing to clean up %s", node, api.Count(len(leftovers), "leftover")),
			Message: root.Message, Remedy: root.Remedy, Remedies: root.Remedies,
		}
		for _, l := range first(leftovers, limit) {
			c.Volumes = append(c.Volumes, l.Volume)
		}
		all = append(all, c)
	}
	return all
}

// notes lists what is worth knowing, and needs nobody to act now.
func notes(s api.Status) (all []string) {
	if s.FormatLevel < structs.FormatLevel {
		all = append(all, fmt.Sprintf("The format level is %d, so the safeguards of level %d are not in force yet. Servers raise it once all of them "+
			`understand it, unless it is held. Otherwise, once all are upgraded, run "volclaim cluster raise-format %[2]d".`, s.FormatLevel, structs.FormatLevel))
	}
	return all
}

// details cuts a list of lines, and says so in a last one.
func details(lines []string, limit int) []string {
	if len(lines) <= limit {
		return lines
	}
	return append(lines[:limit:limit], fmt.Sprintf("And %s more.", api.Number(len(lines)-limit)))
}

func first[T any](items []T, limit int) []T { return items[:min(limit, len(items))] }
