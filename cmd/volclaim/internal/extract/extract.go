// Package extract turns one volume's part of a log into a scenario.
//
// A log records what the host said and what storage answered, and a scenario has
// statements for both. So the extractor reads the log beside a simulated cluster, and
// writes each statement that this cluster needs to keep up: a command for what the host
// did (world.go, nodes.go, volume.go), and faults and a wait for what the watcher did (watcher.go). It then
// drops every line that the outcome does not depend on (shrink.go).
//
// The simulated cluster can fall out of step, as retries are jittered and some commands
// have no statement. The extractor then begins again at a later state, which it sets up
// directly (start.go). It does the same where the log was compacted.
package extract

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/volclaim/volclaim/cmd/volclaim/internal/history"
	"github.com/volclaim/volclaim/fsm/replay"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

// Request says what to extract.
type Request struct {
	Volume history.Name

	// To is the index of the state that the scenario ends in.
	To uint64

	// Anonymize replaces every name. Otherwise only those are replaced that a
	// scenario file cannot spell.
	Anonymize bool
}

// Result is a scenario, and what is known of it.
type Result struct {
	// Text is the scenario file.
	Text string

	// Idle says that the volume ends with no claim, and with nothing on any machine.
	Idle bool

	// Mismatch is nil if the scenario was played, and ended with the claims in the
	// states and behind the obstacles that the log has. Otherwise it says how they differ.
	Mismatch error
}

// Extract reads a replay from its start, and returns the scenario of one volume.
func Extract(ctx context.Context, r *replay.Replay, request Request) (Result, error) {
	incident, err := readIncident(ctx, r, request)
	if err != nil {
		return Result{}, err
	}
	s, err := incident.translate(ctx, request.Anonymize)
	if err != nil {
		return Result{}, err
	}
	if result := s.result(); result.Mismatch != nil {
		return result, nil // whole, since whoever mends it needs every line
	}
	err = s.shrink(ctx)
	return s.result(), err
}

// translate returns the script of the longest part of the incident that reproduces its
// end. If none does, it returns that of the whole.
func (in *incident) translate(ctx context.Context, anonymize bool) (*script, error) {
	var whole *script
	for start := 0; start < len(in.moments); {
		s := newScript(in, anonymize)
		parted := s.follow(ctx, in.moments[start:])
		s.rig.Close()
		switch {
		case ctx.Err() != nil:
			return nil, ctx.Err()
		case s.broken == nil && s.result().Mismatch == nil:
			return s, nil
		case whole == nil:
			whole = s
		}
		// Going a quarter of the way at least keeps the attempts few.
		left := len(in.moments) - 1 - start
		start += max(1, min(left, max(parted, left/4)))
	}
	return whole, nil
}

// follow sets up the state of the first moment, and goes through the others. It returns
// the position of the moment at which the simulated cluster fell out of step for good.
func (s *script) follow(ctx context.Context, moments []moment) (parted int) {
	s.setUp(moments[0].state)
	since := 1 // the watcher's moments from here on are yet to be caught up with
	for i := 1; i <= len(moments) && s.broken == nil && ctx.Err() == nil; i++ {
		if i < len(moments) && moments[i].byWatcher() {
			continue
		}
		until := moments[min(i, len(moments)-1)].state.Time()
		if s.catchUp(moments[i-1].state.At(until), moments[since:i], moments[i:]) {
			parted = i
		}
		if i < len(moments) {
			s.mirror(moments[i].state, moments[i].commands)
		}
		since = i + 1
	}
	return parted
}

// mismatch compares the volume's claims in a simulated cluster with those at the end of the log.
func (s *script) mismatch(simulated *state.Snapshot) error {
	want, got := describe(s.end, s.volume, s.names.allocation, stateOf), s.describeSimulated(simulated, s.volume, stateOf)
	if slices.Equal(want, got) {
		return nil
	}
	return fmt.Errorf("the log ends with [%s], and the scenario with [%s]", strings.Join(want, "; "), strings.Join(got, "; "))
}

// stateOf describes a claim by what a scenario has to reproduce.
func stateOf(c structs.ClaimView) string {
	text := string(c.State)
	if c.Leaving {
		text += " and leaving"
	}
	return text + obstaclesOf(c.Blocker)
}

func obstaclesOf(b *structs.Blocker) (text string) {
	for ; !underWay(b); b = b.Behind {
		text += ", behind " + string(b.Obstacle)
	}
	return text
}

// underWay reports whether nothing is in the way but a call that has no answer yet. A leader
// says that at once, and a log only after a while, so the two count as the same.
func underWay(b *structs.Blocker) bool { return b == nil || b.Obstacle == structs.ObstacleCallPending }

// progressOf also tells how far the claim's calls have come.
func progressOf(c structs.ClaimView) string { return stateOf(c) + ", next " + string(c.Step) }

// describe returns a line for each of a volume's claims, and for what else of it needs attention.
func describe(snap *state.Snapshot, volume structs.VolumeKey, name func(allocation string) string, claim func(structs.ClaimView) string) (lines []string) {
	view, _ := snap.Volume(volume)
	for _, c := range view.Claims() {
		lines = append(lines, name(c.Allocation)+" "+claim(c))
	}
	if p := view.Provisioning; p != nil && !underWay(p.Blocker) {
		lines = append(lines, "the disk's "+string(p.Step)+obstaclesOf(p.Blocker))
	}
	if r := view.Rollback; r != nil {
		line := "a rollback"
		if coming, _ := snap.Volume(r.KeepAs); coming.Provisioning != nil {
			line += obstaclesOf(coming.Provisioning.Blocker)
		}
		lines = append(lines, line)
	}
	if len(straysOf(snap, volume)) > 0 {
		lines = append(lines, "a stray attachment")
	}
	slices.Sort(lines)
	return lines
}

// describeSimulated is describe for a simulated cluster, which has the scenario's names already.
func (s *script) describeSimulated(snap *state.Snapshot, volume structs.VolumeKey, claim func(structs.ClaimView) string) []string {
	return describe(snap, s.names.volumeKey(volume), func(allocation string) string { return allocation }, claim)
}
