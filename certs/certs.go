// Package certs turns the files that "volclaim cert" writes into a TLS configuration
// for a server, a hub or an agent, which takes up a renewed certificate with no restart.
//
//	secure, err := certs.Load(certs.Files{CA: "certs/ca.pem", Cert: "certs/node-n1.pem"})
package certs

import (
	"cmp"
	"crypto/tls"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/volclaim/volclaim/internal/server/authority"
	"github.com/volclaim/volclaim/internal/server/role"
)

// Files names PEM files of at most 1 MiB each.
type Files struct {
	// CA holds the authorities that the peer's certificate must come from. The renewal
	// of one, with the same name and key, is taken up. Other authorities take a new Load.
	//
	// Without it the peer is not asked for one, which suits HTTPS, and which a server, a hub and an agent refuse.
	CA string

	// Cert holds the certificate to show, and Key its private key, if Cert does not.
	// They are read again for each new connection.
	Cert, Key string

	// Logger is told of each renewal, and of one that cannot be used. It defaults to [slog.Default].
	Logger *slog.Logger
}

// Load returns a configuration for mutual TLS, for either end of a connection.
//
// If the files change to something that cannot be used, such as half a certificate, one
// that has expired or another node's, the last good certificate stays in use.
func Load(files Files) (*tls.Config, error) {
	files.Key, files.Logger = cmp.Or(files.Key, files.Cert), cmp.Or(files.Logger, slog.Default())
	s := &source{files: files}
	if err := s.reload(); err != nil {
		return nil, err
	}
	config := &tls.Config{
		GetCertificate:       func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return s.current(), nil },
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return s.current(), nil },
	}
	if files.CA == "" {
		return config, nil
	}
	trusted, err := authority.ReadCertificates(files.CA)
	if err != nil {
		return nil, err
	}
	s.authorities = &authorities{files: files, latest: trusted}
	pool := s.authorities.pool()
	config.RootCAs, config.ClientCAs = pool, pool
	config.ClientAuth, config.MinVersion = tls.RequireAndVerifyClientCert, tls.VersionTLS13
	return config, nil
}

// source holds the last good certificate of some files.
type source struct {
	files       Files
	authorities *authorities // nil without a CA

	mu      sync.Mutex
	cert    *tls.Certificate
	holder  role.Role
	problem string // the last one that was logged
}

func (s *source) current() *tls.Certificate {
	s.mu.Lock()
	defer s.mu.Unlock()
	err := s.reload()
	if err == nil {
		s.problem = ""
	} else if err.Error() != s.problem {
		s.problem = err.Error()
		s.files.Logger.Warn("the certificate's files cannot be used, so the last one stays in use", "error", err, "expires", s.cert.Leaf.NotAfter)
	}
	if s.authorities == nil {
		return s.cert
	}
	return s.authorities.complete(*s.cert)
}

func (s *source) reload() error {
	cert, err := authority.ReadPair(s.files.Cert, s.files.Key)
	if err != nil {
		return err
	}
	holder, err := role.Of(cert.Leaf)
	switch now := time.Now(); {
	case err != nil:
		return fmt.Errorf("%q: %w", s.files.Cert, err)
	case s.cert == nil || cert.Leaf.Equal(s.cert.Leaf):
		// An expired one will do at the start: an agent has duties on its own, and a renewal may follow.
	case holder != s.holder:
		return fmt.Errorf("%q is now the certificate of %s, and no longer of %s", s.files.Cert, holder, s.holder)
	case now.Before(cert.Leaf.NotBefore) || now.After(cert.Leaf.NotAfter):
		return fmt.Errorf("%q is valid only from %s to %s", s.files.Cert, cert.Leaf.NotBefore.Format(time.RFC3339), cert.Leaf.NotAfter.Format(time.RFC3339))
	default:
		s.files.Logger.Info("took up a renewed certificate", "file", s.files.Cert, "expires", cert.Leaf.NotAfter)
	}
	s.cert, s.holder = &cert, holder
	return nil
}
