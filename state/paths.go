package state

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"path"
	"strconv"
	"strings"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/structs"
)

// stagingPath and targetPath are at most 64 bytes longer than the root, because
// a CSI plugin need accept only 128.
func stagingPath(root string, s *tables.Site) string {
	return path.Join(cmp.Or(root, structs.DefaultMountRoot), "stage", directoryName(s))
}

func targetPath(node structs.NodePlugin, s *tables.Site, generation uint64) string {
	name := directoryName(s) + "-" + strconv.FormatUint(generation, 36)
	if node.Owners {
		name += "/v" // the node closes the directory above the mount to other users
	}
	return path.Join(cmp.Or(node.MountRoot, structs.DefaultMountRoot), "mount", name)
}

// directoryName is unique by its hash. The few letters of the volume's ID are
// a hint for whoever reads the mount table, and can spell no path.
func directoryName(s *tables.Site) string {
	const hintBytes, hashBytes = 14, 14
	v := s.Volume
	hint := []byte(v.ID[:min(len(v.ID), hintBytes)])
	for i, b := range hint {
		if (b < 'a' || b > 'z') && (b < 'A' || b > 'Z') && (b < '0' || b > '9') {
			hint[i] = '_'
		}
	}
	sum := sha256.Sum256([]byte(strings.Join([]string{v.Namespace, v.ID, v.Plugin, v.ExternalID, s.ExternalNodeID}, "\x00")))
	return string(hint) + "-" + hex.EncodeToString(sum[:hashBytes])
}
