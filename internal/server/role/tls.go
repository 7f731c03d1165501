package role

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"slices"
	"time"
)

// CheckListener refuses a configuration under which a caller would go unverified.
func CheckListener(c *tls.Config) error {
	var missing error
	if len(c.Certificates) == 0 && c.GetCertificate == nil {
		missing = errors.New("TLS needs Certificates or GetCertificate")
	}
	return errors.Join(checkClientAuth(c), missing)
}

// CheckDialer refuses a configuration under which a server would go unverified.
func CheckDialer(c *tls.Config) error {
	var faults []error
	if len(c.Certificates) == 0 && c.GetClientCertificate == nil {
		faults = append(faults, errors.New("TLS needs Certificates or GetClientCertificate"))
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

// Own returns the certificate that c would show to a server now, or nil if it has none.
func Own(c *tls.Config) *x509.Certificate {
	if chain := ownChain(c); len(chain) > 0 {
		return chain[0]
	}
	return nil
}

// ownChain returns that certificate, and those of the authorities that c shows with it.
func ownChain(c *tls.Config) []*x509.Certificate {
	var own *tls.Certificate
	switch {
	case c == nil:
	case c.GetClientCertificate != nil:
		own, _ = c.GetClientCertificate(new(tls.CertificateRequestInfo))
	case len(c.Certificates) > 0:
		own = &c.Certificates[0]
	}
	if own == nil {
		return nil
	}
	chain, _ := x509.ParseCertificates(slices.Concat(own.Certificate...)) // Leaf need not be set.
	return chain
}

// Harden copies c, and holds what it picks per connection to the same rules as c itself.
func Harden(c *tls.Config) *tls.Config {
	if c == nil {
		return nil
	}
	c = c.Clone()
	c.MinVersion = max(c.MinVersion, tls.VersionTLS12)
	if len(c.Certificates) == 1 && c.GetClientCertificate == nil {
		// Go would hold back a certificate of another authority, and the server could only say that it got none.
		c.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &c.Certificates[0], nil }
	}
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

// DueForRenewal returns those of the certificates that c would show, an authority's too, that
// expire soon: within 30 days, and in the last third of their lives. c may be nil.
func DueForRenewal(c *tls.Config, now time.Time) []*x509.Certificate {
	return slices.DeleteFunc(ownChain(c), func(cert *x509.Certificate) bool {
		return cert.NotAfter.Sub(now) > min(30*24*time.Hour, cert.NotAfter.Sub(cert.NotBefore)/3)
	})
}

// Expiring returns when the first of [DueForRenewal] expires, or zero if none is due.
func Expiring(c *tls.Config, now time.Time) (first time.Time) {
	for _, cert := range DueForRenewal(c, now) {
		if first.IsZero() || cert.NotAfter.Before(first) {
			first = cert.NotAfter
		}
	}
	return first
}
