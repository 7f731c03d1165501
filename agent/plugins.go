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
	"sync/atomic"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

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
	clients   map[string]instance // by socket
	described chan struct{}       // closed and replaced at each report
}

func newPlugins(cfg Config, log *slog.Logger, changed func()) *plugins {
	return &plugins{
		cfg: cfg, machine: *machine.Of(&cfg), log: log, changed: changed,
		surveyed: make(chan struct{}), clients: map[string]instance{}, described: make(chan struct{}),
	}
}

// watch follows the sockets as they come and go, until ctx ends.
func (p *plugins) watch(ctx context.Context) {
	var followers, firstTries sync.WaitGroup
	defer followers.Wait()
	followed := map[string]func(){} // stops the socket's follower, and waits for that
	for first := true; first || pause(ctx, p.cfg.CheckInterval); first = false {
		sockets := p.machine.Sockets(p.cfg.PluginDir)
		for socket, stop := range followed {
			if !slices.Contains(sockets, socket) {
				stop()
				p.remove(socket)
				delete(followed, socket)
			}
		}
		for _, socket := range sockets {
			if followed[socket] != nil {
				continue
			}
			present, gone := context.WithCancel(ctx)
			stopped := make(chan struct{})
			followed[socket] = func() {
				gone()
				<-stopped
			}
			tried := func() {}
			if first {
				firstTries.Add(1)
				tried = sync.OnceFunc(firstTries.Done)
			}
			followers.Go(func() {
				defer close(stopped)
				p.follow(present, socket, tried)
			})
		}
		if first {
			firstTries.Wait()
			close(p.surveyed)
		}
	}
}

// instance is the client of a socket.
type instance struct {
	machine.Plugin
	stopWatch context.CancelFunc
}

// follow keeps a client for a socket, and watches its plugin's health, until ctx ends.
// Once that has been bad it dials anew, as what returns there may be another plugin, or have other roles.
func (p *plugins) follow(ctx context.Context, socket string, tried func()) {
	var warner warner
	var watching sync.WaitGroup
	defer watching.Wait()
	var wasUnwell atomic.Bool
	for first := true; first || pause(ctx, p.cfg.CheckInterval); first = false {
		p.mu.Lock()
		present, has := p.clients[socket]
		p.mu.Unlock()
		if has && !wasUnwell.Load() && present.Info().Problem == "" {
			continue
		}
		client, err := p.dial(ctx, socket)
		if err == nil && has && sameRoles(client.Info(), present.Info()) {
			_ = client.Close() // the present one's watch sees to its return
			wasUnwell.Store(false)
			continue
		}
		if err == nil {
			watched, stopWatch := context.WithCancel(ctx)
			if err = p.add(socket, instance{client, stopWatch}); err == nil {
				p.log.Info("found a plugin", "plugin", client.Info().Plugin.ID, "socket", socket)
				wasUnwell.Store(false)
				watching.Go(func() {
					client.Watch(watched, func(ctx context.Context, _ []structs.Command) error {
						wasUnwell.CompareAndSwap(false, client.Info().Problem != "")
						p.awaitReport(ctx)
						return nil
					})
				})
			}
		}
		tried()
		if !has && !first && ctx.Err() == nil {
			warner.warn(p.log, "a socket in the plugin directory cannot be used", err)
		}
	}
}

func sameRoles(a, b csi.Info) bool {
	return a.Plugin.ID == b.Plugin.ID && (a.Node == nil) == (b.Node == nil) && (a.Controller == nil) == (b.Controller == nil)
}

// awaitReport holds a plugin's watch until the hub has seen the change. The leader
// must see even a brief restart, which ends the backoff of the plugin's calls.
func (p *plugins) awaitReport(ctx context.Context) {
	p.mu.Lock()
	described := p.described
	p.mu.Unlock()
	p.changed()
	select {
	case <-described:
	case <-ctx.Done(): // there is no leader, and the next one asks anyway
	}
}

// dial connects to a socket, in the roles that its name gives it and that it serves.
func (p *plugins) dial(ctx context.Context, socket string) (client machine.Plugin, err error) {
	both := csi.Config{
		Endpoint: socket, Node: p.cfg.Node, Controller: p.cfg.Node, BootID: p.cfg.BootID,
		MountRoot: p.cfg.MountRoot, Secrets: p.cfg.Secrets, Logger: p.log,
	}
	node, controller := both, both
	node.Controller, controller.ControllerOnly = "", true

	// The name has to tell: a plugin that was started for one role often answers for both.
	choices := []csi.Config{both, node, controller}
	if name := "." + filepath.Base(socket); strings.HasSuffix(name, ".node.sock") {
		choices = []csi.Config{node}
	} else if strings.HasSuffix(name, ".controller.sock") {
		choices = []csi.Config{controller}
	}
	for _, config := range choices {
		if client, err = p.machine.DialPlugin(ctx, config); status.Code(err) != codes.Unimplemented {
			break
		}
	}
	return client, err
}

// add takes a healthy client into use, in place of its socket's last one and of unhealthy
// ones that have a role of its. If a healthy one has such a role, it closes the client instead.
func (p *plugins) add(socket string, client instance) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	info, replaced := client.Info(), []string{socket}
	for other, rival := range p.clients {
		has := rival.Info()
		sharesRole := has.Node != nil && info.Node != nil || has.Controller != nil && info.Controller != nil
		if other == socket || has.Plugin.ID != info.Plugin.ID || !sharesRole {
			continue
		}
		if has.Problem == "" {
			client.close()
			return fmt.Errorf("%q serves plugin %q in a role that %q has already", socket, info.Plugin.ID, other)
		}
		replaced = append(replaced, other)
	}
	for _, old := range replaced {
		p.drop(old)
	}
	p.clients[socket] = client
	return nil
}

// remove follows the end of a socket.
func (p *plugins) remove(socket string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.drop(socket)
	p.changed()
}

// drop needs the mutex.
func (p *plugins) drop(socket string) {
	if client, has := p.clients[socket]; has {
		p.log.Info("a plugin is gone from its socket", "plugin", client.Info().Plugin.ID, "socket", socket)
		client.close()
		delete(p.clients, socket)
	}
}

func (i instance) close() {
	i.stopWatch()
	_ = i.Close() // it never fails
}

// close is for when watch has returned, and no call is under way.
func (p *plugins) close() {
	for _, client := range p.clients {
		client.close()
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
			return client.Plugin, nil
		}
	}
	return nil, refused(fmt.Errorf("node %q has no %s of plugin %.200q in %q", p.cfg.Node, role, plugin, p.cfg.PluginDir))
}
