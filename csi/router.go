package csi

import (
	"context"
	"errors"
	"fmt"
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
	controllers map[string][]*Client // by plugin
}

type nodeKey struct{ plugin, node string }

var (
	_ structs.NodeDriver       = (*Router)(nil)
	_ structs.ControllerDriver = (*Router)(nil)
)

// Add routes requests to c, in place of any earlier client with the same plugin
// and node, or the same plugin and controller ID.
func (r *Router) Add(c *Client) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.nodes == nil {
		r.nodes, r.controllers = map[nodeKey]*Client{}, map[string][]*Client{}
	}
	plugin := c.config.Plugin
	if c.config.servesNode() {
		r.nodes[nodeKey{plugin, c.config.Node}] = c
	}
	if c.isController {
		sameID := func(old *Client) bool { return old.config.Controller == c.config.Controller }
		r.controllers[plugin] = append(slices.DeleteFunc(r.controllers[plugin], sameID), c)
	}
}

// Remove stops routing requests to c. Calls in flight go on.
func (r *Router) Remove(c *Client) {
	r.mu.Lock()
	defer r.mu.Unlock()
	plugin := c.config.Plugin
	if key := (nodeKey{plugin, c.config.Node}); r.nodes[key] == c {
		delete(r.nodes, key)
	}
	if i := slices.Index(r.controllers[plugin], c); i >= 0 {
		r.controllers[plugin] = slices.Delete(r.controllers[plugin], i, i+1)
	}
}

// Attach implements [structs.ControllerDriver].
func (r *Router) Attach(ctx context.Context, request structs.ControllerRequest) (structs.AttachResult, error) {
	var result structs.AttachResult
	err := r.onController(ctx, request, func(c *Client) (err error) {
		result, err = c.Attach(ctx, request)
		return err
	})
	return result, err
}

// Detach implements [structs.ControllerDriver].
func (r *Router) Detach(ctx context.Context, request structs.ControllerRequest) error {
	return r.onController(ctx, request, func(c *Client) error { return c.Detach(ctx, request) })
}

// Stage implements [structs.NodeDriver].
func (r *Router) Stage(ctx context.Context, request structs.NodeRequest) error {
	return r.onNode(ctx, request, (*Client).Stage)
}

// Mount implements [structs.NodeDriver].
func (r *Router) Mount(ctx context.Context, request structs.NodeRequest) error {
	return r.onNode(ctx, request, (*Client).Mount)
}

// Unmount implements [structs.NodeDriver].
func (r *Router) Unmount(ctx context.Context, request structs.NodeRequest) error {
	return r.onNode(ctx, request, (*Client).Unmount)
}

// Unstage implements [structs.NodeDriver].
func (r *Router) Unstage(ctx context.Context, request structs.NodeRequest) error {
	return r.onNode(ctx, request, (*Client).Unstage)
}

func (r *Router) onNode(ctx context.Context, request structs.NodeRequest, call func(*Client, context.Context, structs.NodeRequest) error) error {
	r.mu.RLock()
	c := r.nodes[nodeKey{request.Plugin, request.Node}]
	r.mu.RUnlock()
	if c == nil {
		return unsent(fmt.Errorf("the router has no instance of plugin %q on node %q", request.Plugin, request.Node))
	}
	return call(c, ctx, request)
}

func (r *Router) onController(ctx context.Context, request structs.ControllerRequest, call func(*Client) error) error {
	err := unsent(fmt.Errorf("the router has no controller of plugin %q", request.Plugin))
	for _, c := range r.candidates(request) {
		if err = call(c); !errors.Is(err, errUnreachable) || ctx.Err() != nil {
			break
		}
	}
	return err
}

// candidates lists the healthy controllers, the named one first, then the rest:
// their health may be a probe out of date.
func (r *Router) candidates(request structs.ControllerRequest) []*Client {
	r.mu.RLock()
	defer r.mu.RUnlock()
	var chosen, healthy, unhealthy []*Client
	for _, c := range r.controllers[request.Plugin] {
		switch {
		case c.info.Load().Problem != "":
			unhealthy = append(unhealthy, c)
		case c.config.Controller == request.Controller:
			chosen = append(chosen, c)
		default:
			healthy = append(healthy, c)
		}
	}
	return slices.Concat(chosen, healthy, unhealthy)
}
