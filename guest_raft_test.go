package volclaim_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"testing"
	"testing/synctest"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim"
	"github.com/volclaim/volclaim/fsm"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

// raftHost is a guest on a raft of the host's, whose entries have a byte before volclaim's.
type raftHost struct {
	*volclaim.Guest
	shorthands
	machine *fsm.FSM
	raft    *raft.Raft
}

type prefixedFSM struct{ *fsm.FSM }

func (f prefixedFSM) ApplyBatch(logs []*raft.Log) []any {
	unwrapped := make([]*raft.Log, len(logs))
	for i, log := range logs {
		unwrapped[i] = &raft.Log{Index: log.Index, Type: log.Type, Data: bytes.TrimPrefix(log.Data, []byte("v"))}
	}
	return f.FSM.ApplyBatch(unwrapped)
}

// raftHosts returns the servers of a cluster, of which the first leads.
func (s *site) raftHosts(count int) (hosts []*raftHost) {
	var transports []*raft.InmemTransport
	for i := range count {
		config := raft.DefaultConfig()
		config.LocalID, config.LogOutput = raft.ServerID(fmt.Sprint(i)), io.Discard
		address, transport := raft.NewInmemTransport(raft.ServerAddress(config.LocalID))
		for _, other := range transports {
			transport.Connect(other.LocalAddr(), other)
			other.Connect(address, transport)
		}
		transports = append(transports, transport)

		h, store := &raftHost{machine: fsm.New()}, raft.NewInmemStore()
		var err error
		h.raft, err = raft.NewRaft(config, prefixedFSM{h.machine}, store, store, raft.NewInmemSnapshotStore(), transport)
		require.NoError(s.t, err)
		h.Guest, err = volclaim.NewGuest(volclaim.GuestConfig{
			Config: s.config(), FSM: h.machine, Raft: h.raft,
			Wrap: func(entry []byte) ([]byte, error) { return append([]byte("v"), entry...), nil },
		})
		require.NoError(s.t, err)
		s.t.Cleanup(func() { require.NoError(s.t, errors.Join(h.Close(), h.raft.Shutdown().Error())) })
		h.shorthands, hosts = shorthands{h.Engine, s.t}, append(hosts, h)

		if i == 0 {
			require.NoError(s.t, h.raft.BootstrapCluster(raft.Configuration{Servers: []raft.Server{{ID: config.LocalID, Address: address}}}).Error())
			h.leading()
		} else {
			require.NoError(s.t, hosts[0].raft.AddVoter(config.LocalID, address, 0, 0).Error())
		}
	}
	return hosts
}

func TestAGuestFollowsItsRaftsElections(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		site := newSite(t)
		hosts := site.raftHosts(3)
		first, second := hosts[0], hosts[1]
		first.apply(append(world(), place("a1", "n1"))...)
		first.mounted("a1")
		require.ErrorIs(t, errorOf(first.try(place("a2", "n2"))), structs.ReasonInUse)
		require.ErrorIs(t, errorOf(second.try(volume("logs"))), volclaim.ErrNotLeader)
		require.ErrorIs(t, errorOf(second.Read(t.Context(), volclaim.ReadOptions{})), volclaim.ErrNotLeader)
		require.True(t, <-first.raft.LeaderCh(), "the channel is still the host's")

		leadership := first.leading()
		require.NoError(t, first.raft.LeadershipTransferToServer("1", "1").Error())
		receive(t, leadership.Context().Done())
		second.leading()
		second.apply(structs.DeleteAllocation{ID: "a1"})
		second.awaitFree()
		require.Empty(t, site.storage.Attached(disk))
	})
}

func TestAGuestReadsWithoutEntriesWhileAllServersVote(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newSite(t).raftHosts(3)[0]
		entriesOfReads := func() uint64 {
			h.read()
			before := h.raft.LastIndex()
			for range 100 {
				h.read()
			}
			return h.raft.LastIndex() - before
		}
		require.Zero(t, entriesOfReads())
		require.NoError(t, h.raft.DemoteVoter("2", 0, 0).Error())
		require.EqualValues(t, 100, entriesOfReads())
	})
}

func TestAHaltedGuestHandsOver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hosts := newSite(t).raftHosts(2)
		require.ErrorIs(t, errorOf(hosts[0].machine.ApplyAt(1000, []byte("damaged"))), state.ErrHalted)
		hosts[1].leading()
	})
}

func TestEncodeKeepsNewerCommandsOutOfTheHostsEntries(t *testing.T) {
	h := newHost(newSite(t), true)
	h.hasRunAtLevel1()
	require.ErrorIs(t, errorOf(h.Encode(t.Context(), drain)), structs.ReasonFormatLevel)
	require.ErrorIs(t, errorOf(h.Encode(t.Context(), structs.UpsertNode{})), structs.ReasonInvalid)

	entry, err := h.Encode(t.Context(), volume("logs"))
	require.NoError(t, err)
	require.NoError(t, errorOf(h.propose(t.Context(), entry)))
	require.True(t, has(h.read(), "logs"))
}
