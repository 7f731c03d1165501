package raftnode

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/netip"

	"github.com/volclaim/volclaim/internal/server/role"
)

// checkTLS refuses a configuration under which either end would go unverified.
func checkTLS(c *tls.Config) error {
	faults := []error{checkClientAuth(c)}
	if len(c.Certificates) == 0 && (c.GetCertificate == nil || c.GetClientCertificate == nil) {
		faults = append(faults, errors.New("TLS needs Certificates, or both GetCertificate and GetClientCertificate"))
	}
	if c.InsecureSkipVerify {
		faults = append(faults, errors.New("TLS.InsecureSkipVerify would trust any server"))
	}
	if c.RootCAs == nil {
		faults = append(faults, errors.New("TLS.RootCAs is nil, which would trust every public authority"))
	}
	return errors.Join(faults...)
}

func checkClientAuth(c *tls.Config) error {
	var faults []error
	if c.ClientAuth != tls.RequireAndVerifyClientCert {
		faults = append(faults, errors.New("TLS.ClientAuth must be RequireAndVerifyClientCert"))
	}
	if c.ClientCAs == nil {
		faults = append(faults, errors.New("TLS.ClientCAs is nil, which would trust every public authority"))
	}
	return errors.Join(faults...)
}

// hardenTLS copies c, and holds what it picks per connection to the same rules as c itself.
func hardenTLS(c *tls.Config) *tls.Config {
	if c == nil {
		return nil
	}
	c = c.Clone()
	c.MinVersion = max(c.MinVersion, tls.VersionTLS12)
	if pick := c.GetConfigForClient; pick != nil {
		c.GetConfigForClient = func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			picked, err := pick(hello)
			if err == nil && picked != nil {
				err = checkClientAuth(picked)
			}
			return picked, err
		}
	}
	return c
}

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
