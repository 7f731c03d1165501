package agent

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"path/filepath"
	"slices"
	"time"

	"github.com/volclaim/volclaim/internal/agents/machine"
	"github.com/volclaim/volclaim/internal/server/role"
	"github.com/volclaim/volclaim/structs"
)

const (
	defaultCheckInterval   = 2 * time.Second
	defaultLease           = 20 * time.Second
	defaultWatchdogTimeout = 8 * time.Second

	// The limits of each of those times.
	shortestTime = 10 * time.Millisecond
	longestTime  = time.Hour
)

// Config describes an agent. It needs Node, Servers, Dir, and either TLS or
// InsecureAllowPlaintext.
type Config struct {
	// Node is the node's ID, which its certificate must name.
	Node string

	// Servers are the host:port addresses of every server's hub. The agent finds the leader among them.
	Servers []string

	// TLS needs RootCAs, and a certificate with the URI volclaim://node/ID.
	TLS *tls.Config

	// InsecureAllowPlaintext permits a nil TLS. Whoever answers at Servers can then
	// mount volumes on this node, and stop its allocations.
	InsecureAllowPlaintext bool

	// Dir holds the agent's identity and its journal, which has no secret in it. It is created if it is missing.
	Dir string

	// PluginDir is searched for sockets named *.sock, and so is each directory in it.
	// One named node.sock or *.node.sock serves node calls only, and likewise for
	// controller. Any other serves both. The default is "plugins" in Dir.
	PluginDir string

	// MountRoot is where volumes are staged and mounted. Those beneath an earlier root stay
	// where they are. The default is "volumes" in Dir. It and its parents are created, if
	// they are missing, so that every user can pass through them.
	MountRoot string

	// Stop returns nil once the allocation has no process left on this node, and
	// none is about to start. It is also called for allocations that have stopped
	// already or never ran here, and concurrently for different ones. It must return
	// when ctx ends. After an error it is called again.
	//
	// With or without it, no volume is released while the agent sees a process that has it. If
	// Stop is nil and the agent cannot see every process, that of a lost allocation stays held.
	Stop func(ctx context.Context, request StopRequest) error

	// Secrets resolves the SecretRef of a volume, at each call to a plugin. It must
	// be safe for concurrent use, and keep secrets out of its own errors.
	Secrets func(ctx context.Context, volume structs.VolumeKey, ref string) (map[string]string, error)

	// PluginsWithoutMounts names the plugins that put a plain directory or a link at
	// the target path. For those the agent checks only that the path leads somewhere.
	PluginsWithoutMounts []string

	// CheckInterval is how often the agent looks for plugins, and checks its
	// mounts. The default is 2 seconds.
	CheckInterval time.Duration

	// Watchdog turns self-fencing on. When the agent has not heard from the leader
	// for the time of Lease, it stops the allocations whose volumes can be written
	// to, and unmounts those. If that takes longer than WatchdogTimeout, the watchdog
	// resets the machine. The defaults are 20 and 8 seconds.
	//
	// That also happens when the servers lose their quorum, and the machine is reset
	// if the agent itself is gone for WatchdogTimeout while it has such a volume.
	Watchdog        Watchdog
	Lease           time.Duration
	WatchdogTimeout time.Duration

	// BootID must change when the machine loses its mounts, and only then. The default is the kernel's.
	// Setting it turns the hardware ID off, so that Dir alone tells this machine from another.
	BootID string

	// Logger defaults to [slog.Default].
	Logger *slog.Logger

	hardwareID string
	seam
}

// seam lets this module's simulation run an agent on a machine of its own making.
type seam = machine.Seam

// StopRequest names an allocation that must not run, and says why.
type StopRequest struct {
	Allocation string
	Cause      StopCause
}

// StopCause is why an allocation is stopped. It is an open set. After any cause,
// [Agent.WaitMounted] says whether the allocation can start again.
type StopCause string

