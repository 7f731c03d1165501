package raftnode

import (
	"crypto/tls"
	"net"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/internal/server/raftnode/wire"
	"github.com/volclaim/volclaim/internal/test/testcert"
)

func loopback(t *testing.T) net.Listener {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	return listener
}

func newTLS(t *testing.T) *tls.Config {
	ca, err := testcert.NewCA()
	require.NoError(t, err)
	config, err := ca.Config()
	require.NoError(t, err)
	return config
}

func secured(config *tls.Config) option { return func(c *Config) { c.TLS = config } }

func TestAPeerWithoutAValidCertificateCanNeitherJoinNorWrite(t *testing.T) {
	good := newTLS(t)
	a := ready(t, founding, secured(good))
	b := ready(t, joining(a), secured(good))
	b.write(t, "trusted")

	// These two trust the cluster, so only the cluster's own checks keep them out.
	foreign := good.Clone()
	foreign.Certificates = newTLS(t).Certificates
	bare := good.Clone()
	bare.Certificates = []tls.Certificate{{}}
	for name, config := range map[string]*tls.Config{"other authority": foreign, "no certificate": bare, "plaintext": nil} {
		stranger := start(t, joining(a), secured(config))
		eventually(t, name, func() bool { return stranger.joinFailure.Load() != nil })
		require.ErrorContains(t, stranger.WaitReady(shortly(t)), "joining through", name)
		_, err := stranger.client.call(testContext(t), a.Address(), opHandle, []byte("forged"))
		require.ErrorIs(t, err, errNotSent, name)
		_, err = stranger.network.dial(testContext(t), a.Address(), wire.Raft)
		require.Error(t, err, name)
		require.ErrorContains(t, a.Join(testContext(t), stranger.self()), "does not answer", name)
		require.NoError(t, stranger.Close())
	}
	a.requireVoters(t, a, b)
	a.requireState(t, "trusted")
	require.Contains(t, a.logs.String(), "refused a connection")
}

// Agents and operators have certificates of the same authority.
func TestOnlyAServersCertificateIsAPeer(t *testing.T) {
	ca, err := testcert.NewCA()
	require.NoError(t, err)
	issued := func(config *tls.Config, err error) *tls.Config {
		require.NoError(t, err)
		return config
	}
	server := issued(ca.Config())
	a := ready(t, founding, secured(server))
	for name, other := range map[string]*tls.Config{"node": issued(ca.NodeConfig("n1")), "operator": issued(ca.OperatorConfig("o1"))} {
		config := server.Clone()
		config.Certificates = other.Certificates
		stranger := start(t, listening, secured(config))
		for _, stream := range []wire.Stream{wire.Raft, wire.Calls} {
			_, err := stranger.network.dial(testContext(t), a.Address(), stream)
			require.ErrorContains(t, err, "certificate is that of "+name)
			_, err = a.network.dial(testContext(t), stranger.Address(), stream)
			require.Error(t, err, name)
		}
		require.ErrorContains(t, a.Join(testContext(t), stranger.self()), "certificate", name)
	}
	a.requireVoters(t, a)
}

func TestTLSThatVerifiesNobodyIsRefused(t *testing.T) {
	for want, weaken := range map[string]func(*tls.Config){
		"ClientAuth":         func(c *tls.Config) { c.ClientAuth = tls.VerifyClientCertIfGiven },
		"ClientCAs":          func(c *tls.Config) { c.ClientCAs = nil },
		"RootCAs":            func(c *tls.Config) { c.RootCAs = nil },
		"InsecureSkipVerify": func(c *tls.Config) { c.InsecureSkipVerify = true },
		"needs Certificates": func(c *tls.Config) { c.Certificates = nil },
	} {
		config := newTLS(t)
		weaken(config)
		_, err := tryStart(t, founding, secured(config))
		require.ErrorContains(t, err, want)
	}

	good := newTLS(t)
	lax := good.Clone()
	lax.GetConfigForClient = func(*tls.ClientHelloInfo) (*tls.Config, error) {
		return &tls.Config{Certificates: good.Certificates}, nil
	}
	a := ready(t, founding, secured(lax))
	start(t, joining(a), secured(good))
	eventually(t, "refusal", func() bool { return strings.Contains(a.logs.String(), "ClientAuth must be") })
}

// disguised is a listener on loopback that claims another address.
type disguised struct {
	net.Listener
	ip net.IP
}

func (d disguised) Addr() net.Addr { return &net.TCPAddr{IP: d.ip, Port: 4650} }

func TestPlaintextStaysOnLoopback(t *testing.T) {
	at := func(ip string) option {
		return func(c *Config) { c.Listener = disguised{loopback(t), net.ParseIP(ip)} }
	}
	allow := func(c *Config) { c.InsecureAllowPlaintext = true }
	for _, exposed := range []option{at("192.0.2.1"), at("::"), func(c *Config) { c.Listen = ":0" }} {
		_, err := tryStart(t, exposed)
		require.ErrorContains(t, err, "InsecureAllowPlaintext")
	}
	_, err := tryStart(t, at("0.0.0.0"), allow)
	require.ErrorContains(t, err, "set Advertise")
	require.Equal(t, "192.0.2.1:4650", start(t, at("192.0.2.1"), allow).Address())
	require.Equal(t, "db.example:1", start(t, at("::"), secured(newTLS(t)), func(c *Config) { c.Advertise = "db.example:1" }).Address())
}
