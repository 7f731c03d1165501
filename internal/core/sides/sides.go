// Package sides knows which parts of a plugin's record come from its controllers, and
// which from its node instances. The two may run on different machines, and report apart.
package sides

import "github.com/volclaim/volclaim/structs"

// Join returns the record that has the controllers' side of one and the nodes' side of the other.
func Join(controller, node structs.Plugin) structs.Plugin {
	whole := controller
	whole.Stage = node.Stage
	whole.Features.NodeExpand = node.Features.NodeExpand
	whole.Features.NoSingleNodeMultiWriter = node.Features.NoSingleNodeMultiWriter
	return whole
}
