package codec

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/internal/core/work"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

// world is a store that the fuzzers' input is applied to. Its names are one
// letter long, so that a mutation often hits another of them.
type world struct {
	store  *state.Store
	writer *state.Writer
}

func worldAt(t *tables.Tables) world {
	store, writer := state.NewStore()
	writer.Install(tables.Bind(new(state.Snapshot), t))
	return world{store, writer}
}

func (w world) snapshot() *state.Snapshot { return must(w.store.Snapshot()) }
func (w world) tables() *tables.Tables    { return tables.Of(w.snapshot()) }

func (w world) apply(commands ...structs.Command) error {
	return w.writer.Apply(state.Batch{Index: w.tables().Index + 1, At: noon, Commands: commands})[0].Err()
}

// nextReports returns what a watcher would commit next, if all its calls succeed.
func (w world) nextReports() (reports []structs.Command) {
	t := w.tables()
	for site := range t.Unfinished().All {
		c := work.Checkpoint{Site: site.Key(), SiteID: site.ID, Epoch: t.Epoch, Turn: site.Turn, Boots: site.Boots}
		if task, found := work.NewSurvey(t, site).Next(tables.At(noon.Add(time.Hour))); found && task.Intended() {
			c.Result = &work.Result{Call: task.Call, Claim: task.Claim, Outcome: work.Succeeded, Began: tables.At(noon)}
		}
		reports = append(reports, c)
	}
	return reports
}

func place(allocation, node, volume string) structs.Plan {
	return structs.Plan{Place: []structs.Placement{{
		Allocation: structs.Allocation{ID: allocation, Node: node}, Volumes: []structs.VolumeRequest{{ID: volume}},
	}}}
}

// incident returns the states along a story that has claims at every stage, and
// the batch that follows each.
func incident(t testing.TB) (states []*tables.Tables, batches [][]byte) {
	v, u := structs.VolumeKey{ID: "v"}, structs.VolumeKey{ID: "u"}
	decision := structs.Decision{By: "o", Why: "y", AsOf: 12}
	w := worldAt(tables.New())
	step := func(commands ...structs.Command) {
		states, batches = append(states, w.tables()), append(batches, batchOf(t, commands...))
		require.NoError(t, w.apply(commands...))
	}
	for _, commands := range [][]structs.Command{
		{
			work.Lead{Epoch: 1}, structs.UpsertPlugin{ID: "p", Attach: true, Stage: true},
			structs.UpsertController{Plugin: "p", ID: "c", Healthy: true}, structs.UpsertNode{ID: "m"}, structs.UpsertNode{ID: "n"},
			structs.UpsertNodePlugin{Plugin: "p", Node: "m", ExternalNodeID: "m", Healthy: true, MaxVolumes: 2},
			structs.UpsertNodePlugin{Plugin: "p", Node: "n", ExternalNodeID: "n", Healthy: true},
			structs.Register{ID: "v", Plugin: "p", ExternalID: "v"},
			structs.Register{ID: "u", Plugin: "p", ExternalID: "u", Capabilities: []structs.Capability{{Mode: structs.MultiNodeMultiWriter}}},
		},
		{place("a", "m", "v"), structs.Claim{Allocation: "a", Volume: structs.VolumeRequest{ID: "u"}}},
		{structs.UpsertAllocation{ID: "c", Node: "n"}, structs.Adopt{Allocation: "c", Volume: structs.VolumeRequest{ID: "u"}, TargetPath: "/t", StagingPath: "/s"}},
		{structs.Plan{Stop: []string{"a"}, Place: place("b", "n", "v").Place}, structs.Pause(u), structs.SetPolicy{FenceAfter: time.Second}},
		{structs.UpsertNode{ID: "m", Down: true}, structs.UpsertAllocation{ID: "a", Node: "m", Status: structs.AllocationLost}},
		{structs.ForceRelease{Volume: u, Node: "m", Decision: decision}, structs.FenceNode{ID: "m", Decision: decision}, structs.Resume(u)},
		{structs.UpsertNode{ID: "n", BootID: "1"}, work.Reconcile{Volume: v.Canonical()}, structs.DeleteAllocation{ID: "c"}, structs.Deregister{Volume: u}},
		{
			structs.RaiseFormat{Level: 2}, structs.UpsertPlugin{ID: "p", Attach: true, Stage: true, Features: structs.PluginFeatures{Create: true, Snapshot: true, Expand: true}},
			structs.CreateVolume{Volume: structs.Volume{ID: "w", Plugin: "p"}}, structs.CreateSnapshot{Snapshot: structs.SnapshotKey{ID: "s"}, Volume: v},
			place("d", "n", "w"), structs.ExpandVolume{Volume: v, Bytes: 2}, structs.Repair{Volume: v, Node: "n"},
			work.ReportFindings{Found: []tables.Finding{{Plugin: "p", ExternalID: "v", Kind: structs.FindingStrayAttachment, ExternalNodeID: "x"}}},
		},
		{structs.DetachStray{Volume: v, ExternalNodeID: "x", Decision: decision}, structs.DeleteAllocation{ID: "a"}, structs.DrainNode{ID: "n"}},
		{structs.Sync{AsOf: 20, Nodes: []structs.Node{{ID: "m"}}}, structs.DeleteNode{ID: "n", Terminated: true}, work.Lead{Epoch: 2}, structs.CollectPlugins{}},
	} {
		step(commands...)
		for i := 0; i < 3 && len(w.nextReports()) > 0; i++ {
			step(w.nextReports()...)
		}
	}
	return states, batches
}

