package nodesim

import (
	"context"
	"errors"
	"path"
	"time"

	"github.com/volclaim/volclaim/csi"
	seam "github.com/volclaim/volclaim/internal/agents/machine"
	"github.com/volclaim/volclaim/structs"
)

const (
	pluginName   = "disk"
	faultySocket = "faulty.node.sock"
)

// plugin is the instance behind one socket, as a [csi.Client] shows it to one run of an agent.
type plugin struct {
	// No history expands or modifies a volume, or takes a snapshot.
	structs.Expander
	structs.NodeExpander
	structs.Modifier
	structs.Snapshotter

	*agentProcess
	config  csi.Config
	problem string
}

func (p *agentProcess) sockets(dir string) (paths []string) {
	defer p.enter()()
	for _, socket := range p.boot.sockets {
		paths = append(paths, path.Join(dir, socket))
	}
	if p.boot.hasFaultyPlugin {
		paths = append(paths, path.Join(dir, faultySocket))
	}
	return paths
}

func (p *agentProcess) dialPlugin(_ context.Context, config csi.Config) (seam.Plugin, error) {
	defer p.enter()()
	instance := &plugin{agentProcess: p, config: config}
	if path.Base(config.Endpoint) == faultySocket {
		return faultyPlugin{instance}, nil
	}
	if !instance.reachable() {
		return nil, errors.New("connection refused")
	}
	return instance, nil
}

func (p *plugin) reachable() bool {
	return !p.machine.pluginDown.now() && p.boot.sockets[len(p.boot.sockets)-1] == path.Base(p.config.Endpoint)
}

func (p *plugin) Info() csi.Info {
	defer p.enter()()
	m, storage, healthy := p.machine, p.machine.world.storage, p.problem == ""
	info := csi.Info{
		Name: pluginName, HasControllers: true, Problem: p.problem,
		Plugin: structs.Plugin{ID: pluginName, Stage: storage.stages},
		Node: &structs.NodePlugin{
			Plugin: pluginName, Node: m.node, ExternalNodeID: m.externalID, MountRoot: p.config.MountRoot, Healthy: healthy, Problem: p.problem,
		},
	}
	if m.hasController {
		info.Plugin.Attach, info.Plugin.Features.Create = storage.attaches, true
		info.Controller = &structs.Controller{Plugin: pluginName, ID: m.node, Node: m.node, Healthy: healthy, Problem: p.problem}
	}
	return info
}

// Watch reports each exit of the plugin, however soon it is back.
func (p *plugin) Watch(ctx context.Context, report func(context.Context, []structs.Command) error) {
	defer p.enter()()
	w := p.machine.world
	tell := func(problem string) {
		p.problem = problem
		reporting, cancel := context.WithTimeout(ctx, 30*time.Second)
		defer cancel()
		w.outside(func() { _ = report(reporting, csi.Commands(p.Info())) })
	}
	for {
		run := p.boot.pluginRun
		tell("")
		if !w.block(ctx, &p.boot.pluginChange, func() bool { return p.boot.pluginRun == run }) {
			return
		}
		tell("the plugin has exited")
		if !w.block(ctx, &p.boot.pluginChange, func() bool { return !p.reachable() }) {
			return
		}
	}
}

func (*plugin) VolumeUsage(context.Context, structs.NodeRequest) (structs.Usage, error) {
	return structs.Usage{}, errors.ErrUnsupported
}

func (*plugin) VolumeHealth(context.Context, structs.NodeRequest) (string, error) { return "", nil }

func (*plugin) Close() error { return nil }

// faultyPlugin has no volumes. It says that every machine is "localhost", which the hub believes of one node only.
type faultyPlugin struct{ *plugin }

func (p faultyPlugin) Info() csi.Info {
	return csi.Info{
		Name: "faulty", Plugin: structs.Plugin{ID: "faulty", NodeOnly: true},
		Node: &structs.NodePlugin{Plugin: "faulty", Node: p.config.Node, ExternalNodeID: "localhost", MountRoot: p.config.MountRoot, Healthy: true},
	}
}

func (p faultyPlugin) Watch(ctx context.Context, report func(context.Context, []structs.Command) error) {
	_ = report(ctx, csi.Commands(p.Info()))
	<-ctx.Done()
}
