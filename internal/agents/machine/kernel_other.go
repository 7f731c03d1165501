//go:build !linux

package machine

import "os"

func syncData(file *os.File) error { return file.Sync() }

// realKernel is nil, as agents run only on Linux.
func realKernel() Kernel { return nil }
