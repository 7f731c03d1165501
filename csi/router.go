package csi

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"sync"

	"github.com/volclaim/volclaim/internal/agents/verb"
	"github.com/volclaim/volclaim/structs"
)

// Router is a driver that passes each request to the [Client] that it names by
// plugin and node, or by plugin and controller. If that controller is not there
// or does not answer, another of the plugin's takes the call, a healthy one for
// choice. A call that was sent is never sent to a second one.
//
// It has the storage methods of a Client. The zero Router is empty and ready to use.
// It is safe for concurrent use.
type Router struct {
	forwarder

	mu          sync.RWMutex
	nodes       map[nodeKey]*Client
	controllers map[string]map[string]*Client // by plugin, then controller ID
}

type nodeKey struct{ plugin, node string }

type forwarder = verb.Forwarder

// Add routes requests to c, in place of any earlier client with the same plugin
// and node, or the same plugin and controller ID.
func (r *Router) Add(c *Client) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.nodes == nil {
		r.nodes, r.controllers = map[nodeKey]*Client{}, map[string]map[string]*Client{}
		verb.Connect(&r.forwarder, r.route)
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
	result, err := r.forwarder.Attach(ctx, request)
	if node := r.node(request.Plugin, request.Node); node != nil {
		node.suspectLimit(err)
	}
	return result, err
}

func (r *Router) node(plugin, node string) *Client {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.nodes[nodeKey{plugin, node}]
}

// route makes a call on its node's instance, or on the first controller that can be reached.
func (r *Router) route(ctx context.Context, call verb.Call) error {
	if !call.OnController {
		c := r.node(call.Plugin, call.Node)
		if c == nil {
			return unsent(fmt.Errorf("the router has no instance of plugin %q on node %q", call.Plugin, call.Node))
		}
		return call.Make(ctx, c)
	}
	err := unsent(fmt.Errorf("the router has no controller of plugin %q", call.Plugin))
	for c := range r.candidates(call.Plugin, call.Controller) {
		err = call.Make(ctx, c)
		if !errors.Is(err, errUnreachable) || ctx.Err() != nil {
			break
		}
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
