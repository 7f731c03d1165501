// Package machine is all that an agent touches outside its own process: the kernel,
// its directory, the plugins and the network. It gives facts and carries out orders,
// and the rules are the agent's. A simulation puts fakes in its place:
//
//	*machine.Of(&agentConfig) = machine.Machine{Kernel: ..., OpenDir: ..., ...}
package machine

import (
	"context"
	"io/fs"
	"net"
	"os"
	"path/filepath"

	"github.com/volclaim/volclaim/csi"
	"github.com/volclaim/volclaim/internal/agents/verb"
	"github.com/volclaim/volclaim/structs"
)

// Machine is an agent's way out. A field that is nil stands for the real thing.
type Machine struct {
	Kernel Kernel

	// OpenDir makes the agent's directory if it is missing, and locks it until it is closed.
	OpenDir func(path string) (Dir, error)

	// Sockets lists the plugins' sockets in a directory, and DialPlugin connects to one.
	Sockets    func(dir string) []string
	DialPlugin func(context.Context, csi.Config) (Plugin, error)

	// Dial connects to a server's hub.
	Dial func(ctx context.Context, address string) (net.Conn, error)
}

// Plugin is what an agent uses of a [csi.Client].
type Plugin interface {
	verb.Driver

	VolumeHealth(context.Context, structs.NodeRequest) (problem string, _ error)
	VolumeUsage(context.Context, structs.NodeRequest) (structs.Usage, error)
	Info() csi.Info
	Watch(ctx context.Context, report func(context.Context, []structs.Command) error)
	Close() error
}

// OrReal returns m with the real thing in each field that is nil.
func (m Machine) OrReal() Machine {
	if m.Kernel == nil {
		m.Kernel = realKernel()
	}
	if m.OpenDir == nil {
		m.OpenDir = OpenDir
	}
	if m.Sockets == nil {
		m.Sockets = findSockets
	}
	if m.DialPlugin == nil {
		m.DialPlugin = func(ctx context.Context, config csi.Config) (Plugin, error) { return csi.Dial(ctx, config) }
	}
	if m.Dial == nil {
		m.Dial = func(ctx context.Context, address string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "tcp", address)
		}
	}
	return m
}

func findSockets(dir string) []string {
	var sockets []string
	for _, pattern := range []string{"*.sock", "*/*.sock"} {
		names, _ := fs.Glob(os.DirFS(dir), pattern) // fails only for a bad pattern
		for _, name := range names {
			path := filepath.Join(dir, name)
			if info, err := os.Stat(path); err == nil && info.Mode().Type() == fs.ModeSocket {
				sockets = append(sockets, path)
			}
		}
	}
	return sockets
}

// Seam lets the agent's public configuration carry a [Machine] without showing it:
// the configuration embeds Seam under an unexported alias.
type Seam struct{ machine Machine }

func (s *Seam) machineOf() *Machine { return &s.machine }

// Of returns the machine of a configuration that embeds [Seam], to read or set.
func Of(config interface{ machineOf() *Machine }) *Machine { return config.machineOf() }
