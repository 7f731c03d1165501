package remote

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/volclaim/volclaim/cmd/volclaim/internal/cli"
	"github.com/volclaim/volclaim/cmd/volclaim/internal/live"
	"github.com/volclaim/volclaim/internal/admin/api"
	"github.com/volclaim/volclaim/internal/core/query"
	"github.com/volclaim/volclaim/structs"
)

func newStatusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "status", Short: "Say whether anything is stuck or needs attention, and why",
		Long: `Status groups the claims that are stuck by their root cause, oldest first. Then it
lists what needs attention although no claim waits for it. It prints
each remedy as a command that can be pasted.`,
		Example: `  volclaim status
  VOLCLAIM_ADDR=https://s1.example.com:7460 volclaim status --check`,
	}
	check := cmd.Flags().Bool("check", false, "exit with 1 if anything is stuck or needs attention")
	all := cmd.Flags().Bool("all", false, "show up to 1,000 of each list, and not 10")
	return reading(cmd, "", func(r *session, params url.Values, _ []string) error {
		if *all {
			params.Set("all", "true")
		}
		status, err := live.Get[api.Status](r.ctx, r.client, "status", params)
		if err := answer(r, status, err, func() { r.printStatus(status) }); err != nil {
			return err
		}
		if *check && status.Verdict.NeedsOperator() {
			return cli.Exit(cli.Failed, nil)
		}
		return nil
	})
}

func (r *session) printStatus(s api.Status) {
	r.out.Line("%s.", s.Headline())
	if s.Verdict == api.Unknown {
		r.out.Line("No leader answers it, so what follows may be of any age.")
	}
	r.out.Line("Claims: %d mounted, %d waiting, %d starting, %d past. Nodes: %d ready, %d down, %d fenced.",
		s.Claims[structs.ClaimMounted], s.Claims[structs.ClaimWaiting], s.Claims[structs.ClaimStarting], s.Claims[structs.ClaimPast],
		s.Nodes[structs.NodeReady], s.Nodes[structs.NodeDown], s.Nodes[structs.NodeFenced])
	for _, note := range s.Notes {
		r.out.Line("%s", note)
	}
	heading := map[bool]string{true: "STUCK", false: "under way"}
	for _, cause := range s.Causes {
		r.out.Line("")
		r.out.Line("%s: %s (%s on %s, for up to %s)", heading[cause.Stuck], cause.Title,
			api.Count(cause.Claims, "claim"), api.Count(cause.Volumes, "volume"), s.Age(cause.Since))
		r.out.Line("  the oldest is on volume %q", cause.Oldest[0].Volume)
		r.explaining(s.AsOf).Blocker(cause.Root)
	}
	if s.Unexamined > 0 {
		r.out.Line("")
		r.out.Line(`Another %s wait, and may have other causes. "volclaim claim list --stuck-for=1s" lists all.`, api.Count(s.Unexamined, "younger claim"))
	}
	for _, operation := range s.Operations {
		what := fmt.Sprintf("volume %q", operation.Volume)
		if operation.Snapshot.ID != "" {
			what = fmt.Sprintf("snapshot %q", operation.Snapshot)
		}
		r.out.Line("")
		r.out.Line("%s: the %s of %s (for %s)", heading[operation.Stuck], operation.Step, what, s.Age(operation.Since))
		r.explaining(s.AsOf).Blocker(operation.Blocker)
	}
	if more := s.OperationCount - len(s.Operations); more > 0 {
		r.out.Line(`And %s. "volclaim status --all" lists them.`, api.Count(more, "more operation"))
	}
	for _, concern := range s.Attention {
		r.out.Line("")
		r.explaining(s.AsOf).Concern("", concern)
	}
	for _, finding := range s.Drift {
		r.out.Line("")
		r.printFinding(s.AsOf, finding)
	}
	if s.DriftCount > len(s.Drift) {
		r.out.Line(`"volclaim drift" lists all %d findings.`, s.DriftCount)
	}
	r.printAsOf(s.AsOf)
}

