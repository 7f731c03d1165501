// Package remote has the commands that call a running cluster.
package remote

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/volclaim/volclaim/cmd/volclaim/internal/cli"
	"github.com/volclaim/volclaim/cmd/volclaim/internal/live"
	"github.com/volclaim/volclaim/internal/admin/api"
	"github.com/volclaim/volclaim/internal/core/query"
	"github.com/volclaim/volclaim/structs"
)

// Group is the part of the help that lists the commands against a running cluster.
var Group = &cobra.Group{ID: "live", Title: "Against a running cluster:"}

// Commands returns the commands, which all belong to [Group].
func Commands() []*cobra.Command {
	commands := []*cobra.Command{
		newStatusCommand(), newVolumeCommand(), newClaimCommand(), newNodeCommand(), newAllocationCommand(),
		newSnapshotCommand(), newClassCommand(), newPluginCommand(), newDriftCommand(), newLeftoversCommand(), newForcedActionsCommand(),
		newEventsCommand(), newMaintenanceCommand(), newClusterCommand(), newBackupCommand(), newRestoreCommand(), newApplyCommand(),
	}
	for _, command := range commands {
		command.GroupID = Group.ID
	}
	return commands
}

// noun returns a command that only holds verbs.
func noun(name, short string, verbs ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{Use: name, Short: short, SuggestionsMinimumDistance: 2}
	// Left to itself, cobra answers a misspelt verb with the help, and success.
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 {
			return cmd.Help()
		}
		if near := cmd.SuggestionsFor(args[0]); len(near) > 0 {
			return fmt.Errorf("unknown command %q for %q; did you mean %q?", args[0], cmd.CommandPath(), near[0])
		}
		return fmt.Errorf("unknown command %q for %q", args[0], cmd.CommandPath())
	}
	cmd.FParseErrWhitelist.UnknownFlags = true // They are the verb's.
	cmd.AddCommand(verbs...)
	return cmd
}

// session is one run of a command against a running cluster.
type session struct {
	ctx    context.Context
	cmd    *cobra.Command
	client *live.Client
	asJSON bool

	// out has the answer, and aside the previews and questions, which go to standard error.
	out, aside *cli.Printer
}

func newSession(cmd *cobra.Command) *session {
	return &session{ctx: cmd.Context(), cmd: cmd, out: cli.NewPrinter(cmd), aside: cli.NewAside(cmd)}
}

// connected gives a command the flags that name a cluster, and has it call run.
func connected(cmd *cobra.Command, run func(r *session, args []string) error) *cobra.Command {
	flags := cmd.Flags()
	flags.String("address", "", "call the server at `URL` (default $VOLCLAIM_ADDR, or "+live.DefaultAddress+")")
	flags.String("token-file", "", "send the token in `FILE` (default $VOLCLAIM_TOKEN_FILE)")
	flags.String("ca-file", "", "trust the certificate authority in `FILE` (default $VOLCLAIM_CA_FILE)")
	flags.String("operator", "", "go on record as `NAME` (default $VOLCLAIM_OPERATOR, or $USER)")
	asJSON := flags.Bool("json", false, "print JSON")
	if cmd.Args == nil {
		cmd.Args = cobra.NoArgs
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		r := newSession(cmd)
		r.asJSON = *asJSON
		var err error
		if r.client, err = connect(cmd); err != nil {
			return r.finish(misuse("%v", err))
		}
		defer r.client.Close()
		return r.finish(run(r, args))
	}
	return cmd
}

func connect(cmd *cobra.Command) (*live.Client, error) {
	// An empty variable in a script must not send a command to another cluster, or to all nodes.
	var empty string
	cmd.Flags().Visit(func(f *pflag.Flag) {
		if f.Value.String() == "" {
			empty = f.Name
		}
	})
	if empty != "" {
		return nil, fmt.Errorf("--%s needs a value, and is empty", empty)
	}
	setting := func(flag, variable string) string { return cmp.Or(cmd.Flag(flag).Value.String(), os.Getenv(variable)) }
	return live.NewClient(live.ClientConfig{
		Address:   cmp.Or(setting("address", "VOLCLAIM_ADDR"), live.DefaultAddress),
		TokenFile: setting("token-file", "VOLCLAIM_TOKEN_FILE"),
		CAFile:    setting("ca-file", "VOLCLAIM_CA_FILE"),
		Operator:  cmp.Or(setting("operator", "VOLCLAIM_OPERATOR"), os.Getenv("USER")),
	})
}

