//go:build !linux

package machine

// realKernel is nil, as agents run only on Linux.
func realKernel() Kernel { return nil }
