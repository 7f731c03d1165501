package csi

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/volclaim/volclaim/internal/agents/verb"
	"github.com/volclaim/volclaim/structs"
)

const (
	defaultProbeInterval    = 10 * time.Second
	defaultProbeTimeout     = 10 * time.Second
	defaultDescribeInterval = 5 * time.Minute

	// maxSocketPath is the size of sun_path on Linux, less its final NUL.
	maxSocketPath = 107

	bootIDFile = "/proc/sys/kernel/random/boot_id"
)

// Config says where a plugin instance listens and which calls it serves. It
// needs an Endpoint and at least one of Node and Controller.
type Config struct {
	// Endpoint is the plugin's socket, as "unix:///path" or as a plain path.
	Endpoint string

	// Plugin is the ID that volumes name. The default is the plugin's own name.
	Plugin string

	// Node is the host's ID of the node that the instance runs on. Unless
	// ControllerOnly is set, the instance stages and mounts there.
	Node string

	// Controller, if set, makes the instance attach and provision, under this ID.
	// It is ignored for a node instance of a plugin that has no controllers.
	Controller string

	// ControllerOnly says that the instance runs on Node but mounts nothing.
	ControllerOnly bool

	// BootID is the machine's, as in [structs.Node]. A request for another boot is
	// refused, and one for this boot is served under any external node ID. So a
	// new boot ID must be recorded together with the instance's [Commands].
	// The default is the kernel's, on Linux.
	BootID string

	// MountRoot is the absolute directory under which volumes are staged and
	// mounted. The default is [structs.DefaultMountRoot].
	MountRoot string

	// Secrets resolves the SecretRef of a volume, at each call. It must be
	// safe for concurrent use, and keep secrets out of its own errors.
	Secrets func(ctx context.Context, volume structs.VolumeKey, ref string) (map[string]string, error)

	// ProbeInterval is how often [Client.Watch] probes a healthy plugin, and
	// ProbeTimeout how long a plugin may take to describe itself or answer a
	// probe. Each defaults to 10 seconds. Storage calls end with their context.
	ProbeInterval time.Duration
	ProbeTimeout  time.Duration

	// DescribeInterval is how often [Client.Watch] reads the node's volume limit
	// again, which some backends change. The default is 5 minutes.
	DescribeInterval time.Duration

	// Logger defaults to [slog.Default]. Nothing is logged while all is well.
	Logger *slog.Logger
}

func (c Config) servesNode() bool { return c.Node != "" && !c.ControllerOnly }

func (c Config) withDefaults() Config {
	if c.BootID == "" {
		id, _ := os.ReadFile(bootIDFile) // without one, the external node ID has to tell
		c.BootID = strings.TrimSpace(string(id))
	}
	c.MountRoot = cmp.Or(c.MountRoot, structs.DefaultMountRoot)
	c.ProbeInterval = cmp.Or(c.ProbeInterval, defaultProbeInterval)
	c.ProbeTimeout = cmp.Or(c.ProbeTimeout, defaultProbeTimeout)
	c.DescribeInterval = cmp.Or(c.DescribeInterval, defaultDescribeInterval)
	c.Logger = cmp.Or(c.Logger, slog.Default())
	return c
}

// socket returns the path that Endpoint names.
func (c Config) socket() string {
	if path, ok := strings.CutPrefix(c.Endpoint, "unix:"); ok {
		return strings.TrimPrefix(path, "//")
	}
	return c.Endpoint
}

