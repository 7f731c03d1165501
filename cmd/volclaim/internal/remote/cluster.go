package remote

import (
	"cmp"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/volclaim/volclaim"
	"github.com/volclaim/volclaim/cmd/volclaim/internal/cli"
	"github.com/volclaim/volclaim/cmd/volclaim/internal/live"
	"github.com/volclaim/volclaim/internal/admin/action"
	"github.com/volclaim/volclaim/internal/admin/api"
	"github.com/volclaim/volclaim/structs"
)

func newClusterCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "raise-format LEVEL", Short: "Raise the format level, once every server is upgraded", Args: cobra.ExactArgs(1)}
	raise := changing(cmd, func(args []string) (structs.Command, error) {
		level, err := strconv.Atoi(args[0])
		if err != nil {
			return nil, misuse("%q is not a level, such as %d", args[0], structs.FormatLevel)
		}
		return structs.RaiseFormat{Level: level}, nil
	})
	return noun("cluster", "List, remove and recover servers, and raise the format level",
		newMembersCommand(), newRemoveCommand(), newTransferCommand(), newRecoverCommand(), raise)
}

func newMembersCommand() *cobra.Command {
	show := table("SERVER,ADDRESS,ROLE,HEALTH,ENTRIES BEHIND,UNDERSTANDS LEVEL", func(_ api.AsOf, m api.Member) []string {
		level := "unknown"
		if m.FormatLevel > 0 {
			level = fmt.Sprint(m.FormatLevel)
		}
		return []string{m.ID, m.Address, m.Role(), cmp.Or(m.Problem, "healthy"), m.Behind(), level}
	})
	return connected(&cobra.Command{Use: "members", Short: "List the servers"}, func(r *session, _ []string) error {
		list, err := live.Get[api.List[api.Member]](r.ctx, r.client, "members", nil)
		return answer(r, list, err, func() { show(r, list) })
	})
}

func newRemoveCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "remove SERVER", Short: "Take a server out of the cluster", Args: cobra.ExactArgs(1),
		Long: `Remove takes a server out of the cluster, whether it runs or is lost. It is refused
if too few of the other voters answer.`,
	}
	return changingMembers(cmd, "members/remove", action.RemoveServer, "Removed.")
}

func newTransferCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "transfer [SERVER]", Short: "Have another server lead, as before the leader is restarted", Args: cobra.MaximumNArgs(1)}
	return changingMembers(cmd, "members/transfer", action.TransferLeadership, "The leadership is handed over.")
}

// changingMembers is [changing] for a change to the servers, which is no command in the log.
func changingMembers(cmd *cobra.Command, endpoint string, preview func([]api.Member, string) (action.Action, error), done string) *cobra.Command {
	c := newConsent(cmd)
	return connected(cmd, func(r *session, args []string) error {
		id := strings.Join(args, "")
		if id == "" && len(args) > 0 {
			return misuse("the server's ID is empty")
		}
		members, err := live.Get[api.List[api.Member]](r.ctx, r.client, "members", nil)
		if err != nil {
			return err
		}
		a, err := preview(members.Items, id)
		if err != nil {
			return err
		}
		why, agreed, err := r.agree(c, a)
		if !agreed {
			return err
		}
		at, err := live.Call[api.AsOf](r.ctx, r.client, http.MethodPost, endpoint, url.Values{"id": {id}, "why": {why}}, nil)
		return answer(r, at, err, func() { r.out.Line("%s", done) })
	})
}

// agree shows an action that affects no claim, and asks if it is dangerous. In a dry run, nothing is agreed.
func (r *session) agree(c *consent, a action.Action) (why string, agreed bool, err error) {
	show := func(out *cli.Printer) {
		printAction(out, a)
		printVouch(out, a)
	}
	switch {
	case c.dryRun:
		described := struct {
			Title  string `json:"title"`
			Effect string `json:"effect"`
		}{a.Title, a.Effect}
		return "", false, answer(r, described, nil, func() { show(r.out) })
	case a.Vouch == "":
		return c.why, true, nil
	case !c.yes:
		show(r.aside)
	}
	why, err = r.confirm(c)
	return why, err == nil, err
}

func newRecoverCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "recover --dir DIR", Short: "Make the surviving servers the whole cluster, after its quorum is lost", Args: cobra.NoArgs,
		Long: `Recover works on the directory of a stopped server, and calls no cluster. Stop every
survivor and copy its directory. Run this once on each, with the same --survivor,
--operator and --why. Then start them, and join new servers.

The cluster comes back in maintenance, and "volclaim status" lists what keeps that open.`,
		Example: `  volclaim cluster recover --dir s1 --survivor s1=10.0.0.1:7461 --survivor s2=10.0.0.2:7461`,
	}
	c, flags := newConsent(cmd), cmd.Flags()
	dir := flags.String("dir", "", "the server's directory is `DIR`")
	survivors := flags.StringArray("survivor", nil, "the server `ID=ADDRESS` stays; give each, this one too (default: this one alone)")
	operator := flags.String("operator", "", "go on record as `NAME` (default $VOLCLAIM_OPERATOR, or $USER)")
	asJSON := flags.Bool("json", false, "print JSON")
	cmd.MarkFlagsOneRequired("dir")

	run := func(r *session) error {
		var peers []volclaim.Peer
		for _, survivor := range *survivors {
			id, address, ok := strings.Cut(survivor, "=")
			if !ok || id == "" {
				return misuse("--survivor takes ID=ADDRESS, and is %q", survivor)
			}
			peers = append(peers, volclaim.Peer{ID: id, Address: address})
		}
		if _, err := os.Stat(filepath.Join(*dir, "raft.db")); err != nil {
			return misuse("%q is not a server's directory: %v", *dir, err)
		}
		by := cmp.Or(*operator, os.Getenv("VOLCLAIM_OPERATOR"), os.Getenv("USER"), "operator")
		if err := api.CheckOperator(by); err != nil {
			return err
		}
		why, agreed, err := r.agree(c, action.RecoverQuorum(*dir, *survivors))
		if !agreed {
			return err
		}
		cfg := volclaim.ServerConfig{Dir: *dir, Config: volclaim.Config{Logger: slog.New(slog.DiscardHandler)}}
		if err := volclaim.RecoverQuorumInMaintenance(cfg, structs.Decision{By: by, Why: why}, peers...); err != nil {
			return err
		}
		recovered := struct {
			Recovered string `json:"recovered"`
		}{*dir}
		return answer(r, recovered, nil, func() { r.out.Line("Recovered. Start the server once every survivor is recovered.") })
	}
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		r := newSession(cmd)
		r.asJSON = *asJSON
		return r.finish(run(r))
	}
	return cmd
}
