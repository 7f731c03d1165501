package mountdir

import (
	"encoding/binary"
	"fmt"
	"math"
	"os"
	"syscall"

	"github.com/volclaim/volclaim/structs"
)

// Close keeps everybody out of dir but this process's user and the owner, if there is one.
//
// The owner may pass through by an access control list. To give it the directory would let it
// put a link there, for the plugin to mount on as root. A group would let others in.
func Close(dir string, owner *structs.Owner) error {
	if owner == nil || int(owner.UID) == os.Geteuid() {
		return os.Chmod(dir, 0o700) // which also voids a list
	}
	// The layout and the tags are those of linux/posix_acl_xattr.h.
	const version, noID, all, pass = 2, math.MaxUint32, 7, 1
	const self, user, group, mask, others = 0x01, 0x02, 0x04, 0x10, 0x20
	type entry struct {
		Tag, Permissions uint16
		ID               uint32
	}
	list, err := binary.Append(binary.LittleEndian.AppendUint32(nil, version), binary.LittleEndian, []entry{
		{self, all, noID}, {user, pass, owner.UID}, {group, 0, noID}, {mask, pass, noID}, {others, 0, noID},
	})
	if err == nil {
		err = syscall.Setxattr(dir, "system.posix_acl_access", list, 0)
	}
	if err != nil {
		return fmt.Errorf("cannot open %q to user %d alone, which takes a mount root with POSIX access control lists: %w", dir, owner.UID, err)
	}
	return nil
}
