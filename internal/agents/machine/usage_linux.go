package machine

import (
	"golang.org/x/sys/unix"

	"github.com/volclaim/volclaim/structs"
)

func (linux) Usage(path string) (structs.Usage, error) {
	var fs unix.Statfs_t
	if err := unix.Statfs(path, &fs); err != nil {
		return structs.Usage{}, err
	}
	// As for df, the blocks that are kept for root are no part of the total.
	used, size := int64(fs.Blocks-fs.Bfree), int64(fs.Frsize) //nolint:unconvert // its type differs between systems
	return structs.Usage{
		UsedBytes: used * size, TotalBytes: (used + int64(fs.Bavail)) * size,
		UsedInodes: int64(fs.Files - min(fs.Ffree, fs.Files)), TotalInodes: int64(fs.Files),
	}, nil
}
