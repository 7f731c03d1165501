//go:build !linux

package agent

import (
	"errors"
	"os"
)

func describeDevice(string) (string, error) { return "", errors.ErrUnsupported }

func configureDevice(*os.File, int) (int, error) { return 0, errors.ErrUnsupported }
