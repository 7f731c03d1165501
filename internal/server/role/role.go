// Package role tells apart the three kinds of certificate that one authority may issue.
//
// The kind is a URI among the certificate's subject alternative names:
//
//	volclaim://node/ID        the agent of that node, and nothing else
//	volclaim://operator/NAME  a person, for a host whose own API takes certificates; no port of ours does
//
// A certificate with no volclaim URI is a server's, and is trusted with everything.
package role

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/url"
	"strings"
)

const scheme = "volclaim"

// Kind says what a certificate may be used for.
type Kind string

// The kinds of certificate.
const (
	Server   Kind = "server"
	Node     Kind = "node"
	Operator Kind = "operator"
)

// Role is whom a certificate speaks for.
type Role struct {
	Kind Kind

	// Name is the ID of a node or the name of an operator. It is empty for a server.
	Name string
}

func (r Role) String() string {
	if r.Kind == Server {
		return "a server"
	}
	return fmt.Sprintf("%s %.200q", r.Kind, r.Name)
}

// URIs returns the subject alternative names that give a certificate this role.
func (r Role) URIs() []*url.URL {
	if r.Kind == Server {
		return nil
	}
	return []*url.URL{{Scheme: scheme, Host: string(r.Kind), Path: "/" + r.Name}}
}

// Of returns the role of a certificate. A volclaim URI that is not understood is
// an error, since a misspelt node would otherwise pass for a server.
func Of(cert *x509.Certificate) (Role, error) {
	found := Role{Kind: Server}
	for _, uri := range cert.URIs {
		if uri.Scheme != scheme {
			continue
		}
		if found.Kind != Server {
			return Role{}, errors.New("the certificate has more than one volclaim URI")
		}
		found = Role{Kind: Kind(uri.Host), Name: strings.TrimPrefix(uri.Path, "/")}
		known := found.Kind == Node || found.Kind == Operator
		if !known || found.Name == "" || uri.RawQuery != "" || uri.Fragment != "" {
			return Role{}, fmt.Errorf("the certificate's URI %.200q is neither volclaim://node/ID nor volclaim://operator/NAME", uri)
		}
	}
	return found, nil
}

// OfPeer returns the role of the other end of a connection. It does not check who
// signed the certificate: the connection's configuration has to.
func OfPeer(state tls.ConnectionState) (Role, error) {
	if len(state.PeerCertificates) == 0 {
		return Role{}, errors.New("the peer has shown no certificate")
	}
	return Of(state.PeerCertificates[0])
}

// RequireServer refuses a peer that is not a server. It fits [tls.Config.VerifyConnection].
func RequireServer(state tls.ConnectionState) error {
	peer, err := OfPeer(state)
	if err == nil && peer.Kind != Server {
		return fmt.Errorf("the peer's certificate is that of %s, not of a server", peer)
	}
	return err
}
