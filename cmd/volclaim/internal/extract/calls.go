package extract

import (
	"slices"
	"time"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/internal/core/work"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

// A call that fails after this long, with an unknown outcome, is taken to have hung.
const shortestHang = 30 * time.Second

// The ways to fail, as scenario files spell them.
const (
	refused  = "error"
	notFound = "not-found"
	finished = "partial"
	hung     = "hang"
	timedOut = "late:1s"
)

// call names the calls that one fault applies to, by the log's names.
type call struct {
	kind   structs.Call
	volume structs.VolumeKey
	node   string
}

// fault is a fail statement. If times is zero, it lasts until a heal.
type fault struct {
	call
	how   string
	times int
}

// answer is the result of a call, as the log has it.
type answer struct {
	call
	began time.Time
	took  time.Duration
	how   string // empty for a success
}

// answerIn returns the result that a moment records, if it concerns the incident.
func (in *incident) answerIn(m moment) (answer, bool) {
	var c call
	var result *work.Result
	for _, command := range m.commands {
		switch command := command.(type) {
		case work.FenceFailed:
			c, result = call{node: command.Node.ID}, &command.Result
		case work.EndFence:
			c, result = call{node: command.Node.ID}, command.Result
		case work.ResourceCheckpoint:
			if volume, ok := in.volumeOf(command.Resource); ok {
				c, result = call{volume: volume}, command.Result
			}
		case work.Checkpoint:
			t := tables.Of(m.state)
			site, v := t.Site(command.Site), t.VolumeOfDisk(command.Site.Disk())
			if site != nil && v != nil && slices.Contains(in.volumes, v.Spec.Key()) {
				c, result = call{volume: v.Spec.Key(), node: site.Node.ID}, command.Result
			}
		}
	}
	if result == nil {
		return answer{}, false
	}
	c.kind = result.Call
	a := answer{call: c, began: result.Began.Std(), took: m.state.Time().Sub(result.Began.Std())}
	switch result.Outcome {
	case work.Succeeded:
	case work.Refused:
		a.how = refused
	case work.Finished:
		a.how = finished
	case work.Unknown:
		a.how = timedOut
		if a.took >= shortestHang {
			a.how = hung
		}
	}
	if result.NotFound {
		a.how = notFound
	}
	return a, true
}

// volumeOf returns the volume of the incident that a resource is, or is a snapshot of.
func (in *incident) volumeOf(key tables.ResourceKey) (structs.VolumeKey, bool) {
	if slices.Contains(in.snapshots, key) {
		key = tables.Of(in.end).Resource(key).Source
	}
	return key.VolumeKey(), slices.Contains(in.volumes, key.VolumeKey())
}

func (in *incident) sameFailure(m, other moment) bool {
	a, _ := in.answerIn(m)
	b, _ := in.answerIn(other)
	return a.how != "" && a.how == b.how && a.call == b.call
}

// nextCalls returns the calls that are failing in a state, and those that are due and
// have not been answered.
func (in *incident) nextCalls(snap *state.Snapshot) (failing, due []call) {
	add := func(c call, b *structs.Blocker) {
		switch {
		case c.kind == "" || slices.Contains(failing, c) || slices.Contains(due, c):
		case underWay(b):
			due = append(due, c)
		case b.Obstacle == structs.ObstacleCallFailing:
			failing = append(failing, c)
		}
	}
	t := tables.Of(snap)
	for _, c := range claimsOf(snap, in.volumes...) {
		add(call{c.Step, c.Volume, c.Node}, c.Blocker)
		n, fence := t.Node(c.Node), call{kind: structs.CallFence, node: c.Node}
		if n != nil && n.FenceFailure != nil {
			add(fence, &structs.Blocker{Obstacle: structs.ObstacleCallFailing})
		} else if n.Fencing() {
			add(fence, nil)
		}
	}
	for _, key := range in.volumes {
		if view, _ := snap.Volume(key); view.Provisioning != nil {
			add(call{kind: view.Provisioning.Step, volume: key}, view.Provisioning.Blocker)
		}
	}
	for _, r := range in.snapshotsUnderWay(snap) {
		view, _ := snap.VolumeSnapshot(r.Key.SnapshotKey())
		if view.Blocker != nil && view.Blocker.Obstacle == structs.ObstacleProvisioning && view.Blocker.Behind == nil {
			view.Blocker = nil // storage is still processing it
		}
		add(call{kind: view.Step, volume: r.Source.VolumeKey()}, view.Blocker)
	}
	for _, l := range leftoversOf(snap, in.volumes...) {
		site := t.Site(tables.SiteKey{Plugin: l.Plugin, ExternalNodeID: l.ExternalNodeID, ExternalID: l.ExternalID})
		switch {
		case site.LeftoverMounts.Len() > 0:
			add(call{structs.CallUnmount, l.Volume, l.Node}, l.Blocker)
		case len(l.Paths) > 0:
			add(call{structs.CallUnstage, l.Volume, l.Node}, l.Blocker)
		}
	}
	return failing, due
}
