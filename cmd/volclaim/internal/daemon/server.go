package daemon

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"path/filepath"

	"github.com/volclaim/volclaim/service"

	"github.com/spf13/cobra"

	"github.com/volclaim/volclaim"
	"github.com/volclaim/volclaim/cmd/volclaim/internal/cli"
	"github.com/volclaim/volclaim/cmd/volclaim/internal/live"
	"github.com/volclaim/volclaim/hub"
	"github.com/volclaim/volclaim/internal/server/role"
)

type serverFlags struct {
	server  volclaim.ServerConfig
	hub     hub.Config
	agents  string
	tls     tlsFlags
	http    live.Endpoint
	noToken bool
}

func newServerCommand() *cobra.Command {
	f := serverFlags{http: live.Endpoint{Address: live.DefaultAddress}}
	cmd := &cobra.Command{
		Use:   "server --dir DIR",
		Short: "Run a server, with a hub for agents and a page for operators",
		Long: `Server keeps the records of volumes, takes connections from agents, and serves
the page, the API and /metrics over HTTP. Requests need the token that it keeps in
DIR/operator.token, unless --http-token-file names another.

Without --listen it is a cluster of one. For more, give each server --listen, the
first also --bootstrap, and the others --join.`,
		Example: `  volclaim server --dir s1 --tls-ca certs/ca.pem --tls-cert certs/server-127.0.0.1.pem`,
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := f.configure(slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil))); err != nil {
				return err
			}
			if err := f.serve(cmd.Context(), cmd.OutOrStdout()); err != nil {
				return cli.Exit(cli.Failed, err)
			}
			return nil
		},
	}
	flags, s := cmd.Flags(), &f.server
	flags.StringVar(&s.Dir, "dir", "", "keep the log and the snapshots in `DIR`")
	flags.StringVar(&s.ID, "id", "", "the server's `ID` (default: the one that --dir has, or a random one)")
	flags.StringVar(&s.Listen, "listen", "", "take connections from other servers at `ADDRESS`")
	flags.StringVar(&s.Advertise, "advertise", "", "the other servers dial `ADDRESS`, and not that of --listen")
	flags.BoolVar(&s.Bootstrap, "bootstrap", false, "found a cluster, if --dir is empty")
	flags.StringSliceVar(&s.Join, "join", nil, "ask the server at `ADDRESS` to be let into its cluster")
	flags.BoolVar(&s.HoldFormatLevel, "hold-format-level", false, "do not raise the format level after an upgrade, which keeps a way back; give it to every server")
	flags.StringVar(&f.agents, "agents", "127.0.0.1:7462", "take connections from agents at `ADDRESS`")
	flags.DurationVar(&f.hub.DownAfter, "down-after", 0, "mark a node down once it has been silent for `TIME` (default 20s)")
	flags.StringSliceVar(&f.hub.ControllerNodes, "controller-node", nil, "use only the controllers on the node with this `ID`; may be repeated")
	f.tls.addTo(cmd)
	f.http.AddFlags(cmd, "http")
	flags.BoolVar(&f.noToken, "insecure-no-token", false, "ask for no token, so that every user of this machine is an operator")
	cmd.MarkFlagsMutuallyExclusive("insecure-no-token", "http-token-file")
	return cmd
}

// configure completes the server's configuration.
func (f *serverFlags) configure(log *slog.Logger) (err error) {
	if f.server.Dir == "" {
		return errors.New("a server needs --dir")
	}
	if !f.noToken {
		f.http.OwnTokenFile = filepath.Join(f.server.Dir, "operator.token")
	}
	f.server.InsecureAllowPlaintext, f.server.Logger, f.http.Logger = f.tls.plaintext, log, log
	f.server.TLS, _, err = f.tls.loadFor(role.Server, log)
	return err
}

// serve runs the server until ctx ends, or one of its parts fails.
func (f *serverFlags) serve(ctx context.Context, out io.Writer) error {
	web, err := f.http.Listen()
	if err != nil {
		return err
	}
	cfg := service.Config{Server: f.server, Hub: f.hub, HTTP: web}
	if err := web.Protect(&cfg.Admin); err != nil {
		return errors.Join(err, web.Close())
	}
	cfg.Agents, err = net.Listen("tcp", f.agents)
	if err != nil {
		return errors.Join(fmt.Errorf("listening for agents: %w", err), web.Close())
	}
	cfg.Started = func(server *volclaim.Server) {
		fmt.Fprintf(out, "server %q takes agents at %s, and operators at %s\n", server.Self().ID, cfg.Agents.Addr(), web.URL())
	}
	return service.Run(ctx, cfg)
}
