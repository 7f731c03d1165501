package agent

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/volclaim/volclaim/csi"
	"github.com/volclaim/volclaim/internal/agents/machine"
	"github.com/volclaim/volclaim/structs"
)

// plugins keeps a client for each socket in the plugin directory.
type plugins struct {
	cfg     Config
	machine machine.Machine
	log     *slog.Logger
	changed func()

	// surveyed is closed once the sockets that were there at the start have been
	// tried. A report before that would take a restarted agent's plugins off the record.
	surveyed chan struct{}

	mu        sync.Mutex
	clients   map[string]machine.Plugin // by socket
	described chan struct{}             // closed and replaced at each report
}

func newPlugins(cfg Config, log *slog.Logger, changed func()) *plugins {
	return &plugins{
		cfg: cfg, machine: *machine.Of(&cfg), log: log, changed: changed,
		surveyed: make(chan struct{}), clients: map[string]machine.Plugin{}, described: make(chan struct{}),
	}
}

// watch follows the sockets as they come and go, until ctx ends.
func (p *plugins) watch(ctx context.Context) {
	var followers, firstTries sync.WaitGroup
	defer followers.Wait()
	followed := map[string]context.CancelFunc{}
	for first := true; first || pause(ctx, p.cfg.CheckInterval); first = false {
		sockets := p.machine.Sockets(p.cfg.PluginDir)
		for socket, stop := range followed {
			if !slices.Contains(sockets, socket) {
				stop()
				delete(followed, socket)
			}
		}
		for _, socket := range sockets {
			if followed[socket] != nil {
				continue
			}
			present, stop := context.WithCancel(ctx)
			followed[socket] = stop
			tried := func() {}
			if first {
				firstTries.Add(1)
				tried = sync.OnceFunc(firstTries.Done)
			}
			followers.Go(func() {
				if client := p.follow(present, socket, tried); client != nil && ctx.Err() == nil {
					p.remove(socket, client)
				}
			})
		}
		if first {
			firstTries.Wait()
			close(p.surveyed)
		}
	}
}

// follow connects to a socket, and watches its plugin's health until ctx ends. It
// returns the client that it added, if any.
func (p *plugins) follow(ctx context.Context, socket string, tried func()) machine.Plugin {
	var warner warner
	for {
		client, err := p.add(ctx, socket)
		tried()
		if err == nil {
			p.log.Info("found a plugin", "plugin", client.Info().Plugin.ID, "socket", socket)
			client.Watch(ctx, p.awaitReport)
			return client
		}
		if !pause(ctx, p.cfg.CheckInterval) {
			return nil
		}
		warner.warn(p.log, "a socket in the plugin directory cannot be used", err)
	}
}

// awaitReport holds a plugin's watch until the hub has seen the change. The leader
// must see even a brief restart, which ends the backoff of the plugin's calls.
func (p *plugins) awaitReport(ctx context.Context, _ []structs.Command) error {
	p.mu.Lock()
	described := p.described
	p.mu.Unlock()
	p.changed()
	select {
	case <-described:
	case <-ctx.Done(): // there is no leader, and the next one asks anyway
	}
	return nil
}

func (p *plugins) add(ctx context.Context, socket string) (machine.Plugin, error) {
	config := csi.Config{
		Endpoint: socket, Node: p.cfg.Node, Controller: p.cfg.Node, BootID: p.cfg.BootID,
		MountRoot: p.cfg.MountRoot, Secrets: p.cfg.Secrets, Logger: p.log,
	}
	// The name has to tell: a plugin that was started for one role often answers for both.
	name := "." + filepath.Base(socket)
	config.ControllerOnly = strings.HasSuffix(name, ".controller.sock")
	if strings.HasSuffix(name, ".node.sock") {
		config.Controller = ""
	}
	client, err := p.machine.DialPlugin(ctx, config)
	if err != nil {
		return nil, err
	}

	p.mu.Lock()
	defer p.mu.Unlock()
	info := client.Info()
	for other, rival := range p.clients {
		has := rival.Info()
		sameRole := has.Node != nil && info.Node != nil || has.Controller != nil && info.Controller != nil
		if other == socket || has.Plugin.ID == info.Plugin.ID && sameRole {
			_ = client.Close()
			return nil, fmt.Errorf("%q serves plugin %q in a role that %q has already", socket, info.Plugin.ID, other)
		}
	}
	p.clients[socket] = client
	return client, nil
}

func (p *plugins) remove(socket string, client machine.Plugin) {
	p.log.Info("a plugin's socket is gone", "plugin", client.Info().Plugin.ID, "socket", socket)
	p.mu.Lock()
	delete(p.clients, socket)
	p.mu.Unlock()
	_ = client.Close()
	p.changed()
}

// close is for when watch has returned, and no call is under way.
func (p *plugins) close() {
	for _, client := range p.clients {
		_ = client.Close()
	}
}

func (p *plugins) describe(ctx context.Context) ([]csi.Info, error) {
	select {
	case <-p.surveyed:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	close(p.described)
	p.described = make(chan struct{})
	var infos []csi.Info
	for _, socket := range slices.Sorted(maps.Keys(p.clients)) {
		infos = append(infos, p.clients[socket].Info())
	}
	return infos, nil
}

func (p *plugins) node(plugin string) (machine.Plugin, error) {
	return p.find(plugin, "node instance", func(info csi.Info) bool { return info.Node != nil })
}

func (p *plugins) controller(plugin string) (machine.Plugin, error) {
	return p.find(plugin, "controller", func(info csi.Info) bool { return info.Controller != nil })
}

func (p *plugins) find(plugin, role string, hasRole func(csi.Info) bool) (machine.Plugin, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, client := range p.clients {
		if info := client.Info(); info.Plugin.ID == plugin && hasRole(info) {
			return client, nil
		}
	}
	return nil, refused(fmt.Errorf("node %q has no %s of plugin %.200q in %q", p.cfg.Node, role, plugin, p.cfg.PluginDir))
}
