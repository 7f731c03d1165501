package csi

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/moby/sys/mountinfo"
)

// checkPropagation returns an error if what the plugin mounts beneath root cannot
// show in this process. Where it cannot tell, it returns nil.
func checkPropagation(conn *connection, root string) error {
	plugin := fmt.Sprint("/proc/", peerProcess(conn.wire))
	theirs, theirErr := os.Readlink(plugin + "/ns/mnt")
	ours, ourErr := os.Readlink("/proc/self/ns/mnt")
	if theirErr != nil || ourErr != nil || theirs == ours {
		return nil
	}
	if resolved, err := filepath.EvalSymlinks(root); err == nil {
		root = resolved
	}
	if mount := mountHolding(plugin, root); mount != nil && !strings.Contains(mount.Optional, "shared:") {
		return errors.New("in the plugin's mount namespace, the mount root is not on a shared mount; give it to the plugin's container as rshared")
	}
	if mount := mountHolding("/proc/self", root); mount != nil && !strings.Contains(mount.Optional, "shared:") && !strings.Contains(mount.Optional, "master:") {
		return errors.New("in this process's mount namespace, the mount root is on a private mount; make that shared with mount --make-rshared, then start the plugin again")
	}
	return nil
}

// mountHolding returns the mount that holds dir for a process, or nil if unknown.
func mountHolding(process, dir string) *mountinfo.Info {
	table, err := os.Open(process + "/mountinfo")
	if err != nil {
		return nil
	}
	defer func() { _ = table.Close() }()
	mounts, _ := mountinfo.GetMountsFromReader(table, nil)
	var found *mountinfo.Info
	for _, mount := range mounts {
		holds := dir == mount.Mountpoint || beneath(dir, mount.Mountpoint)
		if holds && (found == nil || len(mount.Mountpoint) >= len(found.Mountpoint)) {
			found = mount
		}
	}
	return found
}
