//go:build !linux

package agent

import (
	"errors"
	"os"
)

func configureDevice(*os.File, int) (int, error) { return 0, errors.ErrUnsupported }
