package volclaim

import (
	"time"

	"github.com/hashicorp/raft"

	"github.com/volclaim/volclaim/fsm"
	"github.com/volclaim/volclaim/internal/server/raftnode"
	"github.com/volclaim/volclaim/structs"
)

// RecoverQuorumInMaintenance makes the survivors the whole cluster, after its
// quorum is lost for good. Stop them all, copy their directories, call it once for
// each with the same decision and list, and open them again. With no list, the
// server is on its own. The survivors then refuse the lost servers. It changes nothing,
// and fails, if a majority of the voters is left out and still listens.
//
// Every entry in the survivors' logs then counts as committed, and those that
// only the lost servers had are gone. So the cluster comes back as it does from
// [Server.RestoreInMaintenance]: in maintenance.
func RecoverQuorumInMaintenance(cfg ServerConfig, decision structs.Decision, survivors ...Peer) error {
	decision.AsOf = 1 // It is ignored, and need only be valid.
	if err := (structs.StartMaintenance{Decision: decision}).Validate(); err != nil {
		return err
	}
	voters := make([]raftnode.Server, max(len(survivors), 1))
	for i, peer := range survivors {
		voters[i] = raftnode.Server(peer)
	}
	machine := fsm.New()
	nodeConfig := cfg.node(machine)
	nodeConfig.FSM = recoveringFSM{machine, decision}
	return raftnode.Recover(nodeConfig, voters)
}

// recoveringFSM treats the state that a survivor's log leads to as a backup, since the end of the log may be lost.
type recoveringFSM struct {
	*fsm.FSM
	decision structs.Decision
}

func (f recoveringFSM) Snapshot() (raft.FSMSnapshot, error) {
	survived, err := f.Store().Snapshot()
	if err != nil {
		return nil, err
	}
	// No clock is read: survivors with equal logs send each other nothing, so they must come to equal states.
	recovered, err := survived.ForRestore(nil, time.Time{}, &f.decision)
	if err != nil {
		return nil, err
	}
	f.Install(recovered)
	return f.FSM.Snapshot()
}
