package extract

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/internal/core/work"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

const (
	// longestWait stands for any longer time, unless the policy's times are as long.
	longestWait = time.Hour

	// longestLag is how far the simulated watcher may be behind: its longest delay
	// between retries, and the deadline of a call.
	longestLag = 9 * time.Minute

	// A call that fails after this long, with an unknown outcome, is taken to have hung.
	shortestHang = 30 * time.Second
)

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
			site := tables.Of(m.state).Site(command.Site)
			if site != nil && slices.Contains(in.volumes, site.Volume.Key()) {
				c, result = call{volume: site.Volume.Key(), node: site.Node.ID}, command.Result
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
		case len(site.Mounts) > 0:
			add(call{structs.CallUnmount, l.Volume, l.Node}, l.Blocker)
		case len(l.Paths) > 0:
			add(call{structs.CallUnstage, l.Volume, l.Node}, l.Blocker)
		}
	}
	return failing, due
}

// catchUp has the simulated watcher do what the real one did in some moments, up to the
// state and time of target. It reports whether the two are then in step.
func (s *script) catchUp(target *state.Snapshot, done, ahead []moment) bool {
	failing, due := s.nextCalls(target)
	active := false // whether the real watcher did anything that has to be done here

	// A call that failed and no longer does gets a fault for so many times.
	var faults []fault
	hows := map[call]string{}
	for _, f := range s.failing {
		hows[f.call] = f.how
	}
	for _, m := range done {
		checkpoint, _ := m.commands[0].(work.Checkpoint)
		s.resigned = s.resigned || checkpoint.Resign
		a, ok := s.answerIn(m)
		active = active || ok || !checkpoint.Resign && !s.inStep(target)
		if !ok {
			continue
		}
		wasDelayed := s.delayed[a.call]
		delete(s.delayed, a.call)
		if a.how != "" {
			hows[a.call] = a.how
		}
		same := slices.IndexFunc(faults, func(f fault) bool { return f.call == a.call && f.how == a.how })
		switch {
		case a.how == "" || wasDelayed || slices.Contains(failing, a.call):
		case same >= 0:
			faults[same].times++
		default:
			faults = append(faults, fault{a.call, a.how, 1})
		}
	}

	// A call that is still to be answered gets one that keeps it in flight.
	elapsed := target.Time().Sub(s.now).Truncate(time.Second)
	for _, c := range due {
		next, answered := s.nextAnswer(c, ahead)
		inFlight := answered && next.took >= time.Second && !next.began.After(target.Time())
		active = active || inFlight
		if s.delayed[c] || !active && elapsed <= 0 {
			continue
		}
		s.delayed[c] = true
		how := hung
		if answered && next.how == "" {
			how = "slow:" + duration(max(next.took.Round(time.Second), time.Second))
		}
		faults = append(faults, fault{c, how, 1})
	}
	for _, c := range failing {
		faults = append(faults, fault{c, cmp.Or(hows[c], refused), 0})
	}

	if active || elapsed > 0 {
		s.setFaults(faults, target)
		s.now = s.now.Add(max(elapsed, 0))
		policy := target.Policy()
		s.wait(min(max(elapsed, 0), max(longestWait, 2*policy.SettleTime, 2*policy.FenceAfter, 2*policy.ForceDetachAfter)), target)
	}
	return s.inStep(target)
}

// nextAnswer returns the result that the same watcher gets for a call, if it gets one.
func (s *script) nextAnswer(c call, ahead []moment) (answer, bool) {
	for _, m := range ahead {
		if slices.ContainsFunc(m.commands, isLead) {
			break
		}
		if a, ok := s.answerIn(m); ok && a.call == c {
			return a, true
		}
	}
	return answer{}, false
}

// setFaults makes these the faults in force. A scenario can only heal all at once.
func (s *script) setFaults(faults []fault, target *state.Snapshot) {
	if slices.ContainsFunc(s.failing, func(f fault) bool { return !slices.Contains(faults, f) }) {
		s.say("heal")
		s.failing = nil
	}
	// Failures belong to the story once one of the claims that it ends with is there.
	told := slices.ContainsFunc(claimsOf(target, s.volume), func(c structs.ClaimView) bool { return tables.Of(s.end).Claim(c.ClaimKey) != nil })
	for _, f := range faults {
		if slices.Contains(s.failing, f) || !s.fail(f) {
			continue
		}
		s.lines[len(s.lines)-1].wanted = told && f.volume == s.volume && !strings.HasPrefix(f.how, "slow")
		if f.times == 0 {
			s.failing = append(s.failing, f)
		}
	}
}

func (s *script) fail(f fault) bool {
	text := "fail " + string(f.kind)
	if f.volume.ID != "" {
		text += " volume=" + s.names.volume(f.volume)
	}
	if f.node != "" {
		text += " node=" + s.names.node(f.node)
	}
	return s.say("%s%s%s", text, when(f.how != refused, " how="+f.how), when(f.times > 0, fmt.Sprint(" times=", f.times)))
}

// wait lets a time pass. It waits longer if that brings the simulated cluster into step
// with target, as its retries may come later than the real ones did.
func (s *script) wait(d time.Duration, target *state.Snapshot) {
	if !s.say("%s", waitFor(d)) || s.inStep(target) {
		return
	}
	for lag := time.Duration(0); lag < longestLag; {
		more := max(time.Second, (lag / 4).Truncate(time.Second))
		lag += more
		if play(s.rig, waitFor(more)) == nil && s.inStep(target) {
			s.lines[len(s.lines)-1].text = waitFor(d + lag)
			return
		}
	}
	s.rig.Close()
	s.rig, s.broken = playAll(s.lines) // to take the extra time back
}

func (s *script) inStep(target *state.Snapshot) bool {
	return !slices.ContainsFunc(s.volumes, func(key structs.VolumeKey) bool {
		return !slices.Equal(describe(target, key, s.names.allocation, progressOf), s.describeSimulated(s.rig.Snapshot(), key, progressOf))
	})
}

func waitFor(d time.Duration) string {
	if d == 0 {
		return "run"
	}
	return "wait " + duration(d)
}

// duration writes 5m0s as 5m, and 1h0m0s as 1h.
func duration(d time.Duration) string {
	text := strings.Replace(d.String(), "m0s", "m", 1)
	if strings.HasSuffix(text, "h0m") {
		return strings.TrimSuffix(text, "0m")
	}
	return text
}
