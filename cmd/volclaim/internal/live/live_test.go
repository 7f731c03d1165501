package live

import (
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"log/slog"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim"
	"github.com/volclaim/volclaim/admin"
	"github.com/volclaim/volclaim/internal/admin/api"
	"github.com/volclaim/volclaim/structs"
)

const token = "0123456789abcdef"

func file(t *testing.T, content string) string {
	path := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

// certificate returns the files of a self-signed certificate for loopback.
func certificate(t *testing.T) (certFile, keyFile string) {
	server := httptest.NewTLSServer(nil)
	defer server.Close()
	key, err := x509.MarshalPKCS8PrivateKey(server.TLS.Certificates[0].PrivateKey)
	require.NoError(t, err)
	return file(t, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))),
		file(t, string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})))
}

func serve(t *testing.T, e Endpoint) string {
	quiet := slog.New(slog.DiscardHandler)
	server, err := volclaim.Open(volclaim.ServerConfig{Dir: t.TempDir(), Config: volclaim.Config{Logger: quiet}})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, server.Close()) })
	require.NoError(t, server.WaitReady(t.Context()))
	listener, err := e.Listen()
	require.NoError(t, err)
	done := make(chan error)
	go func() { done <- listener.Serve(t.Context(), admin.Config{Server: server, Logger: quiet}) }()
	t.Cleanup(func() { assert.NoError(t, <-done) })
	return listener.URL()
}

func client(t *testing.T, cfg ClientConfig) *Client {
	c, err := NewClient(cfg)
	require.NoError(t, err)
	t.Cleanup(c.Close)
	return c
}

func TestTLSAndAToken(t *testing.T) {
	cert, key := certificate(t)
	address := serve(t, Endpoint{Address: ":0", CertFile: cert, KeyFile: key, TokenFile: file(t, "\ufeff"+token+"\r\n")})
	require.Contains(t, address, "https://127.0.0.1:", "an address with no host is on loopback")

	for _, tokenFile := range []string{"", file(t, token+"0")} {
		_, err := Get[api.Status](t.Context(), client(t, ClientConfig{Address: address, CAFile: cert, TokenFile: tokenFile}), "status", nil)
		require.ErrorIs(t, err, api.ReasonUnauthorized)
	}
	_, err := Get[api.Status](t.Context(), client(t, ClientConfig{Address: address}), "status", nil)
	require.ErrorContains(t, err, "certificate")
	_, err = Get[api.Status](t.Context(), client(t, ClientConfig{Address: strings.TrimPrefix(address, "https://")}), "status", nil)
	require.ErrorContains(t, err, "its scheme")

	c := client(t, ClientConfig{Address: address, CAFile: cert, TokenFile: file(t, token), Operator: "on-call"})
	request := api.Request{Why: "a drill", Commands: []structs.CommandJSON{{Command: structs.StartMaintenance{}}}}
	for i := range 1500 {
		request.Commands = append(request.Commands, structs.CommandJSON{Command: structs.UpsertNode{ID: fmt.Sprint(i)}})
	}
	_, err = Post[structs.Result](t.Context(), c, "commands", request)
	require.NoError(t, err)
	status, err := Get[api.Status](t.Context(), c, "status", nil)
	require.NoError(t, err)
	require.Equal(t, "on-call", status.Maintenance.By)
	nodes, err := List[structs.NodeView](t.Context(), c, "nodes", url.Values{})
	require.NoError(t, err)
	require.Len(t, nodes.Items, 1500, "a list has all of its pages")
}

func TestAServerMakesItsTokenOnceAndKeepsItPrivate(t *testing.T) {
	path := filepath.Join(t.TempDir(), "operator.token")
	address := serve(t, Endpoint{Address: ":0", OwnTokenFile: path})
	_, err := Get[api.Status](t.Context(), client(t, ClientConfig{Address: address}), "status", nil)
	require.ErrorIs(t, err, api.ReasonUnauthorized)
	info, err := os.Stat(path)
	require.NoError(t, err)
	require.Equal(t, os.FileMode(0o600), info.Mode())

	c := client(t, ClientConfig{Address: address, TokenFile: path})
	_, err = Get[api.Status](t.Context(), c, "status", nil)
	require.NoError(t, err)
	again, err := OwnToken(path)
	require.NoError(t, err)
	require.Equal(t, c.token, again)
}

// These look only at the settings. None opens a port or makes a connection.
func TestUnsafeSettingsAreRefused(t *testing.T) {
	for e, want := range map[*Endpoint]string{
		{Address: "0.0.0.0:0"}:                              "not on loopback",
		{Address: "[::]:0", TokenFile: "t"}:                 "not on loopback",
		{Address: "0.0.0.0:0", CertFile: "c", KeyFile: "k"}: "not on loopback",
		{Address: ":0", KeyFile: "k"}:                       "needs --http-cert",
		{Address: "7460"}:                                   "host and a port",
	} {
		_, err := e.check()
		assert.ErrorContains(t, err, want)
	}
	for content, want := range map[string]string{"": "16 to 1024", strings.Repeat("x", 5000): "16 to 1024", "\xff\xfe0\x001\x00": "ASCII", token + "\n" + token: "one word"} {
		_, err := ReadToken(file(t, content))
		assert.ErrorContains(t, err, want)
	}
	for cfg, want := range map[ClientConfig]string{
		{Address: "http://other.test", TokenFile: "t"}:   "unencrypted",
		{Address: "https://me:hush@other.test"}:          "must not have a name",
		{Address: "ftp://other.test"}:                    "is not one such as",
		{Address: "other.test", Operator: "a:b"}:         `must not have a ":"`,
		{Address: "other.test", CAFile: file(t, "text")}: "no certificate",
	} {
		_, err := NewClient(cfg)
		assert.ErrorContains(t, err, want)
	}
}
