//go:build !unix

package journal

import (
	"errors"
	"os"
)

func lock(*os.File) error { return errors.ErrUnsupported }
