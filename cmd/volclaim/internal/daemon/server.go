package daemon

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"path/filepath"
	"sync"

	"github.com/spf13/cobra"

	"github.com/volclaim/volclaim"
	"github.com/volclaim/volclaim/admin"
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
			h, err := f.configure(slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil)))
			if err != nil {
				return err
			}
			if err := f.serve(cmd.Context(), h, cmd.OutOrStdout()); err != nil {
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

// configure completes the server's configuration, and returns the hub that is its driver.
func (f *serverFlags) configure(log *slog.Logger) (*hub.Hub, error) {
	if f.server.Dir == "" {
		return nil, errors.New("a server needs --dir")
	}
	if !f.noToken {
		f.http.OwnTokenFile = filepath.Join(f.server.Dir, "operator.token")
	}
	secure, _, err := f.tls.loadFor(role.Server, log)
	if err != nil {
		return nil, err
	}
	f.hub.TLS, f.hub.InsecureAllowPlaintext, f.hub.Logger = secure, f.tls.plaintext, log
	h, err := hub.New(f.hub)
	if err != nil {
		return nil, err
	}
	f.server.TLS, f.server.InsecureAllowPlaintext = secure, f.tls.plaintext
	f.server.Config = volclaim.Config{ControllerDriver: h, NodeDriver: h, Logger: log}
	return h, nil
}

// serve runs the server until ctx ends, or one of its parts fails.
func (f *serverFlags) serve(ctx context.Context, h *hub.Hub, out io.Writer) error {
	web, err := f.http.Listen()
	if err != nil {
		return err
	}
	agents, err := net.Listen("tcp", f.agents)
	if err != nil {
		return errors.Join(fmt.Errorf("listening for agents: %w", err), web.Close())
	}
	server, err := volclaim.Open(f.server)
	if err != nil {
		return errors.Join(err, agents.Close(), web.Close())
	}
	fmt.Fprintf(out, "server %q takes agents at %s, and operators at %s\n", server.Self().ID, agents.Addr(), web.URL())

	running, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	var parts sync.WaitGroup
	parts.Go(func() { stop(h.Serve(running, server.Engine, agents)) })
	parts.Go(func() { stop(web.Serve(running, admin.Config{Server: server, Logger: f.server.Logger})) })
	parts.Wait()
	if ctx.Err() != nil {
		return server.Close()
	}
	return errors.Join(context.Cause(running), server.Close())
}
