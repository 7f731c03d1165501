package remote

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/volclaim/volclaim/cmd/volclaim/internal/cli"
	"github.com/volclaim/volclaim/cmd/volclaim/internal/live"
	"github.com/volclaim/volclaim/internal/admin/api"
	"github.com/volclaim/volclaim/structs"
)

// filterUsage describes the API's filters, each of which is also a flag.
var filterUsage = map[string]string{
	"namespace":  "only those in `NAMESPACE`",
	"plugin":     "only those of `PLUGIN`",
	"node":       "only those on `NODE`",
	"allocation": "only those of `ALLOCATION`",
	"name":       "only those with `TEXT` in their names",
	"state":      "only those that are waiting, starting, mounted or past, as `STATE` says",
	"label":      "only those with all of the labels `KEY=VALUE,KEY,...`; may be repeated",
	"volume":     "only those of `VOLUME`",
	"job":        "only those of `JOB`",
	"stuck_for":  "only those that have been on their way up or down for `DURATION`",
}

// filterValue is a flag of which no use is dropped, since a list that is wider than was
// asked for may go on to a deletion. It adds a second use to the first, or refuses it.
type filterValue struct {
	text        string
	adds, given bool
}

func (f *filterValue) String() string { return f.text }
func (f *filterValue) Type() string   { return "string" }

func (f *filterValue) Set(text string) error {
	switch {
	case f.given && !f.adds:
		return errors.New("it is given twice")
	case f.given:
		text = f.text + "," + text
	}
	f.text, f.given = text, true
	return nil
}

// reading is [connected] for a command that reads. It gets the query that its flags make.
func reading(cmd *cobra.Command, filters string, run func(r *session, query url.Values, args []string) error) *cobra.Command {
	values := map[string]*filterValue{}
	for filter := range strings.FieldsSeq(filters) {
		values[filter] = &filterValue{adds: filter == "label"}
		cmd.Flags().Var(values[filter], strings.ReplaceAll(filter, "_", "-"), filterUsage[filter])
	}
	local := cmd.Flags().Bool("local", false, "read the server's own state, which may be old, without asking the leader")
	return connected(cmd, func(r *session, args []string) error {
		query := url.Values{"local": {fmt.Sprint(*local)}}
		for filter, value := range values {
			query.Set(filter, value.text)
		}
		return run(r, query, args)
	})
}

// listing returns a command that prints all of one of the API's lists.
func listing[T any](use, short, name, filters string, show func(*session, api.List[T])) *cobra.Command {
	return reading(&cobra.Command{Use: use, Short: short}, filters, func(r *session, query url.Values, _ []string) error {
		list, err := live.List[T](r.ctx, r.client, name, query)
		switch {
		case err != nil:
			return err
		case r.asJSON:
			r.out.Document(list)
		case len(list.Items) == 0:
			r.aside.Line("There are none.")
		default:
			show(r, list)
		}
		return nil
	})
}

// table returns a way to print a list in columns. The header's names are separated by commas.
func table[T any](header string, row func(api.AsOf, T) []string) func(*session, api.List[T]) {
	return func(r *session, list api.List[T]) {
		var text strings.Builder
		columns := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
		fmt.Fprintln(columns, strings.ReplaceAll(header, ",", "\t"))
		for _, item := range list.Items {
			cells := row(list.AsOf, item)
			for i, cell := range cells {
				cells[i] = cmp.Or(cli.Visible(cell), "-")
			}
			fmt.Fprintln(columns, strings.Join(cells, "\t"))
		}
		_ = columns.Flush() // It writes to memory.
		for line := range strings.Lines(text.String()) {
			r.out.Line("%s", strings.TrimSuffix(line, "\n"))
		}
	}
}

// flagged appends a word to a status if it applies.
func flagged(status string, applies bool, word string) string {
	if applies {
		return status + "," + word
	}
	return status
}

func rootObstacle(b *structs.Blocker) string {
	if b == nil {
		return ""
	}
	return string(b.Root().Obstacle)
}

func newVolumeListCommand() *cobra.Command {
	return listing("list", "List volumes", "volumes", "namespace plugin node name label",
		table("VOLUME,STATUS,CLAIMS,PLUGIN,EXTERNAL ID,SIZE,USED,WAITS FOR,VERDICT,LABELS", func(_ api.AsOf, v api.Volume) []string {
			size := ""
			if v.Provisioning != nil {
				size = api.Size(v.Provisioning.Bytes)
			}
			status := flagged(string(v.Status), len(v.Findings) > 0, "drift")
			return []string{v.String(), status, fmt.Sprint(len(v.Claims)), v.Plugin, v.ExternalID, size, api.Fullness(v.Usage), v.Reason, string(v.Verdict), v.Labels.String()}
		}))
}

