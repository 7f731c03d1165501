//go:build !linux

package mountdir

import (
	"errors"
	"os"

	"github.com/volclaim/volclaim/structs"
)

// Close keeps everybody out of dir but this process's user.
func Close(dir string, owner *structs.Owner) error {
	if owner != nil {
		return errors.New("a claim can name an owner only on Linux")
	}
	return os.Chmod(dir, 0o700)
}
