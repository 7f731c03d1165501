package raftnode

import (
	"context"
	"net"
	"testing"

	"github.com/stretchr/testify/require"
)

// wiped stops a server, and starts it again under its ID and address with an empty directory.
func (r *rig) wiped(t *testing.T, options ...option) *rig {
	t.Helper()
	require.NoError(t, r.Close())
	return start(t, append(options, as(r.ID()), func(c *Config) { c.Listen = r.Address() })...)
}

func TestAWipedVoterJoinsAsANewMember(t *testing.T) {
	for name, asks := range map[string]bool{"when it asks": true, "when the leader calls it": false} {
		t.Run(name, func(t *testing.T) {
			a, b, c := trio(t)
			a.write(t, "one")
			g := newGate()
			options := []option{on(g.fsm())}
			if asks {
				options = append(options, joining(b))
			}
			c = c.wiped(t, options...)

			receive(t, g.reached)
			members, err := a.Members(testContext(t))
			require.NoError(t, err)
			for _, m := range members {
				require.Equal(t, m.ID != c.ID(), m.Voter, m.ID)
			}
			g.open()
			require.NoError(t, c.WaitReady(testContext(t)))
			c.requireState(t, "one")
			c.requireVoters(t, a, b, c)
		})
	}
}

// Only a and c have the entry. With the vote of an empty c, b would lead without it.
func TestAWipedVoterElectsNobody(t *testing.T) {
	a, b, c := trio(t)
	require.NoError(t, b.Close())
	a.write(t, "acknowledged")
	require.NoError(t, a.Close())
	c = c.wiped(t)
	at := func(r *rig) option { return func(c *Config) { c.Dir, c.Listen = r.dir, r.Address() } }
	b = start(t, at(b))

	ctx, cancel := context.WithTimeout(t.Context(), 6*b.cfg.ElectionTimeout)
	defer cancel()
	require.ErrorIs(t, b.WaitReady(ctx), context.DeadlineExceeded)
	require.True(t, c.store.identity.isEmpty())

	a = start(t, at(a))
	for _, r := range []*rig{a, b, c} {
		require.NoError(t, r.WaitReady(testContext(t)))
		r.requireState(t, "acknowledged")
	}
}

func TestAWipedVoterConfirmsNoLeader(t *testing.T) {
	a, b, c := trio(t, func(c *Config) { c.ElectionTimeout = patience })
	require.NoError(t, b.Close())
	c.wiped(t)
	require.ErrorIs(t, a.VerifyLeader(shortly(t)), context.DeadlineExceeded)
}

func TestLostServersFailOnceTheyReachASurvivor(t *testing.T) {
	a, b, survivor := trio(t)
	a.write(t, "one")
	survivor.requireState(t, "one")
	require.NoError(t, survivor.Close())
	b.write(t, "theirs")
	cutOff := Hooks{Dial: func(context.Context, string) (net.Conn, error) { return nil, net.ErrClosed }}
	for range 2 { // The survivor remembers every cluster that it was part of.
		require.NoError(t, Recover(Config{Dir: survivor.dir, FSM: new(listFSM), Hooks: cutOff}, []Server{survivor.self()}))
	}

	at := func(r *rig) option { return func(c *Config) { c.Dir, c.Listen = r.dir, r.Address() } }
	survivor = ready(t, at(survivor))
	for _, lost := range []*rig{a, b} {
		receive(t, lost.Failed())
		require.ErrorIs(t, lost.Err(), errLeftBehind)
	}
	_ = a.Close()
	a = start(t, at(a), func(c *Config) { c.ElectionTimeout = patience })
	receive(t, a.Failed())

	survivor.write(t, "ours")
	survivor.requireState(t, "one", "ours")
	survivor.requireVoters(t, survivor)
}
