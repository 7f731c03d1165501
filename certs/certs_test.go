package certs_test

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/certs"
	"github.com/volclaim/volclaim/internal/server/authority"
	"github.com/volclaim/volclaim/internal/server/role"
	"github.com/volclaim/volclaim/internal/test/testlog"
)

var n1 = role.Role{Kind: role.Node, Name: "n1"}

// directory has files as "volclaim cert" writes them.
type directory struct {
	t    *testing.T
	path string
	ca   authority.Authority
	logs testlog.Buffer
}

func newDirectory(t *testing.T) *directory {
	ca, err := authority.New("test", time.Hour)
	require.NoError(t, err)
	d := &directory{t: t, path: t.TempDir(), ca: ca}
	d.write("ca.pem", pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: ca.Root.Certificate[0]}))
	return d
}

func (d *directory) write(name string, data []byte) {
	require.NoError(d.t, os.WriteFile(filepath.Join(d.path, name), data, 0o600))
}

func (d *directory) issue(holder role.Role, validFor time.Duration, hosts ...string) (file []byte, leaf *x509.Certificate) {
	cert, err := d.ca.Issue(holder, validFor, hosts...)
	require.NoError(d.t, err)
	key, err := x509.MarshalPKCS8PrivateKey(cert.PrivateKey)
	require.NoError(d.t, err)
	file = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert.Certificate[0]})
	return append(file, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})...), cert.Leaf
}

func (d *directory) load(name string) (*tls.Config, error) {
	return certs.Load(certs.Files{
		CA: filepath.Join(d.path, "ca.pem"), Cert: filepath.Join(d.path, name), Logger: slog.New(slog.NewTextHandler(&d.logs, nil)),
	})
}

// shown returns the certificates that the two ends of a new connection show.
func shown(t *testing.T, server, client *tls.Config) []*x509.Certificate {
	near, far := net.Pipe()
	defer func() { require.NoError(t, errors.Join(near.Close(), far.Close())) }()
	server, client = server.Clone(), client.Clone()
	server.SessionTicketsDisabled, client.ServerName = true, "s1"
	accepted, dialled, done := tls.Server(near, server), tls.Client(far, client), make(chan error)
	go func() { done <- accepted.HandshakeContext(t.Context()) }()
	require.NoError(t, errors.Join(dialled.HandshakeContext(t.Context()), <-done))
	return []*x509.Certificate{dialled.ConnectionState().PeerCertificates[0], accepted.ConnectionState().PeerCertificates[0]}
}

func TestBothEndsTakeUpARenewal(t *testing.T) {
	d := newDirectory(t)
	renew := func() []*x509.Certificate {
		serverFile, server := d.issue(role.Role{Kind: role.Server}, time.Hour, "s1")
		nodeFile, node := d.issue(n1, time.Hour)
		d.write("server.pem", serverFile)
		d.write("node.pem", nodeFile)
		return []*x509.Certificate{server, node}
	}
	first := renew()
	server, err := d.load("server.pem")
	require.NoError(t, err)
	node, err := d.load("node.pem")
	require.NoError(t, err)
	require.NoError(t, errors.Join(role.CheckListener(server), role.CheckDialer(server), role.CheckDialer(node)))

	require.Equal(t, first, shown(t, server, node))
	second := renew()
	require.Equal(t, second, shown(t, server, node))
}

func TestABadRenewalLeavesTheLastCertificateInUse(t *testing.T) {
	d := newDirectory(t)
	good, leaf := d.issue(n1, time.Hour)
	d.write("node.pem", good)
	config, err := d.load("node.pem")
	require.NoError(t, err)

	expired, _ := d.issue(n1, -time.Minute)
	another, _ := d.issue(role.Role{Kind: role.Node, Name: "n2"}, time.Hour)
	for i, bad := range [][]byte{nil, good[:len(good)-40], expired, another, make([]byte, 2<<20)} {
		d.write("node.pem", bad)
		for range 3 {
			require.Equal(t, leaf, role.Own(config))
		}
		require.Equal(t, i+1, strings.Count(d.logs.String(), "level=WARN"), "each problem is logged once")
	}
}

func TestFilesAsAnEditorSavesThem(t *testing.T) {
	d := newDirectory(t)
	file, leaf := d.issue(n1, time.Hour)
	d.write("node.pem", []byte("\ufeff"+strings.TrimSpace(strings.ReplaceAll(string(file), "\n", "\r\n"))))
	config, err := d.load("node.pem")
	require.NoError(t, err)
	require.Equal(t, leaf, role.Own(config))
}

func TestAnErrorNamesTheFile(t *testing.T) {
	d := newDirectory(t)
	file, _ := d.issue(n1, time.Hour)
	d.write("node.pem", file)
	d.write("notes", []byte("not PEM"))
	for _, name := range []string{"missing", "notes", "ca.pem"} {
		_, err := d.load(name)
		require.ErrorContains(t, err, name)
	}
	d.write("ca.pem", nil)
	_, err := d.load("node.pem")
	require.ErrorContains(t, err, "ca.pem")
}

func TestAnAuthorityIsWarnedAboutAndRenewedWithNoRestart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDirectory(t) // Its authority lasts an hour.
		serverFile, _ := d.issue(role.Role{Kind: role.Server}, 100*time.Hour, "s1")
		nodeFile, leaf := d.issue(n1, 100*time.Hour)
		d.write("server.pem", serverFile)
		d.write("node.pem", nodeFile)
		server, serverErr := d.load("server.pem")
		node, nodeErr := d.load("node.pem")
		require.NoError(t, errors.Join(serverErr, nodeErr))
		verify := func(leaf *x509.Certificate) error {
			_, err := leaf.Verify(x509.VerifyOptions{Roots: server.ClientCAs, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}})
			return err
		}
		require.Zero(t, role.Expiring(node, time.Now()))

		time.Sleep(50 * time.Minute)
		require.Equal(t, d.ca.Root.Leaf.NotAfter, role.Expiring(node, time.Now()))
		require.NoError(t, verify(leaf))
		time.Sleep(20 * time.Minute)
		require.ErrorContains(t, verify(leaf), "the authority expired")

		// Another authority of the same name renews nothing.
		other := newDirectory(t)
		_, foreign := other.issue(n1, time.Hour)
		d.write("ca.pem", pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: other.ca.Root.Certificate[0]}))
		require.Error(t, verify(leaf))
		require.Error(t, verify(foreign))

		renewed, err := d.ca.Renew(100 * time.Hour)
		require.NoError(t, err)
		d.write("ca.pem", pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: renewed.Root.Certificate[0]}))
		require.Equal(t, leaf, shown(t, server, node)[1])
		require.Zero(t, role.Expiring(node, time.Now()))
	})
}