// The causes.
const (
	// StopOver says that the allocation has ended, was lost or deleted, or had its volumes taken away.
	StopOver StopCause = "over"

	// StopMountVanished says that one of its mounts is gone, covered or dead.
	StopMountVanished StopCause = "mount-vanished"

	// StopLeaseExpired says that the node is fencing itself.
	StopLeaseExpired StopCause = "lease-expired"
)

// complete checks c, and returns it with its defaults filled in.
func (c Config) complete() (Config, error) {
	c.Servers, c.PluginsWithoutMounts = slices.Compact(slices.Sorted(slices.Values(c.Servers))), slices.Clone(c.PluginsWithoutMounts)
	c.PluginDir = cmp.Or(c.PluginDir, filepath.Join(c.Dir, "plugins"))
	c.MountRoot = cmp.Or(c.MountRoot, filepath.Join(c.Dir, "volumes"))
	c.CheckInterval = cmp.Or(c.CheckInterval, defaultCheckInterval)
	if c.Watchdog == nil && (c.Lease != 0 || c.WatchdogTimeout != 0) {
		return c, errors.New("invalid agent configuration: Lease and WatchdogTimeout need a Watchdog")
	}
	c.Lease = cmp.Or(c.Lease, defaultLease)
	c.WatchdogTimeout = cmp.Or(c.WatchdogTimeout, defaultWatchdogTimeout)
	c.Logger = cmp.Or(c.Logger, slog.Default())
	if err := c.validate(); err != nil {
		return c, fmt.Errorf("invalid agent configuration: %w", err)
	}
	m := machine.Of(&c.seam)
	if *m = m.OrReal(); m.Kernel == nil {
		return c, errors.New("an agent runs only on Linux")
	}
	if c.BootID == "" {
		var err error
		if c.BootID, err = m.Kernel.BootID(); err != nil {
			return c, fmt.Errorf("cannot tell which boot of the machine this is; set BootID: %w", err)
		}
		c.hardwareID = m.Kernel.HardwareID()
	}
	c.TLS = serversOnly(c.TLS)
	return c, nil
}

func (c Config) validate() error {
	var faults []error
	fault := func(format string, args ...any) { faults = append(faults, fmt.Errorf(format, args...)) }
	if err := (structs.UpsertNode{ID: c.Node, BootID: c.BootID}).Validate(); err != nil {
		faults = append(faults, err)
	}
	if len(c.Servers) == 0 {
		fault("Servers is empty")
	}
	for _, address := range c.Servers {
		if _, port, err := net.SplitHostPort(address); err != nil || port == "" {
			fault("the server %.200q is not a host and a port", address)
		}
	}
	if c.TLS != nil {
		faults = append(faults, role.CheckDialer(c.TLS))
	} else if !c.InsecureAllowPlaintext {
		fault("set TLS, or InsecureAllowPlaintext")
	}
	if c.Dir == "" {
		fault("Dir is empty")
	}
	if c.Stop == nil && c.Watchdog != nil {
		fault("a Watchdog needs Stop: a node that cannot stop its writers cannot fence itself")
	}
	for _, d := range []time.Duration{c.CheckInterval, c.Lease, c.WatchdogTimeout} {
		if d < shortestTime || d > longestTime {
			fault("CheckInterval, Lease and WatchdogTimeout must be between %v and %v, and one is %v", shortestTime, longestTime, d)
		}
	}
	return errors.Join(faults...)
}

// serversOnly returns a copy of c that does not take another node for a server,
// though the same authority has signed both.
func serversOnly(c *tls.Config) *tls.Config {
	if c == nil {
		return nil
	}
	hardened, hostsCheck := role.Harden(c), c.VerifyConnection
	hardened.VerifyConnection = func(state tls.ConnectionState) error {
		if err := role.RequireServer(state); err != nil || hostsCheck == nil {
			return err
		}
		return hostsCheck(state)
	}
	return hardened
}
