package volclaim_test

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim"
	"github.com/volclaim/volclaim/internal/sim/storagesim"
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

	members, err := b.Members(bounded(t))
	require.NoError(t, err)
	for _, m := range members {
		require.Equal(t, m.Peer != d.Self(), m.Live, m.Problem)
		require.Equal(t, m.Live, !strings.Contains(m.Problem, "halted"), m.Problem)
		require.Equal(t, structs.FormatLevel, m.FormatLevel)
		require.Equal(t, m.Leader, m.LastContact == 0)
	}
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
	require.ErrorContains(t, volclaim.RecoverQuorumInMaintenance(cfg, onCall, a.Self(), b.Self()), "do not include")
	require.Error(t, volclaim.RecoverQuorumInMaintenance(volclaim.ServerConfig{Dir: t.TempDir()}, onCall), "there is nothing to recover")
	require.NoError(t, volclaim.RecoverQuorumInMaintenance(cfg, onCall))

	back := site.open(like(survivor), site.listening)
	require.Equal(t, mounts, back.mounted("a1"))
	fresh := site.open(site.listening, joining(back))
	require.NoError(t, fresh.WaitReady(bounded(t)))
	fresh.resume()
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

	survivors := site.recover([]*server{behind, ahead}, func(_ int, cfg volclaim.ServerConfig, peers []volclaim.Peer) error {
		return volclaim.RecoverQuorumInMaintenance(cfg, onCall, peers...)
	})
	require.True(t, has(survivors[0].read(), "logs"))
	requireAgreement(t, survivors...)
}

func TestAClusterThatHasItsQuorumIsNotRecovered(t *testing.T) {
	site := newSite(t)
	a, b, c := site.trio(steady)
	requireAgreement(t, a, b, c)
	require.NoError(t, c.Close())
	err := volclaim.RecoverQuorumInMaintenance(volclaim.ServerConfig{Dir: c.cfg.Dir}, onCall)
	require.ErrorContains(t, err, "still listen")
	require.ErrorContains(t, err, b.Self().Address)

	c = site.open(like(c), func(cfg *volclaim.ServerConfig) { site.listening(cfg) })
	a.apply(volume("logs"))
	require.True(t, has(c.read(), "logs"), "it is a member still")
}

// recover gives stopped servers new addresses, has each directory recovered, and opens them again.
func (s *site) recover(stopped []*server, recoverOne func(i int, cfg volclaim.ServerConfig, peers []volclaim.Peer) error) (opened []*server) {
	addresses := make([]volclaim.ServerConfig, len(stopped))
	var peers []volclaim.Peer
	for i, old := range stopped {
		s.listening(&addresses[i])
		peers = append(peers, volclaim.Peer{ID: old.Self().ID, Address: addresses[i].Listener.Addr().String()})
	}
	for i, old := range stopped {
		require.NoError(s.t, recoverOne(i, volclaim.ServerConfig{Dir: old.cfg.Dir}, peers))
		opened = append(opened, s.open(like(old), func(cfg *volclaim.ServerConfig) { cfg.Listener = addresses[i].Listener }))
	}
	return opened
}

// The survivors have equal logs, and end up equal even if the operator slips.
func TestRecoveryInMaintenance(t *testing.T) {
	for name, runs := range map[string][2]int{"once on each": {1, 1}, "twice on one": {1, 2}} {
		t.Run(name, func(t *testing.T) {
			site := newSite(t)
			lost, b, c := site.trio(steady)
			b.apply(place("a1", "n1"))
			mounts := b.mounted("a1")
			requireAgreement(t, lost, b, c)
			for _, s := range []*server{b, c, lost} {
				require.NoError(t, s.Close())
			}
			require.ErrorIs(t, volclaim.RecoverQuorumInMaintenance(volclaim.ServerConfig{Dir: b.cfg.Dir}, structs.Decision{}), structs.ReasonInvalid)

			site.storage.ResetCalls()
			survivors := site.recover([]*server{b, c}, func(i int, cfg volclaim.ServerConfig, peers []volclaim.Peer) (err error) {
				for range runs[i] {
					err = errors.Join(err, volclaim.RecoverQuorumInMaintenance(cfg, onCall, peers...))
				}
				return err
			})
			b = survivors[0]
			requireMaintenance(t, b)
			require.Equal(t, mounts, b.mounted("a1"))
			b.apply(structs.DeleteAllocation{ID: "a1"})
			awaitBlocker(b.shorthands, structs.ObstacleMaintenance)
			requireAgreement(t, survivors...)
			require.Zero(t, site.storage.Calls(storagesim.Tally{}))
			b.resume()
			b.awaitFree()
		})
	}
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
