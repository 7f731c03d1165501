// Package testcert makes throw-away certificate authorities and certificates
// for tests and demos. Keys live in memory only.
//
//	ca, err := testcert.NewCA()
//	config, err := ca.Config() // mutual TLS for one server on loopback
package testcert

import (
	"crypto/tls"
	"crypto/x509"
	"time"

	"github.com/volclaim/volclaim/internal/server/authority"
	"github.com/volclaim/volclaim/internal/server/role"
)

const day = 24 * time.Hour

// CA is a certificate authority that is valid for a day.
type CA struct {
	authority authority.Authority
}

// NewCA makes an authority that nobody else trusts.
func NewCA() (*CA, error) {
	a, err := authority.New("throw-away CA", day)
	if err != nil {
		return nil, err
	}
	return &CA{authority: a}, nil
}

// Config returns a mutual TLS configuration that trusts ca alone, with a new server's
// certificate for the given host names and IP addresses, or for loopback if there are none.
func (ca *CA) Config(hosts ...string) (*tls.Config, error) {
	return ca.config(role.Role{Kind: role.Server}, hosts)
}

// NodeConfig is like [CA.Config] for the agent of a node. The certificate is good for
// listening on loopback too, so that nothing but its role tells it from a server's.
func (ca *CA) NodeConfig(id string) (*tls.Config, error) {
	return ca.config(role.Role{Kind: role.Node, Name: id}, nil)
}

// OperatorConfig is like [CA.NodeConfig] for an operator.
func (ca *CA) OperatorConfig(name string) (*tls.Config, error) {
	return ca.config(role.Role{Kind: role.Operator, Name: name}, nil)
}

func (ca *CA) config(holder role.Role, hosts []string) (*tls.Config, error) {
	if len(hosts) == 0 {
		hosts = []string{"localhost", "127.0.0.1", "::1"}
	}
	cert, err := ca.authority.Issue(holder, day, hosts...)
	if err != nil {
		return nil, err
	}
	pool := x509.NewCertPool()
	pool.AddCert(ca.authority.Root.Leaf)
	return authority.MutualTLS(cert, pool), nil
}