// finish ends the command. With --json, an error is also printed as JSON.
func (r *session) finish(err error) error {
	_, decided := errors.AsType[cli.ExitError](err)
	if err != nil && !decided && r.asJSON {
		r.out.Line("%s", r.out.Compact(asFailure(err)))
	}
	r.aside.Flush()
	unwritten := r.out.Finish(nil)
	if err == nil {
		return unwritten
	}
	switch {
	case decided:
		return err
	case errors.Is(err, structs.ReasonInvalid):
		return cli.Exit(cli.Misused, errors.New(cli.Visible(err.Error())))
	case errors.Is(err, api.ReasonUnauthorized):
		err = fmt.Errorf("%w; name its file with --token-file or VOLCLAIM_TOKEN_FILE. A server keeps it in operator.token in its directory", err)
	case errors.Is(err, structs.ReasonSizeUnknown):
		err = fmt.Errorf(`%w; "volume register" and "volume create" take --size, and "volume expand" takes --not-larger`, err)
	case errors.Is(err, structs.ReasonUnaccounted):
		err = fmt.Errorf(`%w; "volclaim status" has the remedies`, err)
	case errors.Is(err, syscall.ECONNREFUSED):
		err = fmt.Errorf("%w; name a running server with --address or VOLCLAIM_ADDR", err)
	}
	return cli.Exit(cli.Failed, errors.New(cli.Visible(err.Error())))
}

// asFailure returns the server's error as it came, and gives any other the same form.
func asFailure(err error) *api.Error {
	if failure, ok := errors.AsType[*api.Error](err); ok {
		return failure
	}
	reason, ok := errors.AsType[structs.Reason](err)
	if !ok {
		reason = api.ReasonFailed
	}
	return &api.Error{Reason: reason, Message: err.Error()}
}

// misuse is the error for arguments that make no sense.
func misuse(format string, args ...any) error {
	return &api.Error{Reason: structs.ReasonInvalid, Message: fmt.Sprintf(format, args...)}
}

// connection returns the flags that a printed command needs to reach the same cluster.
func (r *session) connection() (flags []string) {
	for _, name := range []string{"address", "token-file", "ca-file"} {
		if flag := r.cmd.Flag(name); flag.Changed {
			flags = append(flags, "--"+name+"="+flag.Value.String())
		}
	}
	return flags
}

func keyOf(name string) structs.VolumeKey { return api.KeyOf(name, structs.DefaultNamespace) }

func keyQuery(key structs.VolumeKey) url.Values {
	return url.Values{"namespace": {key.Namespace}, "id": {key.ID}}
}

// naming returns a command whose one argument names a record, which the shell completes.
func naming(kind query.Kind, use, short string) *cobra.Command {
	return &cobra.Command{Use: use, Short: short, Args: cobra.ExactArgs(1), ValidArgsFunction: completeName(kind)}
}

// completeName asks the cluster for the names that begin with what was typed.
func completeName(kind query.Kind) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		client, err := connect(cmd)
		if err != nil || len(args) > 0 {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		defer client.Close()
		ctx, cancel := context.WithTimeout(cmd.Context(), 5*time.Second)
		defer cancel()
		params := url.Values{"q": {typed}, "kind": {string(kind)}, "limit": {"1000"}, "local": {"true"}}
		found, _ := live.Get[api.List[query.Match]](ctx, client, "search", params) // With no answer, there is nothing to offer.
		var names []string
		for _, match := range found.Items {
			name := match.ID
			if match.Namespace != "" && (match.Namespace != structs.DefaultNamespace || strings.Contains(name+typed, "/")) {
				name = match.Namespace + "/" + name
			}
			if strings.HasPrefix(name, typed) && name == cli.Visible(name) {
				names = append(names, name)
			}
		}
		return names, cobra.ShellCompDirectiveNoFileComp
	}
}

// answer prints the server's answer as JSON, or calls show, unless there is an error.
func answer[T any](r *session, value T, err error, show func()) error {
	switch {
	case err != nil:
	case r.asJSON:
		r.out.Document(value)
	default:
		show()
	}
	return err
}
