package replay_test

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/fsm"
	"github.com/volclaim/volclaim/internal/core/codec"
	"github.com/volclaim/volclaim/internal/core/work"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
	"github.com/volclaim/volclaim/watcher"
)

// recorder plays a cluster of one, with a fixed clock and a seeded watcher, and
// keeps its log.
type recorder struct {
	t       *testing.T
	machine *fsm.FSM
	now     time.Time
	term    uint64
	watcher *watcher.Watcher
	storage *storage

	logs    []*raft.Log
	digests []string // after each entry
	saved   []savedState
}

type savedState struct {
	index, term uint64
	state       *state.Snapshot
}

func newRecorder(t *testing.T) *recorder {
	rec := &recorder{t: t, machine: fsm.New(), now: time.Date(2026, 1, 5, 9, 0, 0, 0, time.UTC), term: 1, storage: &storage{}}
	servers := raft.Configuration{Servers: []raft.Server{{ID: "s1", Address: "s1"}}}
	rec.append(raft.LogConfiguration, raft.EncodeConfiguration(servers))
	rec.elect()
	return rec
}

func (rec *recorder) state() *state.Snapshot {
	snap, err := rec.machine.Store().Snapshot()
	require.NoError(rec.t, err)
	return snap
}

func (rec *recorder) index() uint64 { return uint64(len(rec.logs)) }

func (rec *recorder) append(kind raft.LogType, data []byte) (outcomes []state.Outcome) {
	rec.logs = append(rec.logs, &raft.Log{Index: rec.index() + 1, Term: rec.term, Type: kind, Data: data, AppendedAt: rec.now})
	if kind == raft.LogCommand {
		var err error
		outcomes, err = rec.machine.ApplyAt(rec.index(), data)
		require.NoError(rec.t, err)
	}
	rec.digests = append(rec.digests, fsm.Digest(rec.state()))
	rec.now = rec.now.Add(10 * time.Millisecond)
	return outcomes
}

// seal returns one entry, with a batch for each list of commands.
func seal(t *testing.T, now time.Time, batches ...[]structs.Command) []byte {
	encoded := make([][]byte, len(batches))
	for i, commands := range batches {
		var err error
		encoded[i], err = codec.EncodeBatch(now, commands...)
		require.NoError(t, err)
	}
	return codec.Seal(encoded...)
}

func (rec *recorder) commit(batches ...[]structs.Command) []state.Outcome {
	return rec.append(raft.LogCommand, seal(rec.t, rec.now, batches...))
}

// do commits commands that must be accepted, and lets the watcher catch up.
func (rec *recorder) do(commands ...structs.Command) {
	rec.t.Helper()
	require.NoError(rec.t, rec.commit(commands)[0].Err())
	rec.wait(0)
}

// wait runs the watcher until it has nothing to do within d.
func (rec *recorder) wait(d time.Duration) {
	for end := rec.now.Add(d); ; {
		job, next, err := rec.watcher.Pull()
		require.NoError(rec.t, err)
		switch {
		case job != nil:
			job()
		case !next.IsZero() && next.Before(end):
			rec.now = next
		case rec.now.Before(end):
			rec.now = end
		default:
			return
		}
	}
}

func (rec *recorder) elect() {
	rec.term++
	rec.append(raft.LogNoop, nil)
	var err error
	rec.watcher, err = watcher.Start(rec.t.Context(), watcher.Config{
		Store: rec.machine.Store(), ControllerDriver: rec.storage, NodeDriver: rec.storage, Fencer: rec.storage,
		Now: func() time.Time { return rec.now }, Random: rand.NewPCG(1, rec.term), Logger: slog.New(slog.DiscardHandler),
		Propose: func(_ context.Context, command structs.Command) (structs.Result, error) {
			outcome := rec.commit([]structs.Command{command})[0]
			return outcome.Result, outcome.Err()
		},
	})
	require.NoError(rec.t, err)
}

func (rec *recorder) snapshot() {
	rec.saved = append(rec.saved, savedState{rec.index(), rec.term, rec.state()})
}

func (rec *recorder) decision(why string) structs.Decision {
	return structs.Decision{By: "operator", Why: why, AsOf: rec.index()}
}

// storage answers every call with success, but for one that it is told to fail.
type storage struct {
	failing structs.Call
	with    error
}