func (c Config) validate() error {
	var faults []string
	switch socket := c.socket(); {
	case socket == "":
		faults = append(faults, "Endpoint names no socket")
	case strings.Contains(socket, "://"):
		faults = append(faults, fmt.Sprintf("Endpoint %.200q is not a unix socket, the only kind that CSI allows", c.Endpoint))
	case len(socket) > maxSocketPath:
		faults = append(faults, fmt.Sprintf("Endpoint has a path of %d bytes, over the limit of %d", len(socket), maxSocketPath))
	}
	if !c.servesNode() && c.Controller == "" {
		faults = append(faults, "the instance would serve no calls: set Controller, or Node without ControllerOnly")
	}
	if !plainPath(c.MountRoot) {
		faults = append(faults, fmt.Sprintf(`MountRoot %.200q is not an absolute path without ".."`, c.MountRoot))
	}
	if c.ProbeInterval < 0 || c.ProbeTimeout < 0 || c.DescribeInterval < 0 {
		faults = append(faults, "ProbeInterval, ProbeTimeout and DescribeInterval cannot be negative")
	}
	if len(faults) == 0 {
		return nil
	}
	return &structs.Refusal{
		Reason:  structs.ReasonInvalid,
		Message: "invalid CSI configuration: " + strings.Join(faults, "; "),
		Faults:  faults,
	}
}

// Client drives one instance of a plugin. It is safe for concurrent use.
//
// Calls share one connection, which is checked before each, so a plugin that
// restarts is reached as soon as it listens. The connection closes by itself
// 250 ms after the last call or watch, so a client need not be closed.
type Client struct {
	config Config

	// name is what the plugin called itself at Dial. It never changes, and
	// neither do config.Plugin and the roles.
	name         string
	isController bool

	info   atomic.Pointer[Info]
	keeper keeper

	// externalIDs is the set of names that the plugin has given this machine. A
	// process does not outlive its machine, so a new name is only a correction.
	externalIDs sync.Map

	// limitSuspect tells the watch that the plugin found the machine full.
	limitSuspect chan struct{}

	recentSecrets, recentFlags recentValues
}

var _ verb.Driver = (*Client)(nil)

// Dial asks the plugin at config.Endpoint to describe itself. It does not wait
// for a plugin that is absent or not yet ready, but fails and says so.
func Dial(ctx context.Context, config Config) (*Client, error) {
	config = config.withDefaults()
	if err := config.validate(); err != nil {
		return nil, err
	}
	config.MountRoot = filepath.Clean(config.MountRoot)
	c := &Client{config: config, limitSuspect: make(chan struct{}, 1)}

	conn, info, err := c.examine(ctx)
	if err != nil {
		return nil, fmt.Errorf("probe the CSI plugin at %q: %w", config.socket(), err)
	}
	defer conn.close()
	if config.servesNode() {
		if err := checkPropagation(conn, config.MountRoot); err != nil {
			// The workloads may run where the plugin does, so this is no refusal.
			config.Logger.Warn("the CSI plugin's mounts will not show in this process",
				"plugin", info.Plugin.ID, "mount_root", config.MountRoot, "problem", err.Error())
		}
	}
	c.name, c.config.Plugin, c.isController = info.Name, info.Plugin.ID, info.Controller != nil
	c.info.Store(&info)
	return c, nil
}

// BootID returns the boot ID that the client checks requests against, for the node's record.
func (c *Client) BootID() string { return c.config.BootID }

// Info returns what [Dial] or, since then, [Client.Watch] last learned.
func (c *Client) Info() Info { return c.info.Load().clone() }

func (c *Client) healthy() bool { return c.info.Load().Problem == "" }

// Close closes the connection now, or when its calls and watches have ended. A
// later call connects again. The error is always nil.
func (c *Client) Close() error {
	c.keeper.drop()
	return nil
}

// serves refuses a request that was meant for another plugin, which might well
// answer that it has nothing to undo.
func (c *Client) serves(plugin string) error {
	if plugin != c.config.Plugin {
		return futile(fmt.Errorf("the request is for plugin %q, but this is plugin %q", plugin, c.config.Plugin))
	}
	return nil
}

func (c *Client) servesController(plugin string) error {
	if !c.isController {
		return futile(fmt.Errorf("this instance of plugin %q is not a controller: %w", c.config.Plugin, errors.ErrUnsupported))
	}
	return c.serves(plugin)
}

func (c *Client) servesNode(plugin, node string) error {
	if !c.config.servesNode() || node != c.config.Node {
		return futile(fmt.Errorf("this instance of plugin %q does not serve node %q", c.config.Plugin, node))
	}
	return c.serves(plugin)
}
