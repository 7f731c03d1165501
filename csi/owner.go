package csi

import (
	"os"
	"path/filepath"
	"strconv"

	spec "github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/volclaim/volclaim/internal/agents/mountdir"
	"github.com/volclaim/volclaim/structs"
)

// closeAbove closes the directory above a path that the store has made up. All stages share
// ROOT/stage. A target ROOT/mount/NAME/v has one to itself, which its owner may pass through.
// Any other path stays open: ROOT/mount leads to older mounts too, whose workloads are unknown.
func closeAbove(path string, owner *structs.Owner) error {
	above := filepath.Dir(filepath.Clean(path))
	switch {
	case filepath.Base(above) == "stage":
		return mountdir.Close(above, nil)
	case filepath.Base(path) == "v" && filepath.Base(filepath.Dir(above)) == "mount":
		return mountdir.Close(above, owner)
	}
	return nil
}

// takesGroup reports whether it is the plugin that opens the volume to its owner.
func (conn *connection) takesGroup(r structs.NodeRequest) bool {
	return r.Owner != nil && !r.Capability.Block && conn.nodeCaps[spec.NodeServiceCapability_RPC_VOLUME_MOUNT_GROUP]
}

func (conn *connection) addGroup(capability *spec.VolumeCapability, r structs.NodeRequest) {
	if conn.takesGroup(r) {
		capability.GetMount().VolumeMountGroup = strconv.FormatUint(uint64(r.Owner.GID), 10)
	}
}

// giveToOwner changes the owner of a mounted volume's root, and of nothing in it. A file system
// that refuses, as NFS does to root, may let the owner write all the same. So that is only logged.
func (c *Client) giveToOwner(conn *connection, r structs.NodeRequest) {
	if r.Owner == nil || readOnly(r) || conn.takesGroup(r) {
		return
	}
	group := int(r.Owner.GID)
	if r.Capability.Block {
		group = -1 // the node is the machine's own, and its group has to be as it was afterwards
	}
	if err := os.Chown(r.TargetPath, int(r.Owner.UID), group); err != nil {
		c.config.Logger.Warn("a volume cannot be given to its owner, who may be unable to write to it",
			"plugin", r.Plugin, "owner", r.Owner.String(), "error", err.Error())
	}
}

// takeFromOwner comes before an unmount. A device's node outlasts that, and can be reached in /dev.
func takeFromOwner(r structs.NodeRequest) {
	if r.Owner != nil && r.Capability.Block && !readOnly(r) {
		_ = os.Chown(r.TargetPath, os.Geteuid(), -1) // it may be gone already
	}
}

func readOnly(r structs.NodeRequest) bool { return r.ReadOnly || r.Capability.Mode.ReaderOnly() }
