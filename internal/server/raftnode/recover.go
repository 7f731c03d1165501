package raftnode

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/raft"
)

// lostDialTimeout is how long a server has to show that it is not lost.
const lostDialTimeout = 3 * time.Second

// Recover sets the members of the cluster in a stopped directory, after a quorum is lost
// for good. It uses the Dir, ID, FSM, Logger and Hooks of cfg. The FSM is used up: give Open a new one.
// A sole voter may have an empty ID, which means this server, and an empty address.
//
// Every entry in this directory's log counts as committed from then on, and entries that
// only the lost servers had are gone. It is refused while those could still form a quorum.
// The package overview has the procedure.
func Recover(cfg Config, voters []Server) error {
	if err := recoverDir(cfg.withDefaults(), voters); err != nil {
		return fmt.Errorf("recovering raft directory %q: %w", cfg.Dir, err)
	}
	return nil
}

func recoverDir(cfg Config, voters []Server) (err error) {
	if err := cfg.validate(); err != nil {
		return err
	}
	if _, err := os.Stat(filepath.Join(cfg.Dir, logFile)); err != nil {
		return err
	}
	log := newLogger(cfg)
	store, err := openStorage(cfg, log)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, store.close()) }()

	members, err := configurationOf(store.identity.server, voters)
	if err != nil {
		return err
	}
	_, transport := raft.NewInmemTransport("") // It only encodes addresses.
	raftConfig := cfg.raftConfig(store.identity.server, log.forRaft())
	err = contain(func() error {
		before, err := raft.GetConfiguration(new(*raftConfig), store.machine, store.logs, store.stable, store.snapshots, transport)
		if err != nil {
			return err
		}
		if err := checkQuorumIsLost(cfg, before, members); err != nil {
			return err
		}
		return raft.RecoverCluster(raftConfig,
			store.machine, store.logs, store.stable, skippingAhead{store.snapshots}, transport, members)
	})
	if err := cmp.Or(store.failStop.err(), err); err != nil {
		return err
	}
	return store.identity.secede(members.Servers)
}

// checkQuorumIsLost refuses to leave a majority of the voters behind while they listen. They
// may have all that this server lacks, and would fail once they reach it.
func checkQuorumIsLost(cfg Config, before, survivors raft.Configuration) error {
	ctx, cancel := context.WithTimeout(context.Background(), lostDialTimeout)
	defer cancel()
	voters := slices.DeleteFunc(before.Servers, func(s raft.Server) bool { return s.Suffrage != raft.Voter })
	listening := make([]string, len(voters))
	var dials sync.WaitGroup
	for i, voter := range voters {
		if slices.ContainsFunc(survivors.Servers, func(s raft.Server) bool { return s.ID == voter.ID }) {
			continue
		}
		dials.Go(func() {
			if conn, err := cfg.Hooks.Dial(ctx, string(voter.Address)); err == nil {
				_ = conn.Close()
				listening[i] = fmt.Sprintf("%q at %q", voter.ID, voter.Address)
			}
		})
	}
	dials.Wait()
	if listening = slices.DeleteFunc(listening, func(s string) bool { return s == "" }); len(listening) > len(voters)/2 {
		return fmt.Errorf("the quorum may not be lost, as these servers still listen: %s; "+
			"have this one join them, or else stop whatever listens there", strings.Join(listening, ", "))
	}
	return nil
}

// skippingAhead gives the recovered snapshot a later index. The FSM's snapshot may differ from what the log
// led to, and raft must not take it for the same as that of a survivor that was recovered twice.
type skippingAhead struct{ raft.SnapshotStore }

func (s skippingAhead) Create(version raft.SnapshotVersion, index, term uint64,
	members raft.Configuration, membersIndex uint64, transport raft.Transport,
) (raft.SnapshotSink, error) {
	return s.SnapshotStore.Create(version, index+restoreGap, term, members, membersIndex, transport)
}

// configurationOf leaves duplicates for raft to refuse.
func configurationOf(self string, voters []Server) (raft.Configuration, error) {
	if len(voters) == 1 {
		voters = []Server{{ID: cmp.Or(voters[0].ID, self), Address: voters[0].Address}}
	}
	if !slices.ContainsFunc(voters, func(s Server) bool { return s.ID == self }) {
		return raft.Configuration{}, fmt.Errorf("the voters do not include this directory's server, %q", self)
	}
	var members raft.Configuration
	for _, s := range voters {
		if len(voters) == 1 && s.Address == "" {
			s.Address = noAddress
		} else if err := s.check(); err != nil {
			return raft.Configuration{}, err
		}
		members.Servers = append(members.Servers, raft.Server{ID: raft.ServerID(s.ID), Address: raft.ServerAddress(s.Address)})
	}
	return members, nil
}
