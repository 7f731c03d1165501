package role_test

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"log/slog"
	"net"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/internal/server/authority"
	"github.com/volclaim/volclaim/internal/server/role"
	"github.com/volclaim/volclaim/internal/test/testlog"
)

func configOf(t *testing.T, signer, trusted authority.Authority, validFor time.Duration) *tls.Config {
	cert, err := signer.Issue(role.Role{Kind: role.Server}, validFor, "s1")
	require.NoError(t, err)
	pool := x509.NewCertPool()
	pool.AddCert(trusted.Root.Leaf)
	config := authority.MutualTLS(cert, pool)
	config.ServerName = "s1"
	return role.Harden(config)
}

func TestARefusalIsLoggedOnceWithItsCause(t *testing.T) {
	ours, err := authority.New("ours", time.Hour)
	require.NoError(t, err)
	theirs, err := authority.New("theirs", time.Hour)
	require.NoError(t, err)
	dialWith := func(config *tls.Config) func(net.Conn) {
		return func(conn net.Conn) { _, _ = io.ReadAll(tls.Client(conn, config)) }
	}
	listener, err := tls.Listen("tcp", "127.0.0.1:0", configOf(t, ours, ours, time.Hour))
	require.NoError(t, err)
	defer func() { require.NoError(t, listener.Close()) }()

	for cause, dial := range map[string]func(net.Conn){
		"expired at":                    dialWith(configOf(t, ours, ours, -time.Minute)),
		"signed by unknown authority":   dialWith(configOf(t, theirs, ours, time.Hour)),
		"does not accept this server's": dialWith(configOf(t, ours, theirs, time.Hour)),
		"does not use TLS":              func(conn net.Conn) { _, _ = io.WriteString(conn, "PRI * HTTP/2.0\r\n") },
		"":                              func(net.Conn) {},
	} {
		var logs testlog.Buffer
		log := role.RefusalLog{Logger: slog.New(slog.NewTextHandler(&logs, nil))}
		for range 3 {
			dialled, err := net.Dial("tcp", listener.Addr().String())
			require.NoError(t, err)
			go func() {
				dial(dialled)
				_ = dialled.Close()
			}()
			conn, err := listener.Accept()
			require.NoError(t, err)
			log.Note(conn.RemoteAddr(), conn.(*tls.Conn).HandshakeContext(t.Context()))
			_ = conn.Close()
		}
		require.Contains(t, logs.String(), cause)
		require.Equal(t, min(len(cause), 1), strings.Count(logs.String(), "\n"), "lines for %q", cause)
	}
}

func TestRefusalsAreBoundedInEachInterval(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var logs testlog.Buffer
		log := role.RefusalLog{Logger: slog.New(slog.NewTextHandler(&logs, nil))}
		for interval := 1; interval <= 2; interval++ {
			for i := range 250 {
				log.Note(&net.TCPAddr{IP: net.IPv4(127, 0, 0, byte(i))}, errors.New("another cluster"))
			}
			require.Equal(t, 100*interval, strings.Count(logs.String(), "\n"))
			time.Sleep(10 * time.Minute)
		}
	})
}
