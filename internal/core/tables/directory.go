package tables

import (
	"crypto/sha256"
	"encoding/hex"
	"strings"

	"github.com/volclaim/volclaim/structs"
)

// DirectoryName names the directories of a volume on a machine. It is unique by its hash. The few
// letters of the volume's ID are a hint for whoever reads the mount table, and can spell no path.
func DirectoryName(v *structs.Volume, externalNodeID string) string {
	const hintBytes, hashBytes = 14, 14
	hint := []byte(v.ID[:min(len(v.ID), hintBytes)])
	for i, b := range hint {
		if (b < 'a' || b > 'z') && (b < 'A' || b > 'Z') && (b < '0' || b > '9') {
			hint[i] = '_'
		}
	}
	sum := sha256.Sum256([]byte(strings.Join([]string{v.Namespace, v.ID, v.Plugin, v.ExternalID, externalNodeID}, "\x00")))
	return string(hint) + "-" + hex.EncodeToString(sum[:hashBytes])
}
