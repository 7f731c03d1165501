package raftnode

import (
	"crypto/tls"
	"fmt"
	"net"
	"net/netip"

	"github.com/volclaim/volclaim/internal/server/role"
)

// requireServer refuses a peer whose certificate, although of the cluster's authority, is not a server's.
func requireServer(conn net.Conn) error {
	secured, ok := conn.(*tls.Conn)
	if !ok {
		return nil
	}
	if err := secured.Handshake(); err != nil {
		return err
	}
	return role.RequireServer(secured.ConnectionState())
}

// listen returns the listener that c asks for, if any. What it refuses, it never binds.
func (c Config) listen() (net.Listener, error) {
	if c.Listener != nil {
		return c.Listener, c.checkExposure(c.Listener.Addr())
	}
	if c.Listen == "" {
		return nil, nil
	}
	address, err := net.ResolveTCPAddr("tcp", c.Listen)
	if err != nil {
		return nil, fmt.Errorf("cannot listen on %q: %w", c.Listen, err)
	}
	if err := c.checkExposure(address); err != nil {
		return nil, err
	}
	return net.Listen("tcp", address.String())
}

func (c Config) checkExposure(address net.Addr) error {
	ip, _ := netip.ParseAddrPort(address.String()) // What does not parse is not loopback.
	if c.TLS == nil && !c.InsecureAllowPlaintext && !ip.Addr().IsLoopback() {
		return fmt.Errorf("listening on %q without TLS would let anyone who reaches it write: "+
			"set TLS, listen on loopback, or set InsecureAllowPlaintext", address)
	}
	if tcp, ok := address.(*net.TCPAddr); ok && c.Advertise == "" && (tcp.IP == nil || tcp.IP.IsUnspecified()) {
		return fmt.Errorf("other servers cannot dial %q: set Advertise", address)
	}
	return nil
}
