package volclaim_test

import (
	"context"
	"crypto/tls"
	"net"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim"
	"github.com/volclaim/volclaim/internal/test/testcert"
	"github.com/volclaim/volclaim/structs"
)

// roles lists the members as a server reports them.
func roles(t *testing.T, s *server) map[volclaim.Peer]string {
	t.Helper()
	members, err := s.Members(bounded(t))
	require.NoError(t, err)
	found := map[volclaim.Peer]string{}
	for _, m := range members {
		switch {
		case m.Leader:
			found[m.Peer] = "leader"
		case m.Voter:
			found[m.Peer] = "voter"
		default:
			found[m.Peer] = "non-voter"
		}
	}
	return found
}

func TestMembershipThroughFollowers(t *testing.T) {
	site := newSite(t)
	a, b, c := site.trio(steady)
	d := site.open(site.listening, steady)
	require.NoError(t, b.Join(bounded(t), d.Self()))
	require.True(t, has(d.read(local), "db"), "it had caught up when it got its vote")

	require.NoError(t, c.TransferLeadership(bounded(t), d.Self().ID))
	require.True(t, d.Leading())
	require.False(t, a.Leading())
	for range 2 {
		require.NoError(t, b.Remove(bounded(t), a.Self().ID))
	}
	require.Equal(t, map[volclaim.Peer]string{b.Self(): "voter", c.Self(): "voter", d.Self(): "leader"}, roles(t, c))

	b.apply(place("a1", "n1"))
	require.Len(t, c.mounted("a1"), 1)
	require.ErrorContains(t, b.TransferLeadership(bounded(t), "nobody"), "not a voter")
}

func TestClusterOfOneGrows(t *testing.T) {
	site := newSite(t)
	alone := site.open(func(cfg *volclaim.ServerConfig) { cfg.SnapshotEntries = 2 })
	alone.apply(append(world(), place("a1", "n1"))...)
	mounts := alone.mounted("a1")
	require.Equal(t, map[volclaim.Peer]string{{ID: alone.Self().ID}: "leader"}, roles(t, alone))
	require.ErrorContains(t, alone.Remove(bounded(t), alone.Self().ID), "last voter")
	require.NoError(t, alone.Close())

	first := site.open(like(alone), site.listening)
	second := site.open(site.listening, joining(first))
	require.NoError(t, second.WaitReady(bounded(t)))
	require.Equal(t, mounts, second.mounted("a1"))
	requireAgreement(t, first, second)
}

// The cluster carries on without a server that has halted.
func TestHaltedFollowerLeavesTheOthersAlone(t *testing.T) {
	site := newSite(t)
	a, b, _ := site.trio(steady)
	hook, tamper := tampering()
	d := site.open(site.listening, joining(a), hook, steady)
	require.NoError(t, d.WaitReady(bounded(t)))
	tamper(garble)
	b.apply(place("a1", "n1"))
	receive(t, d.Failed())

	require.Len(t, b.mounted("a1"), 1)
	require.ErrorContains(t, a.TransferLeadership(bounded(t), d.Self().ID), "halted")
}

func TestRecoveryFromALostQuorum(t *testing.T) {
	site := newSite(t)
	a, b, survivor := site.trio()
	survivor.apply(place("a1", "n1"))
	mounts := survivor.mounted("a1")
	require.NoError(t, survivor.Close())
	require.NoError(t, a.Close())
	require.NoError(t, b.Close())

	cfg := volclaim.ServerConfig{Dir: survivor.cfg.Dir}
	require.ErrorContains(t, volclaim.RecoverQuorum(cfg, a.Self(), b.Self()), "do not include")
	require.Error(t, volclaim.RecoverQuorum(volclaim.ServerConfig{Dir: t.TempDir()}), "there is nothing to recover")
	require.NoError(t, volclaim.RecoverQuorum(cfg))

	back := site.open(like(survivor), site.listening)
	require.Equal(t, mounts, back.mounted("a1"))
	fresh := site.open(site.listening, joining(back))
	require.NoError(t, fresh.WaitReady(bounded(t)))
	fresh.apply(structs.DeleteAllocation{ID: "a1"})
	fresh.awaitFree()
	require.Len(t, roles(t, fresh), 2)
}

