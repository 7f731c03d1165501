//go:build !linux

package csi

import "net"

// hungUp leaves it to gRPC to notice that the plugin has gone.
func hungUp(*net.UnixConn) bool { return false }

// checkPropagation has nothing to check where there are no mount namespaces.
func checkPropagation(*connection, string) error { return nil }
