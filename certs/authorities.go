package certs

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"slices"
	"sync"
	"time"

	"github.com/volclaim/volclaim/internal/server/authority"
)

// authorities follows the renewals of those that a file had when it was loaded.
type authorities struct {
	files Files

	mu     sync.Mutex
	latest []*x509.Certificate // of each, in the order of the first reading
}

// current reads the file again. Whatever else has become of it, no authority is added or lost.
func (a *authorities) current() []*x509.Certificate {
	a.mu.Lock()
	defer a.mu.Unlock()
	found, _ := authority.ReadCertificates(a.files.CA)
	for _, cert := range found {
		for i, old := range a.latest {
			same := bytes.Equal(cert.RawSubject, old.RawSubject) && bytes.Equal(cert.RawSubjectPublicKeyInfo, old.RawSubjectPublicKeyInfo)
			if same && cert.NotAfter.After(old.NotAfter) {
				a.latest[i] = cert
				a.files.Logger.Info("took up a renewed authority", "file", a.files.CA, "expires", cert.NotAfter)
			}
		}
	}
	return slices.Clone(a.latest)
}

// pool trusts each authority until its latest certificate expires. A pool cannot change
// once it is in use, so it holds each with no end, and asks for the end when it verifies.
func (a *authorities) pool() *x509.CertPool {
	pool := x509.NewCertPool()
	for i, cert := range a.current() {
		endless := *cert
		endless.NotAfter = cert.NotAfter.AddDate(1000, 0, 0)
		pool.AddCertWithConstraint(&endless, func([]*x509.Certificate) error {
			if latest := a.current()[i]; time.Now().After(latest.NotAfter) {
				return x509.CertificateInvalidError{Cert: latest, Reason: x509.Expired, Detail: "the authority expired at " + latest.NotAfter.Format(time.RFC3339)}
			}
			return nil
		})
	}
	return pool
}

// complete adds to a chain the authority that it leads to, so that whoever
// watches a configuration's certificates for their expiry sees that one too.
func (a *authorities) complete(own tls.Certificate) *tls.Certificate {
	last, err := x509.ParseCertificate(own.Certificate[len(own.Certificate)-1])
	var signer *x509.Certificate
	for _, cert := range a.current() {
		signed := err == nil && !last.Equal(cert) && bytes.Equal(last.RawIssuer, cert.RawSubject) && last.CheckSignatureFrom(cert) == nil
		if signed && (signer == nil || cert.NotAfter.After(signer.NotAfter)) {
			signer = cert
		}
	}
	if signer != nil {
		own.Certificate = append(slices.Clip(own.Certificate), signer.Raw)
	}
	return &own
}
