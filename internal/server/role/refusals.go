package role

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"sync"
	"time"
)

const (
	// refusalInterval is how long a refusal is not logged again.
	refusalInterval = 10 * time.Minute
	// maxRefusalLines bounds the lines of one interval, and so the memory too.
	maxRefusalLines = 100
)

// RefusalLog logs the connections that a port refuses: a warning for each peer and cause, and no second one for ten minutes.
type RefusalLog struct {
	Logger *slog.Logger

	mu     sync.Mutex
	since  time.Time
	logged map[refusal]bool
}

type refusal struct{ host, cause string }

// Note logs that the handshake with a peer has failed.
func (l *RefusalLog) Note(peer net.Addr, err error) {
	// A health check, or a peer that is shutting down, just hangs up.
	op, ofNetwork := errors.AsType[*net.OpError](err)
	if errors.Is(err, io.EOF) || ofNetwork && op.Op != "remote error" {
		return
	}
	host, _, _ := net.SplitHostPort(peer.String())
	r := refusal{host, causeOf(err)}
	l.Logger.Log(context.Background(), l.levelOf(r), "refused a connection", "from", r.host, "cause", r.cause)
}

func (l *RefusalLog) levelOf(r refusal) slog.Level {
	l.mu.Lock()
	defer l.mu.Unlock()
	if time.Since(l.since) >= refusalInterval {
		l.since, l.logged = time.Now(), map[refusal]bool{}
	}
	if l.logged[r] || len(l.logged) == maxRefusalLines {
		return slog.LevelDebug
	}
	l.logged[r] = true
	return slog.LevelWarn
}

// causeOf says which end objected, and to whose certificate. Its text is the same each time, which that of an expiry is not.
func causeOf(err error) string {
	if op, ok := errors.AsType[*net.OpError](err); ok {
		return fmt.Sprintf("the peer does not accept this server's certificate or protocol (%v)", op.Err)
	}
	if _, ok := errors.AsType[tls.RecordHeaderError](err); ok {
		return "the peer does not use TLS"
	}
	failed, ok := errors.AsType[*tls.CertificateVerificationError](err)
	if !ok || len(failed.UnverifiedCertificates) == 0 {
		return fmt.Sprintf("%.300s", err)
	}
	leaf := failed.UnverifiedCertificates[0]
	subject := fmt.Sprintf("the certificate of %.200q", leaf.Subject.CommonName)
	if invalid, ok := errors.AsType[x509.CertificateInvalidError](err); ok && invalid.Reason == x509.Expired {
		if !invalid.Cert.Equal(leaf) {
			subject = "the authority behind " + subject
		}
		if time.Now().Before(invalid.Cert.NotBefore) {
			return fmt.Sprintf("%s is not valid until %s: check the clocks", subject, invalid.Cert.NotBefore.Format(time.RFC3339))
		}
		return fmt.Sprintf("%s expired at %s: renew it", subject, invalid.Cert.NotAfter.Format(time.RFC3339))
	}
	return fmt.Sprintf("%s is not trusted: %.300s", subject, failed.Err)
}
