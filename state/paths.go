package state

import (
	"cmp"
	"path"
	"strconv"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/structs"
)

// stagingPath and targetPath are at most 64 bytes longer than the root, because
// a CSI plugin need accept only 128.
func stagingPath(root string, s *tables.Site) string {
	return path.Join(cmp.Or(root, structs.DefaultMountRoot), "stage", tables.DirectoryName(s.Volume, s.ExternalNodeID))
}

func targetPath(node structs.NodePlugin, s *tables.Site, generation uint64) string {
	name := tables.DirectoryName(s.Volume, s.ExternalNodeID) + "-" + strconv.FormatUint(generation, 36)
	if node.Owners {
		name += "/v" // the node closes the directory above the mount to other users
	}
	return path.Join(cmp.Or(node.MountRoot, structs.DefaultMountRoot), "mount", name)
}
