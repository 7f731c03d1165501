package tables

import (
	"github.com/volclaim/volclaim/internal/core/db"
	"github.com/volclaim/volclaim/structs"
)

// Controller is an instance of a plugin that attaches and detaches. Each is a row
// of its own, since a plugin may have one on every node.
type Controller = structs.Controller

// Controller returns a controller, or nil.
func (t *Tables) Controller(plugin, id string) *Controller {
	return controllers.Get(&t.view, newKey().str(plugin).str(id))
}

// ControllersOf lists a plugin's controllers by ID.
func (t *Tables) ControllersOf(plugin string) db.Range[Controller] {
	return controllers.Under(&t.view, newKey().str(plugin))
}

// ControllersOnNode lists the controllers that run on a node, by plugin and ID.
func (t *Tables) ControllersOnNode(node string) db.Range[Controller] {
	return controllersByNode.Under(&t.view, newKey().str(node))
}

// Serves reports whether c, which may be nil, can take calls.
func (t *Tables) Serves(c *Controller) bool {
	return c != nil && c.Healthy && (c.Node == "" || t.Node(c.Node).Ready())
}

// NextController returns the first controller of a plugin that can take calls and
// whose ID comes after the one given, going round at the end, or nil if none can.
func (t *Tables) NextController(plugin, after string) *Controller {
	healthy := healthyControllers.Under(&t.view, newKey().str(plugin))
	if after != "" {
		for c := range healthy.From(newKey().str(plugin).str(after)) {
			if c.ID != after && t.Serves(c) {
				return c
			}
		}
	}
	for c := range healthy.All {
		if t.Serves(c) {
			return c
		}
	}
	return nil
}