func (s *storage) answer(call structs.Call) error {
	if call != s.failing {
		return nil
	}
	s.failing = ""
	return s.with
}

func (s *storage) Attach(_ context.Context, r structs.ControllerRequest) (structs.AttachResult, error) {
	return structs.AttachResult{PublishContext: map[string]string{"device": "/dev/" + r.ExternalID}}, s.answer(structs.CallAttach)
}

func (s *storage) Detach(context.Context, structs.ControllerRequest) error {
	return s.answer(structs.CallDetach)
}

func (s *storage) Stage(context.Context, structs.NodeRequest) error {
	return s.answer(structs.CallStage)
}
func (s *storage) Mount(context.Context, structs.NodeRequest) error {
	return s.answer(structs.CallMount)
}

func (s *storage) Unmount(context.Context, structs.NodeRequest) error {
	return s.answer(structs.CallUnmount)
}

func (s *storage) Unstage(context.Context, structs.NodeRequest) error {
	return s.answer(structs.CallUnstage)
}

func (s *storage) FenceMachine(context.Context, structs.FenceRequest) error {
	return s.answer(structs.CallFence)
}

func volume(id string) structs.VolumeKey { return structs.VolumeKey{ID: id}.Canonical() }

func place(id, node string, volumes ...string) structs.Plan {
	p := structs.Placement{Allocation: structs.Allocation{ID: id, Job: id[:len(id)-2], Node: node}}
	for _, v := range volumes {
		p.Volumes = append(p.Volumes, structs.VolumeRequest{ID: v})
	}
	return structs.Plan{Place: []structs.Placement{p}}
}

// recordIncident uses every command, and leaves volume "db" stuck on node "n1".
func recordIncident(t *testing.T) *recorder {
	rec := newRecorder(t)
	rec.setUp()
	rec.everydayUse()
	rec.loseNodes()
	rec.elect()

	rec.do(structs.SetPolicy{SettleTime: time.Minute})
	rec.do(structs.UpsertNode{ID: "n1", Down: true})
	rec.wait(5 * time.Minute)
	rec.do(structs.DeleteAllocation{ID: "db-1"})
	rec.do(place("db-2", "n2", "db"))
	return rec
}

func (rec *recorder) setUp() {
	rec.do(structs.RaiseFormat{Level: 1}, structs.SetPolicy{SettleTime: time.Minute, FenceAfter: time.Minute})
	rec.do(structs.UpsertPlugin{ID: "disks", Attach: true, Stage: true, ReadOnlyAttach: true, ExpectedControllers: 1, ExpectedNodes: 4},
		structs.UpsertController{Plugin: "disks", ID: "c1", Healthy: true})
	var nodes [][]structs.Command
	for _, id := range []string{"n1", "n2", "n3", "n4"} {
		nodes = append(nodes, []structs.Command{structs.UpsertNode{ID: id, BootID: "boot-1"}, structs.UpsertNodePlugin{
			Plugin: "disks", Node: id, Healthy: true, ExternalNodeID: "vm-" + id, Topology: structs.Topology{"zone": "a"}, MaxVolumes: 8,
		}})
	}
	rec.commit(nodes...)
	rec.do(
		structs.Register{
			ID: "db", Plugin: "disks", ExternalID: "disk-1", FSType: "ext4", Topologies: []structs.Topology{{"zone": "a"}},
			MountFlags: structs.MountFlags{"password=hunter2"}, Context: map[string]string{"key": "hunter3"}, SecretRef: "vault/hunter4",
		},
		structs.Register{ID: "assets", Plugin: "disks", ExternalID: "disk-2", Capabilities: []structs.Capability{{Mode: structs.MultiNodeReaderOnly}}},
		structs.Register{ID: "queue", Plugin: "disks", ExternalID: "disk-3"},
		structs.Register{ID: "scratch", Plugin: "disks", ExternalID: "disk-4", Capabilities: []structs.Capability{{Mode: structs.SingleNodeWriter, Block: true}}},
	)
}