func newVolumeExplainCommand() *cobra.Command {
	cmd := naming(query.KindVolume, "explain VOLUME", "Say what a volume's claims wait for, and the remedy")
	return reading(cmd, "", func(r *session, params url.Values, args []string) error {
		maps.Copy(params, keyQuery(keyOf(args[0])))
		found, err := live.Get[api.Item[api.Volume]](r.ctx, r.client, "volume", params)
		return answer(r, found, err, func() {
			v := found.Item
			r.out.Line("volume %q: %s, disk %q of plugin %q, %s", v.VolumeKey, v.Status, v.ExternalID, v.Plugin, api.Count(len(v.Claims), "claim"))
			r.out.Line("  verdict: %s", v.Verdict)
			if v.Provisioning != nil {
				r.out.Line("  disk: %s", v.Provisioning)
				r.explaining(found.AsOf).Blocker(v.Provisioning.Blocker)
			}
			r.explaining(found.AsOf).Stateful(v.Labels, v.Rollback, v.RollbackBlocker)
			if v.Usage != nil {
				r.out.Line("  used: %s", api.Usage(v.Usage))
			}
			for _, claim := range v.Claims {
				r.out.Line("  %s", claim)
				r.explaining(found.AsOf).Claim(claim)
			}
			for _, leftover := range v.Leftovers {
				r.printLeftover(found.AsOf, leftover)
			}
			for _, finding := range v.Findings {
				r.printFinding(found.AsOf, finding)
			}
			r.printAsOf(found.AsOf)
		})
	})
}

func newClaimCommand() *cobra.Command {
	cmd := naming(query.KindAllocation, "explain ALLOCATION", "Say what an allocation's claims wait for, and the remedy")
	explain := reading(cmd, "", func(r *session, params url.Values, args []string) error {
		if args[0] == "" {
			return misuse("the allocation's ID is empty")
		}
		params.Set("allocation", args[0])
		claims, err := live.List[api.Claim](r.ctx, r.client, "claims", params)
		if err == nil && len(claims.Items) == 0 {
			err = &api.Error{Reason: api.ReasonNotFound, Message: fmt.Sprintf("allocation %q has no claims", args[0])}
		}
		return answer(r, claims, err, func() { r.printClaims(claims) })
	})
	return noun("claim", "List and explain claims", newClaimListCommand(), explain, newClaimPathCommand())
}

func newClaimPathCommand() *cobra.Command {
	cmd := naming(query.KindAllocation, "path ALLOCATION [VOLUME]", "Print where an allocation's volume is mounted on its node")
	cmd.Args = cobra.RangeArgs(1, 2)
	return reading(cmd, "", func(r *session, params url.Values, args []string) error {
		if args[0] == "" {
			return misuse("the allocation's ID is empty")
		}
		params.Set("allocation", args[0])
		claims, err := live.List[api.Claim](r.ctx, r.client, "claims", params)
		if err != nil {
			return err
		}
		found := slices.DeleteFunc(claims.Items, func(c api.Claim) bool {
			return c.State == structs.ClaimPast || len(args) == 2 && c.Volume != keyOf(args[1])
		})
		switch {
		case len(found) == 0:
			return &api.Error{Reason: api.ReasonNotFound, Message: fmt.Sprintf("allocation %q has no such claim", args[0])}
		case len(found) > 1:
			return misuse("allocation %q has %d volumes, so name one", args[0], len(found))
		case found[0].State != structs.ClaimMounted:
			return fmt.Errorf(`the claim is still %s; "volclaim claim explain" says what it waits for`, found[0].State)
		}
		return answer(r, api.Item[api.Claim]{AsOf: claims.AsOf, Item: found[0]}, nil, func() { r.out.Line("%s", found[0].TargetPath) })
	})
}

