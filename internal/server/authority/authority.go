// Package authority issues the certificates of servers, nodes and operators.
package authority

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"net"
	"time"

	"github.com/volclaim/volclaim/internal/server/role"
)

// Authority is a certificate authority.
type Authority struct {
	// Root is its certificate and key. Leaf is set.
	Root tls.Certificate
}

// New makes an authority that nobody trusts yet.
func New(name string, validFor time.Duration) (Authority, error) {
	root, err := sign(&x509.Certificate{
		Subject:               pkix.Name{CommonName: name},
		IsCA:                  true,
		BasicConstraintsValid: true,
		KeyUsage:              x509.KeyUsageCertSign,
	}, nil, validFor)
	return Authority{Root: root}, err
}

// Renew returns the authority with a later end. Its name and its key stay, so whoever trusts
// either of its certificates accepts all that it has signed, before and after.
func (a Authority) Renew(validFor time.Duration) (Authority, error) {
	if err := a.Root.Leaf.CheckSignatureFrom(a.Root.Leaf); err != nil {
		return a, fmt.Errorf("the authority is signed by %q, which has to renew it", a.Root.Leaf.Issuer)
	}
	template := *a.Root.Leaf
	template.SerialNumber, template.NotAfter = nil, time.Now().Add(validFor)
	der, err := x509.CreateCertificate(rand.Reader, &template, &template, template.PublicKey, a.Root.PrivateKey)
	if err != nil {
		return a, fmt.Errorf("signing the authority's certificate: %w", err)
	}
	leaf, err := x509.ParseCertificate(der)
	return Authority{Root: tls.Certificate{Certificate: [][]byte{der}, PrivateKey: a.Root.PrivateKey, Leaf: leaf}}, err
}

// Issue makes a certificate and its key. With hosts, which are DNS names and IP
// addresses, it can be used to listen as well as to dial.
func (a Authority) Issue(holder role.Role, validFor time.Duration, hosts ...string) (tls.Certificate, error) {
	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: holder.Name},
		URIs:        holder.URIs(),
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}
	if len(hosts) > 0 {
		template.Subject.CommonName = hosts[0]
		template.ExtKeyUsage = append(template.ExtKeyUsage, x509.ExtKeyUsageServerAuth)
	}
	for _, host := range hosts {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	return sign(template, &a.Root, validFor)
}

// MutualTLS returns a configuration that shows cert, and trusts the authorities alone.
func MutualTLS(cert tls.Certificate, authorities *x509.CertPool) *tls.Config {
	return &tls.Config{
		Certificates: []tls.Certificate{cert},
		RootCAs:      authorities,
		ClientCAs:    authorities,
		ClientAuth:   tls.RequireAndVerifyClientCert,
		MinVersion:   tls.VersionTLS13,
	}
}

// sign gives template a new key, and has issuer sign it, or that key if issuer is nil.
func sign(template *x509.Certificate, issuer *tls.Certificate, validFor time.Duration) (tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return tls.Certificate{}, fmt.Errorf("generating a key: %w", err)
	}
	if issuer == nil {
		issuer = &tls.Certificate{Leaf: template, PrivateKey: key}
	}
	template.NotBefore = time.Now().Add(-time.Hour) // for machines whose clocks are behind
	template.NotAfter = time.Now().Add(validFor)
	der, err := x509.CreateCertificate(rand.Reader, template, issuer.Leaf, key.Public(), issuer.PrivateKey)
	if err != nil {
		return tls.Certificate{}, fmt.Errorf("signing the certificate of %q: %w", template.Subject.CommonName, err)
	}
	leaf, err := x509.ParseCertificate(der)
	if err != nil {
		return tls.Certificate{}, fmt.Errorf("reading the certificate of %q: %w", template.Subject.CommonName, err)
	}
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: leaf}, nil
}
