package extract

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/internal/core/work"
	"github.com/volclaim/volclaim/internal/sim/rig"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

const (
	// longestWait stands for any longer time, unless the policy's times are as long.
	longestWait = time.Hour

	// longestLag is how far the simulated watcher may be behind: its longest delay
	// between retries, and the deadline of a call.
	longestLag = 9 * time.Minute
)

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
	// That did not help, so take the extra time back.
	s.rig.Close()
	s.rig = rig.New(rig.Config{})
	s.broken = playAll(s.rig, s.lines)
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