func newNodeExplainCommand() *cobra.Command {
	cmd := naming(query.KindNode, "explain NODE", "Say how a node is, and what its claims wait for")
	return reading(cmd, "", func(r *session, params url.Values, args []string) error {
		nodeQuery := url.Values{"id": args, "local": params["local"]}
		node, err := live.Get[api.Item[structs.NodeView]](r.ctx, r.client, "node", nodeQuery)
		if err != nil {
			return err
		}
		params.Set("node", args[0])
		claims, err := live.List[api.Claim](r.ctx, r.client, "claims", params)
		claims.AsOf = node.AsOf // It is the older of the two.
		both := struct {
			api.Item[structs.NodeView]
			Claims []api.Claim `json:"claims"`
		}{node, claims.Items}
		return answer(r, both, err, func() {
			n := node.Item
			r.out.Line("node %q: %s for %s, %s", n.ID, nodeStatus(n), node.Age(n.Since), api.Count(len(claims.Items), "claim"))
			for _, p := range n.Plugins {
				health := "healthy"
				if n.Status != structs.NodeReady {
					health = "unknown, as the node is " + string(n.Status)
				} else if !p.Healthy {
					health = fmt.Sprintf("unhealthy %q", p.Problem)
				}
				r.out.Line("  plugin %q, as machine %q: %s", p.Plugin, p.ExternalNodeID, strings.TrimSuffix(health, ` ""`))
			}
			r.printClaims(claims)
		})
	})
}

func (r *session) printClaims(claims api.List[api.Claim]) {
	for _, claim := range claims.Items {
		r.out.Line("volume %q", claim.Volume)
		r.out.Line("  %s", claim)
		r.explaining(claims.AsOf).Claim(claim)
	}
	r.printAsOf(claims.AsOf)
}

func (r *session) printLeftover(at api.AsOf, l structs.LeftoverView) {
	r.out.Line("leftover of volume %q on machine %q, made under node %q", l.Volume, l.ExternalNodeID, l.Node)
	r.explaining(at).Blocker(l.Blocker)
}

func (r *session) printFinding(at api.AsOf, f structs.Finding) {
	r.out.Line("FINDING: %s (for %s)", f.Kind, at.Age(f.Since))
	r.out.Line("    %s", f.Message)
	r.explaining(at).Remedy(f.Remedy, f.Remedies)
}

// explaining returns the printer of the blockers and remedies in a state that was read.
func (r *session) explaining(state api.AsOf) cli.Explainer {
	return cli.Explainer{Printer: r.out, AsOf: state, Flags: r.connection()}
}

func (r *session) printAsOf(at api.AsOf) {
	r.out.Line("")
	r.out.Line("As of index %d. Times count to %s.", at.Index, at.Time.Format(time.RFC3339))
}

func newEventsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "events [VOLUME]", Short: "Follow the events of claims, volumes and snapshots",
		Long: `Events prints each event as it happens, until it is interrupted. With --json, each
line is one object. If the stream breaks, the error says how to go on with none lost.`,
		Args: cobra.MaximumNArgs(1), ValidArgsFunction: completeName(query.KindVolume),
	}
	after := cmd.Flags().String("after", "", "begin after log `INDEX`, and not at the present")
	return connected(cmd, func(r *session, args []string) error {
		params := url.Values{"after": {*after}}
		if len(args) == 1 {
			maps.Copy(params, keyQuery(keyOf(args[0])))
		}
		stream, err := r.client.Open(r.ctx, http.MethodGet, "events", params, nil)
		if err != nil {
			return err
		}
		defer func() { _ = stream.Close() }()
		return r.printEvents(stream)
	})
}

func (r *session) printEvents(stream io.Reader) error {
	resume := ""
	for lines := json.NewDecoder(stream); r.out.Err() == nil; r.out.Flush() {
		var line api.StreamLine
		err := lines.Decode(&line)
		switch {
		case r.ctx.Err() != nil: // An interrupt is the ordinary way out.
			return nil
		case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
			return fmt.Errorf("the server ended the stream%s", resume)
		case err != nil:
			return fmt.Errorf("the stream broke: %w%s", err, resume)
		case line.Error != nil:
			return line.Error
		case r.asJSON:
			r.out.Line("%s", r.out.Compact(line.Event))
		default:
			what := api.Happened(line.Event)
			if volume := api.VolumeOfEvent(line.Event); volume.ID != "" { // A registered snapshot may have none.
				what = fmt.Sprintf("%q: %s", volume, what)
			}
			r.out.Line("%s  %d  %s", line.At.Format(time.RFC3339), line.Index, what)
		}
		// The stream may break among the events of one index, so those are asked for again.
		resume = fmt.Sprintf("; go on with --after=%d", line.Index-1)
	}
	return nil
}
