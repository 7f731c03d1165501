package csi

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"sync"

	"github.com/volclaim/volclaim/structs"
)

// Router is a driver that passes each request to the [Client] that it names by
// plugin and node, or by plugin and controller. If that controller is not there
// or does not answer, another of the plugin's takes the call, a healthy one for
// choice. A call that was sent is never sent to a second one.
//
// The zero Router is empty and ready to use. It is safe for concurrent use.
type Router struct {
	mu          sync.RWMutex
	nodes       map[nodeKey]*Client
	controllers map[string]map[string]*Client // by plugin, then controller ID
}

type nodeKey struct{ plugin, node string }

var _ driver = (*Router)(nil)

// Add routes requests to c, in place of any earlier client with the same plugin
// and node, or the same plugin and controller ID. A nil c is ignored.
func (r *Router) Add(c *Client) {
	if c == nil {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.nodes == nil {
		r.nodes, r.controllers = map[nodeKey]*Client{}, map[string]map[string]*Client{}
	}
	plugin := c.config.Plugin
	if c.config.servesNode() {
		r.nodes[nodeKey{plugin, c.config.Node}] = c
	}
	if c.isController {
		if r.controllers[plugin] == nil {
			r.controllers[plugin] = map[string]*Client{}
		}
		r.controllers[plugin][c.config.Controller] = c
	}
}

// Remove stops routing requests to c. Calls in flight go on.
func (r *Router) Remove(c *Client) {
	if c == nil {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	key := nodeKey{c.config.Plugin, c.config.Node}
	if r.nodes[key] == c {
		delete(r.nodes, key)
	}
	if r.controllers[c.config.Plugin][c.config.Controller] == c {
		delete(r.controllers[c.config.Plugin], c.config.Controller)
	}
}

// Attach implements [structs.ControllerDriver].
func (r *Router) Attach(ctx context.Context, request structs.ControllerRequest) (structs.AttachResult, error) {
	result, err := onController(ctx, r, request.Plugin, request.Controller, request, (*Client).Attach)
	if node := r.node(request.Plugin, request.Node); node != nil {
		node.suspectLimit(err)
	}
	return result, err
}

// Detach implements [structs.ControllerDriver].
func (r *Router) Detach(ctx context.Context, request structs.ControllerRequest) error {
	return r.tryControllers(ctx, request.Plugin, request.Controller, func(c *Client) error { return c.Detach(ctx, request) })
}

// CreateVolume implements [structs.Provisioner].
func (r *Router) CreateVolume(ctx context.Context, request structs.CreateVolumeRequest) (structs.CreateVolumeResult, error) {
	return onController(ctx, r, request.Plugin, request.Controller, request, (*Client).CreateVolume)
}

// DeleteVolume implements [structs.Provisioner].
func (r *Router) DeleteVolume(ctx context.Context, request structs.DeleteRequest) error {
	return r.tryControllers(ctx, request.Plugin, request.Controller, func(c *Client) error { return c.DeleteVolume(ctx, request) })
}

// ExpandVolume implements [structs.Expander].
func (r *Router) ExpandVolume(ctx context.Context, request structs.ExpandRequest) (structs.ExpandResult, error) {
	return onController(ctx, r, request.Plugin, request.Controller, request, (*Client).ExpandVolume)
}

// CreateSnapshot implements [structs.Snapshotter].
func (r *Router) CreateSnapshot(ctx context.Context, request structs.CreateSnapshotRequest) (structs.CreateSnapshotResult, error) {
	return onController(ctx, r, request.Plugin, request.Controller, request, (*Client).CreateSnapshot)
}

// DeleteSnapshot implements [structs.Snapshotter].
func (r *Router) DeleteSnapshot(ctx context.Context, request structs.DeleteRequest) error {
	return r.tryControllers(ctx, request.Plugin, request.Controller, func(c *Client) error { return c.DeleteSnapshot(ctx, request) })
}

// Inventory implements [structs.Auditor].
func (r *Router) Inventory(ctx context.Context, request structs.PluginRequest) (structs.Inventory, error) {
	return onController(ctx, r, request.Plugin, request.Controller, request, (*Client).Inventory)
}

// Stage implements [structs.NodeDriver].
func (r *Router) Stage(ctx context.Context, request structs.NodeRequest) error {
	return r.onNode(request, func(c *Client) error { return c.Stage(ctx, request) })
}

// Mount implements [structs.NodeDriver].
func (r *Router) Mount(ctx context.Context, request structs.NodeRequest) error {
	return r.onNode(request, func(c *Client) error { return c.Mount(ctx, request) })
}

// Unmount implements [structs.NodeDriver].
func (r *Router) Unmount(ctx context.Context, request structs.NodeRequest) error {
	return r.onNode(request, func(c *Client) error { return c.Unmount(ctx, request) })
}

// Unstage implements [structs.NodeDriver].
func (r *Router) Unstage(ctx context.Context, request structs.NodeRequest) error {
	return r.onNode(request, func(c *Client) error { return c.Unstage(ctx, request) })
}

// NodeExpandVolume implements [structs.NodeExpander].
func (r *Router) NodeExpandVolume(ctx context.Context, request structs.NodeExpandRequest) error {
	return r.onNode(request.NodeRequest, func(c *Client) error { return c.NodeExpandVolume(ctx, request) })
}

func (r *Router) node(plugin, node string) *Client {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.nodes[nodeKey{plugin, node}]
}

func (r *Router) onNode(request structs.NodeRequest, call func(*Client) error) error {
	c := r.node(request.Plugin, request.Node)
	if c == nil {
		return unsent(fmt.Errorf("the router has no instance of plugin %q on node %q", request.Plugin, request.Node))
	}
	return call(c)
}

// onController is [Router.tryControllers] for a call that has a result.
func onController[Request, Result any](ctx context.Context, r *Router, plugin, named string, request Request,
	call func(*Client, context.Context, Request) (Result, error),
) (Result, error) {
	var result Result
	err := r.tryControllers(ctx, plugin, named, func(c *Client) (err error) {
		result, err = call(c, ctx, request)
		return err
	})
	return result, err
}

// tryControllers makes the call on the first of the plugin's controllers that can be reached.
func (r *Router) tryControllers(ctx context.Context, plugin, named string, call func(*Client) error) error {
	var err error
	for c := range r.candidates(plugin, named) {
		err = call(c)
		if !errors.Is(err, errUnreachable) || ctx.Err() != nil {
			return err
		}
	}
	if err == nil {
		return unsent(fmt.Errorf("the router has no controller of plugin %q", plugin))
	}
	return err
}

// candidates yields the healthy controllers, the named one first, then the rest:
// their health may be a probe out of date. There may be one on every node, so the
// others are looked at only if the named one does not serve.
func (r *Router) candidates(plugin, named string) iter.Seq[*Client] {
	return func(yield func(*Client) bool) {
		r.mu.RLock()
		first := r.controllers[plugin][named]
		r.mu.RUnlock()
		if first == nil || !first.healthy() {
			first = nil
		} else if !yield(first) {
			return
		}

		r.mu.RLock()
		all := maps.Clone(r.controllers[plugin])
		r.mu.RUnlock()
		var healthy, unhealthy []*Client
		for _, id := range slices.Sorted(maps.Keys(all)) {
			switch c := all[id]; {
			case c == first:
			case c.healthy():
				healthy = append(healthy, c)
			default:
				unhealthy = append(unhealthy, c)
			}
		}
		slices.Values(append(healthy, unhealthy...))(yield)
	}
}