func newClaimListCommand() *cobra.Command {
	return listing("list", "List claims", "claims", "allocation node namespace stuck_for state name",
		table("VOLUME,ALLOCATION,NODE,STATE,FOR,WAITS FOR,VERDICT", func(at api.AsOf, c api.Claim) []string {
			state := flagged(string(c.State), c.Leaving, "leaving")
			return []string{c.Volume.String(), c.Allocation, c.Node, state, at.Age(c.Since), c.Reason(), string(c.Verdict)}
		}))
}

func newNodeListCommand() *cobra.Command {
	return listing("list", "List nodes", "nodes", "name",
		table("NODE,STATUS,FOR,PLUGINS", func(at api.AsOf, n structs.NodeView) []string {
			var plugins []string
			for _, p := range n.Plugins {
				plugins = append(plugins, flagged(p.Plugin, !p.Healthy, "unhealthy"))
			}
			return []string{n.ID, nodeStatus(n), at.Age(n.Since), strings.Join(plugins, " ")}
		}))
}

func nodeStatus(n structs.NodeView) string {
	status := flagged(string(n.Status), n.Draining, "draining")
	status = flagged(status, n.Silent, "silent")
	status = flagged(status, n.Fencing, "being-fenced")
	return flagged(status, len(n.ReplacedMachines) > 0, "machine-replaced")
}

func newAllocationListCommand() *cobra.Command {
	return listing("list", "List allocations", "allocations", "node namespace job name label",
		table("ALLOCATION,NAMESPACE,JOB,NODE,STATUS,LABELS", func(_ api.AsOf, a structs.AllocationView) []string {
			return []string{a.ID, a.Namespace, a.Job, a.Node, flagged(string(a.Status), a.Stop, "told-to-stop"), a.Labels.String()}
		}))
}

func newSnapshotListCommand() *cobra.Command {
	return listing("list", "List snapshots", "snapshots", "namespace plugin volume name label",
		table("SNAPSHOT,STATUS,VOLUME,EXTERNAL ID,SIZE,WAITS FOR,TAKEN,LABELS", func(_ api.AsOf, s structs.SnapshotView) []string {
			var source, taken string
			if s.FromVolume.ID != "" {
				source = flagged(s.FromVolume.String(), s.SourceGone, "gone")
			}
			if !s.TakenAt.IsZero() {
				taken = s.TakenAt.Format(time.RFC3339)
			}
			return []string{s.Snapshot.String(), string(s.Status), source, s.ExternalID, api.Size(s.Bytes), rootObstacle(s.Blocker), taken, s.Labels.String()}
		}))
}

func newPluginListCommand() *cobra.Command {
	return listing("list", "List plugins and their health", "plugins", "",
		table("PLUGIN,HEALTHY CONTROLLERS,HEALTHY NODES,DISKS,CALL TIMEOUT", func(_ api.AsOf, p structs.PluginView) []string {
			disks := structs.LocalityShared
			if p.Local {
				disks = structs.LocalityLocal
			}
			timeout := "default"
			if p.CallTimeout != 0 {
				timeout = p.CallTimeout.String()
			}
			return []string{
				p.Plugin.ID, fmt.Sprintf("%d of %d", p.HealthyControllers, len(p.Controllers)), fmt.Sprintf("%d of %d", p.HealthyNodes, p.Nodes), string(disks), timeout,
			}
		}))
}

func newForcedActionsCommand() *cobra.Command {
	return listing("forced-actions", "List what was done on someone's word, newest first", "forced-actions", "node",
		table("TIME,ACTION,ON,NODE,BY,WHY", func(_ api.AsOf, a structs.ForcedAction) []string {
			return []string{a.At.Format(time.RFC3339), string(a.Action), api.Target(a), cmp.Or(a.Node, a.ExternalNodeID), a.By, a.Why}
		}))
}

func newDriftCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "drift", Short: "List how storage differs from the records, what nodes report, and each plugin's last audit"}
	return reading(cmd, "plugin", func(r *session, query url.Values, _ []string) error {
		drift, err := live.Get[api.Drift](r.ctx, r.client, "drift", query)
		if err == nil && drift.Next != "" {
			drift.List, err = live.List[structs.Finding](r.ctx, r.client, "drift", query)
		}
		return answer(r, drift, err, func() {
			for _, finding := range drift.Items {
				r.printFinding(drift.AsOf, finding)
			}
			if len(drift.Items) == 0 {
				r.out.Line("Nothing has been found.")
			}
			for _, audit := range drift.Audits {
				when := ""
				if !audit.At.IsZero() && audit.Outcome != structs.AuditUnsupported {
					when = fmt.Sprintf(", %s ago", drift.Age(audit.At))
				}
				r.out.Line("plugin %q%s: %s", audit.Plugin, when, audit)
			}
			r.printAsOf(drift.AsOf)
		})
	})
}

func newLeftoversCommand() *cobra.Command {
	return listing("leftovers", "List what machines may still have of disks that they no longer use", "leftovers", "",
		func(r *session, list api.List[structs.LeftoverView]) {
			for _, leftover := range list.Items {
				r.printLeftover(list.AsOf, leftover)
			}
			r.printAsOf(list.AsOf)
		})
}