// The survivor with the longer log leads, so no write that either had is lost.
func TestRecoveryWithTwoSurvivors(t *testing.T) {
	site := newSite(t)
	lost, ahead, behind := site.trio()
	site.kill(behind)
	ahead.apply(volume("logs"))
	require.True(t, has(ahead.read(), "logs"))
	require.NoError(t, ahead.Close())
	require.NoError(t, lost.Close())
	site.heal()

	var addresses [2]volclaim.ServerConfig
	var peers []volclaim.Peer
	survivors := []*server{behind, ahead}
	for i, s := range survivors {
		site.listening(&addresses[i])
		peers = append(peers, volclaim.Peer{ID: s.Self().ID, Address: addresses[i].Listener.Addr().String()})
	}
	for i, s := range survivors {
		require.NoError(t, volclaim.RecoverQuorum(volclaim.ServerConfig{Dir: s.cfg.Dir}, peers...))
		survivors[i] = site.open(like(s), func(cfg *volclaim.ServerConfig) { cfg.Listener = addresses[i].Listener })
	}
	require.True(t, has(survivors[0].read(), "logs"))
	requireAgreement(t, survivors...)
}

func certificate(t *testing.T, ca *testcert.CA) *tls.Config {
	config, err := ca.Config()
	require.NoError(t, err)
	return config
}

func secured(config *tls.Config) option {
	return func(cfg *volclaim.ServerConfig) { cfg.TLS = config }
}

func TestMutualTLS(t *testing.T) {
	ours, err := testcert.NewCA()
	require.NoError(t, err)
	theirs, err := testcert.NewCA()
	require.NoError(t, err)
	site := newSite(t)
	a, b, _ := site.trio(secured(certificate(t, ours)))
	b.apply(volume("logs"))

	// It trusts us, so only our check of its certificate keeps it out.
	stranger := certificate(t, ours)
	stranger.Certificates = certificate(t, theirs).Certificates
	for name, config := range map[string]*tls.Config{"another authority": stranger, "plaintext": nil} {
		s := site.open(site.listening, joining(a), secured(config))
		eventually(t, "it is told why it cannot join", func() bool {
			return strings.Contains(s.WaitReady(briefly(t)).Error(), "joining through")
		})
		require.ErrorContains(t, a.Join(bounded(t), s.Self()), "does not answer", name)
		require.ErrorIs(t, errorOf(s.Apply(briefly(t), volume("theirs"))), context.DeadlineExceeded, name)
		require.False(t, has(s.read(local), "db"), name)
		require.NoError(t, s.Close())
	}
	require.Len(t, roles(t, a), 3)
	require.False(t, has(a.read(), "theirs"))

	oneSided := certificate(t, ours)
	oneSided.ClientAuth = tls.NoClientCert
	_, err = volclaim.Open(volclaim.ServerConfig{Dir: t.TempDir(), Listen: "127.0.0.1:0", TLS: oneSided})
	require.ErrorContains(t, err, "RequireAndVerifyClientCert")
}

// exposed listens on loopback, and says that it listens on every address.
type exposed struct{ net.Listener }

func (exposed) Addr() net.Addr { return &net.TCPAddr{IP: net.IPv4zero, Port: 4650} }

func TestPlaintextBeyondLoopbackMustBeAskedFor(t *testing.T) {
	site := newSite(t)
	expose := func(cfg *volclaim.ServerConfig) {
		site.listening(cfg)
		cfg.Advertise, cfg.Listener, cfg.Bootstrap = cfg.Listener.Addr().String(), exposed{cfg.Listener}, true
	}
	cfg := volclaim.ServerConfig{Dir: t.TempDir()}
	expose(&cfg)
	require.ErrorContains(t, errorOf(volclaim.Open(cfg)), "InsecureAllowPlaintext")

	s := site.open(expose, func(cfg *volclaim.ServerConfig) { cfg.InsecureAllowPlaintext = true })
	s.apply(world()...)
	require.Equal(t, s.cfg.Advertise, s.Self().Address)
}