func (rec *recorder) everydayUse() {
	rec.storage.failing, rec.storage.with = structs.CallAttach, fmt.Errorf("%w: the backend is busy", structs.ErrNoEffect)
	rec.do(place("db-1", "n1", "db"))
	rec.wait(5 * time.Second)
	rec.do(structs.UpsertAllocation{ID: "db-1", Job: "db", Node: "n1", Status: structs.AllocationRunning})
	require.ErrorIs(rec.t, rec.commit([]structs.Command{place("db-0", "n2", "db")})[0].Err(), structs.ReasonInUse)

	rec.do(place("web-1", "n2"), structs.Claim{Allocation: "web-1", Volume: structs.VolumeRequest{ID: "assets"}})
	rec.do(place("mq-1", "n3"), structs.Adopt{
		Allocation: "mq-1", Volume: structs.VolumeRequest{ID: "queue"}, TargetPath: "/mnt/queue", StagingPath: "/mnt/staging",
	})
	rec.do(structs.Pause(volume("scratch")))
	rec.do(structs.Resume(volume("scratch")))
	rec.do(place("job-1", "n4", "scratch"))
	rec.do(work.Reconcile{Volume: volume("db")}) // the sweep sends it only after a fault

	rec.do(place("web-2", "n2", "assets"))
	claims, err := rec.state().Claims(state.ClaimQuery{Allocation: "web-1"})
	require.NoError(rec.t, err)
	rec.do(structs.Plan{Stop: []string{"web-1"}})
	rec.do(structs.Unpublish{Claim: claims.Items[0].ClaimKey, Unmounted: true})

	rec.do(structs.UpsertPlugin{ID: "spare"}, structs.UpsertController{Plugin: "spare", ID: "c2", Node: "n2"},
		structs.UpsertNodePlugin{Plugin: "spare", Node: "n2", ExternalNodeID: "n2"})
	rec.do(structs.DeleteNodePlugin{Plugin: "spare", Node: "n2"}, structs.DeleteController{Plugin: "spare", ID: "c2"}, structs.CollectPlugins{})
}

// loseNodes takes its snapshot in the thick of it, so that this holds failures,
// deadlines, leftovers and forced actions.
func (rec *recorder) loseNodes() {
	rec.do(structs.UpsertNode{ID: "n3", Down: true}, structs.UpsertNode{ID: "n4", Down: true})
	rec.do(structs.ForceRelease{Volume: volume("scratch"), Node: "n4", Decision: rec.decision("the rack has no power")})
	rec.storage.failing, rec.storage.with = structs.CallFence, fmt.Errorf("%w: the power switch is silent", structs.ErrPermanent)
	rec.do(structs.UpsertAllocation{ID: "mq-1", Job: "mq", Node: "n3", Status: structs.AllocationLost})
	rec.wait(90 * time.Second)
	rec.storage.failing, rec.storage.with = structs.CallDetach, io.ErrUnexpectedEOF
	rec.do(structs.FenceNode{ID: "n3", Decision: rec.decision("unplugged by hand")})
	rec.snapshot()

	rec.wait(2 * time.Minute)
	rec.do(structs.DeleteNode{ID: "n3", Terminated: true})
	rec.do(structs.Deregister{Volume: volume("scratch")})
	rec.do(structs.Sync{
		AsOf:  rec.index(),
		Nodes: []structs.Node{{ID: "n1"}, {ID: "n2", BootID: "boot-2"}, {ID: "n4", Down: true, Draining: true}},
		Allocations: []structs.Allocation{
			{ID: "db-1", Job: "db", Node: "n1", Status: structs.AllocationRunning},
			{ID: "web-2", Job: "web", Node: "n2", Status: structs.AllocationRunning},
		},
	})
}

// writeSnapshot stores a state as raft does, after a prefix of the host's.
func writeSnapshot(t *testing.T, store raft.SnapshotStore, saved savedState, prefix string) (id string) {
	_, transport := raft.NewInmemTransport("s1")
	servers := raft.Configuration{Servers: []raft.Server{{ID: "s1", Address: "s1"}}}
	sink, err := store.Create(raft.SnapshotVersionMax, saved.index, saved.term, servers, 1, transport)
	require.NoError(t, err)
	_, err = io.WriteString(sink, prefix)
	require.NoError(t, err)
	if saved.state != nil {
		require.NoError(t, fsm.WriteSnapshot(sink, saved.state))
	}
	require.NoError(t, sink.Close())
	return sink.ID()
}