func requireTyped(t *testing.T, err error) {
	require.True(t, errors.Is(err, ErrCorrupt) || errors.Is(err, ErrNewerFormat), "%v", err)
}

// requireUsable checks that a state can be explained, and survives a snapshot.
func requireUsable(t *testing.T, snap *state.Snapshot) {
	for v := range tables.Of(snap).Volumes().All {
		view, found := snap.Volume(v.Spec.Key())
		require.Equal(t, found, view.Volume.ID != "", view.String())
	}
	again, err := readBytes(snapshotOf(t, tables.Of(snap)))
	require.NoError(t, err)
	require.Equal(t, Digest(tables.Of(snap)), Digest(again))
	require.Equal(t, tables.Of(snap).Counts, again.Counts)
}

// joined returns several encoded batches as one argument for Seal.
func joined(batches [][]byte) []byte {
	entry := Seal(batches...)
	return entry[len(entryMagic) : len(entry)-crc32.Size]
}

// The input is sealed, so that it gets past the checksum. What decodes must
// do so again if it may be proposed, and keep the invariants at whichever point of the story it lands.
func FuzzEntry(f *testing.F) {
	states, batches := incident(f)
	for i := range batches {
		f.Add(uint8(i), batches[i])
		f.Add(uint8(i), joined(batches[i:min(i+4, len(batches))]))
	}
	for _, command := range fullCommands() {
		f.Add(uint8(5), batchOf(f, command))
	}
	f.Fuzz(func(t *testing.T, at uint8, body []byte) {
		if len(body) == 0 {
			return // it has no level
		}
		w := worldAt(states[int(at)%len(states)])
		decoded, err := DecodeEntry(w.tables().Index+1, Seal(body))
		if err != nil {
			requireTyped(t, err)
			return
		}
		for _, batch := range decoded {
			if again, err := EncodeBatch(noon, batch.Commands...); err == nil {
				_, err = DecodeEntry(1, Seal(again))
				require.NoError(t, err)
			}
			before := Digest(w.tables())
			if w.writer.Apply(batch)[0].Refusal != nil {
				require.Equal(t, before, Digest(w.tables()), "a refusal changed the state: %v", batch.Commands)
			}
			require.NoError(t, w.snapshot().Verify(), "after %v", batch.Commands)
		}
		requireUsable(t, w.snapshot())
	})
}

// Each argument is the rows of one table, and gets good checksums. A state that
// loads must not panic Verify, and one that Verify accepts must take commands.
func FuzzSnapshot(f *testing.F) {
	states, batches := incident(f)
	for i, state := range append(states, fullTables()) {
		var rows [256][]byte
		for data := snapshotOf(f, state)[len(SnapshotMagic)+1:]; len(data) > 0; {
			end := frameHeader + binary.BigEndian.Uint32(data[1:])
			rows[data[0]], data = data[frameHeader:end], data[end+4:]
		}
		f.Add(uint8(i), rows[1], rows[2], rows[3], rows[4], rows[5], rows[6], rows[7])
	}
	f.Fuzz(func(t *testing.T, next uint8, meta, plugins, nodes, volumes, allocations, claims, sites []byte) {
		var frames [][]byte
		for i, rows := range [][]byte{meta, plugins, nodes, volumes, allocations, claims, sites} {
			frames = append(frames, frame(frameMeta+uint8(i), rows))
		}
		loaded, err := readBytes(sealFrames(frames...))
		if err != nil {
			requireTyped(t, err)
			return
		}
		w := worldAt(loaded)
		if w.snapshot().Verify() != nil {
			return
		}
		requireUsable(t, w.snapshot())
		w.writer.Apply(must(DecodeEntry(loaded.Index+1, Seal(batches[int(next)%len(batches)])))...)
		require.NoError(t, w.apply(w.nextReports()...))
		requireUsable(t, w.snapshot())
	})
}

// The framing itself, with no help: what is accepted is read to its end and no further.
func FuzzFrames(f *testing.F) {
	f.Add(snapshotOf(f, tables.New()))
	f.Add(append(snapshotOf(f, fullTables()), "more"...))
	f.Fuzz(func(t *testing.T, data []byte) {
		r := bytes.NewReader(data)
		if _, err := ReadSnapshot(r); err == nil {
			_, err = readBytes(data[:len(data)-r.Len()-1])
			require.ErrorIs(t, err, ErrCorrupt)
		} else if len(data) > 0 {
			requireTyped(t, err)
		}
	})
}
