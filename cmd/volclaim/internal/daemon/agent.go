package daemon

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"time"

	"github.com/spf13/cobra"

	"github.com/volclaim/volclaim/agent"
	"github.com/volclaim/volclaim/cmd/volclaim/internal/cli"
	"github.com/volclaim/volclaim/internal/server/role"
	"github.com/volclaim/volclaim/structs"
)

type agentFlags struct {
	config                            agent.Config
	tls                               tlsFlags
	stopProgram, secretsDir, watchdog string
}

func newAgentCommand() *cobra.Command {
	var f agentFlags
	cmd := &cobra.Command{
		Use:   "agent --dir DIR --server ADDRESS",
		Short: "Run a node's agent, which mounts volumes through CSI plugins",
		Long: `Agent connects a node to the servers, and makes the storage calls that they ask for.
It finds plugins by their sockets, in DIR/plugins unless --plugin-dir says otherwise.

It starts no workload. If you run something on a volume, give --stop-program, so
that the agent can stop it before the volume is taken away. Either way, it releases
no volume while it sees a process that still has it.`,
		Example: `  volclaim agent --dir n1 --server 127.0.0.1:7462 --tls-ca certs/ca.pem --tls-cert certs/node-n1.pem`,
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			config, err := f.agentConfig(slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil)))
			if err != nil {
				return err
			}
			a, err := agent.Start(config)
			if err == nil {
				<-cmd.Context().Done()
				err = a.Close()
			}
			if err != nil {
				return cli.Exit(cli.Failed, err)
			}
			return nil
		},
	}
	flags, c := cmd.Flags(), &f.config
	flags.StringVar(&c.Dir, "dir", "", "keep the agent's identity and journal in `DIR`")
	flags.StringSliceVar(&c.Servers, "server", nil, "a server takes agents at `ADDRESS`; give every server's")
	flags.StringVar(&c.Node, "node", "", "the node's `ID` (default: the one in the certificate)")
	flags.StringVar(&c.PluginDir, "plugin-dir", "", "look for plugins' sockets in `DIR` (default: plugins in --dir)")
	flags.StringVar(&c.MountRoot, "mount-root", "", "mount volumes beneath `DIR` (default: volumes in --dir)")
	flags.StringSliceVar(&c.PluginsWithoutMounts, "plugin-without-mounts", nil, "`PLUGIN` makes links or plain directories; do not look for its mounts in the kernel")
	flags.StringVar(&c.BootID, "boot-id", "", "`ID` changes whenever the machine loses its mounts (default: the kernel's); turns the hardware ID off")
	flags.StringVar(&f.stopProgram, "stop-program", "", "run `PROGRAM` with an allocation's ID and a cause; it exits with 0 once that has stopped")
	flags.StringVar(&f.secretsDir, "secrets-dir", "", "a volume's secret reference names a file in `DIR`, with a JSON object of strings")
	flags.StringVar(&f.watchdog, "watchdog", "", "fence this node with the watchdog `DEVICE`, which may reset the machine; needs --stop-program")
	flags.DurationVar(&c.Lease, "lease", 0, "with --watchdog, stop writing after `TIME` without a leader (default 20s)")
	flags.DurationVar(&c.WatchdogTimeout, "watchdog-timeout", 0, "with --watchdog, reset the machine if stopping takes `TIME` (default 8s)")
	f.tls.addTo(cmd)
	cmd.AddCommand(newLeaveCommand())
	return cmd
}

func newLeaveCommand() *cobra.Command {
	var dir string
	cmd := &cobra.Command{
		Use:   "leave --dir DIR",
		Short: "Make a stopped agent leave its cluster, so that it can join another",
		Long: `An agent belongs to the first cluster that it reaches, and refuses any other. Leave ends that.
Stop the agent first. Its mounts stay: it reports them to its next cluster, which stops
their workloads and unmounts them, unless it is in maintenance and adopts them.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if dir == "" {
				return errors.New("give the agent's --dir")
			}
			cluster, err := agent.Leave(dir)
			switch {
			case err != nil:
				return cli.Exit(cli.Failed, err)
			case cluster == "":
				_, err = fmt.Fprintf(cmd.OutOrStdout(), "The agent of %q belongs to no cluster.\n", dir)
			default:
				_, err = fmt.Fprintf(cmd.OutOrStdout(), "The agent has left cluster %q, and joins the next that it reaches.\n", cluster)
			}
			return err
		},
	}
	cmd.Flags().StringVar(&dir, "dir", "", "the agent's `DIR`")
	return cmd
}

func (f *agentFlags) agentConfig(log *slog.Logger) (agent.Config, error) {
	c := f.config
	if c.Dir == "" || len(c.Servers) == 0 {
		return c, errors.New("an agent needs --dir and --server")
	}
	secure, certified, err := f.tls.loadFor(role.Node, log)
	if err != nil {
		return c, err
	}
	c.TLS, c.InsecureAllowPlaintext, c.Logger = secure, f.tls.plaintext, log
	c.Node = cmp.Or(c.Node, certified)
	if c.Node == "" {
		return c, errors.New("without a certificate, an agent needs --node")
	}
	if secure != nil && c.Node != certified {
		return c, fmt.Errorf("--node is %q, but the certificate is that of node %q", c.Node, certified)
	}

	if f.stopProgram != "" {
		program, err := exec.LookPath(f.stopProgram)
		if err != nil {
			return c, fmt.Errorf("--stop-program: %w", err)
		}
		c.Stop = func(ctx context.Context, r agent.StopRequest) error { return runStopProgram(ctx, program, r) }
	}
	if f.watchdog != "" {
		if f.stopProgram == "" {
			return c, errors.New("--watchdog needs --stop-program: a node that cannot stop its writers cannot fence itself")
		}
		c.Watchdog = agent.DeviceWatchdog(f.watchdog)
	}
	if f.secretsDir != "" {
		c.Secrets = func(_ context.Context, _ structs.VolumeKey, ref string) (map[string]string, error) {
			return readSecrets(f.secretsDir, ref)
		}
	}
	return c, nil
}

func runStopProgram(ctx context.Context, program string, r agent.StopRequest) error {
	stop := exec.CommandContext(ctx, program, r.Allocation, string(r.Cause))
	stop.WaitDelay = time.Second // for a child of its own that keeps the output open
	if output, err := stop.CombinedOutput(); err != nil && !errors.Is(err, exec.ErrWaitDelay) {
		return fmt.Errorf("%q: %w: %.500q", program, err, output)
	}
	return nil
}

func readSecrets(dir, ref string) (map[string]string, error) {
	file, err := os.OpenInRoot(dir, ref) // the reference is a user's text, and must not lead out of dir
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	var secrets map[string]string
	if json.NewDecoder(io.LimitReader(file, structs.MaxMapBytes)).Decode(&secrets) != nil {
		// The decoder's error could quote a secret.
		return nil, fmt.Errorf("%q is not a JSON object of strings, in UTF-8 with no byte order mark and within %d bytes", ref, structs.MaxMapBytes)
	}
	return secrets, nil
}
