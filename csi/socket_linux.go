package csi

import (
	"net"
	"syscall"
)

// hungUp reports whether the other end has closed wire, by writing nothing to it.
// It goes around wire.Write, which waits behind a write to a frozen plugin.
func hungUp(wire *net.UnixConn) bool {
	raw, err := wire.SyscallConn()
	if err != nil {
		return true
	}
	var written error
	err = raw.Control(func(fd uintptr) { _, written = syscall.Write(int(fd), nil) })
	return err != nil || written == syscall.EPIPE
}

// peerProcess returns the ID of the process that listens at the other end of
// wire, or zero if this process cannot see it.
func peerProcess(wire *net.UnixConn) int {
	raw, err := wire.SyscallConn()
	if err != nil {
		return 0
	}
	var peer *syscall.Ucred
	_ = raw.Control(func(fd uintptr) { peer, _ = syscall.GetsockoptUcred(int(fd), syscall.SOL_SOCKET, syscall.SO_PEERCRED) })
	if peer == nil {
		return 0
	}
	return int(peer.Pid)
}
