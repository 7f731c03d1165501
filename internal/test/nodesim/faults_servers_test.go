package nodesim

import (
	"slices"
	"time"

	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

// The servers.

func leaderCrashes(w *world, _ *machine) { w.crashLeader(100*time.Millisecond, 3*time.Second) }
func quorumIsLost(w *world, _ *machine)  { w.crashLeader(15*time.Second, time.Minute) }

func (w *world) crashLeader(least, most time.Duration) {
	if old := w.cluster.leader; old != nil {
		w.crashServer(old)
		w.linger(least, most)
		w.startServer(old)
		w.elect(pick(w, w.cluster.servers))
	}
}

// The old leader goes on for a while beside the new one.
func leaderIsDeposed(w *world, _ *machine) {
	old := w.cluster.leader
	if old == nil {
		return
	}
	process := old.process
	w.elect(pick(w, w.followers()))
	w.linger(100*time.Millisecond, 2*time.Second)
	if w.cluster.leader != old {
		process.resign()
	}
}

func (w *world) followers() []*server {
	return slices.DeleteFunc(slices.Clone(w.cluster.servers), func(s *server) bool { return s == w.cluster.leader })
}

// Meanwhile calls land late, the host keeps changing its mind, and the operator says what it sees in storage.
func clockJumps(w *world, m *machine) {
	w.spawn(func() { callsLandLate(w, m) })
	j := pick(w, w.host.jobs)
	for range 3 {
		resume := j.idle.begin()
		w.sleep(4 * time.Second)
		w.cluster.clockStep.Add(int64(w.between(settleTime, time.Hour)))
		if records := w.records(); records != nil {
			w.vouchDetached(j.key(), records)
		}
		resume()
		w.linger(3*time.Second, 8*time.Second)
	}
}

// backUp returns a backup once it is out of date and there is a leader to restore it, or else nil.
func (w *world) backUp() *state.Snapshot {
	backup := w.cluster.committed
	if w.amnesia.now() {
		return nil
	}
	defer w.backups.begin()()
	w.linger(2*time.Second, 45*time.Second)
	if w.amnesia.now() || w.cluster.leader == nil {
		return nil
	}
	return backup
}

func restore(w *world, _ *machine) {
	if backup := w.backUp(); backup != nil {
		w.restore(backup)
	}
}

func (w *world) restore(backup *state.Snapshot) {
	w.note("the operator restores the backup of index %d", backup.Index())
	decision := structs.Decision{By: "operator", Why: "a mishap"}
	w.install(must(backup.ForRestore(w.cluster.committed, w.cluster.now(), &decision)))
}

// A guest's host calls raft.Restore, and tells nobody.
func plainRestore(w *world, _ *machine) {
	if backup := w.backUp(); backup != nil {
		w.note("raft goes back to index %d", backup.Index())
		w.install(backup)
	}
}

// All servers restart on old copies of their directories, so only an agent can tell.
func serversGoBack(w *world, _ *machine) {
	if backup := w.backUp(); backup != nil {
		w.note("the servers go back to index %d", backup.Index())
		w.restartServers(backup, backup.Index())
	}
}

func (w *world) restartServers(from *state.Snapshot, index uint64) {
	for _, s := range w.cluster.servers {
		w.crashServer(s)
		w.startServer(s)
	}
	w.cluster.committed, w.cluster.index = from, index
	w.elect(pick(w, w.cluster.servers))
}

// All servers restart on empty directories, and found a cluster. In the end, someone restores a backup.
func serversForget(w *world, _ *machine) {
	backup := w.backUp()
	if backup == nil {
		return
	}
	defer w.amnesia.begin()()
	w.note("the servers forget everything")
	w.restartServers(nil, 0)
	w.linger(5*time.Second, time.Minute)
	if w.await(time.Hour, func() bool { return w.cluster.leader != nil }) {
		w.restore(backup)
	}
}

// The network.

func nodeIsCutOff(w *world, m *machine) {
	defer w.cut([]*machine{m}, w.cluster.servers)()
	w.linger(3*time.Second, 80*time.Second)
}

func leaderIsUnreachable(w *world, _ *machine) {
	defer w.cut(w.fleet(), []*server{w.cluster.leader})()
	w.linger(10*time.Second, time.Minute)
}

func followersAreSilent(w *world, m *machine) {
	defer w.cut([]*machine{m}, w.followers())()
	m.killAgent()
	w.linger(10*time.Second, 20*time.Second)
}
