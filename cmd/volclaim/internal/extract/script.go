package extract

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/volclaim/volclaim/internal/sim/rig"
	"github.com/volclaim/volclaim/internal/sim/scenario"
	"github.com/volclaim/volclaim/structs"
)

// script is a scenario that is being written, and played as it grows.
type script struct {
	*incident
	names *names

	// Invariant: rig has played exactly these lines.
	lines []line
	rig   *rig.Rig

	// broken is the first promise that the simulated cluster broke. The script is
	// of no use after that.
	broken error

	// now is the time in the log up to which the script has waited.
	now time.Time

	// These are what the script has brought in, by the log's names.
	plugins  []string
	nodes    []*knownNode
	claims   map[structs.ClaimKey]bool
	reported map[string]bool // target paths
	restored uint64          // the index of a restore

	// failing holds the faults that last until a heal, and delayed the calls that a
	// fault is keeping in flight.
	failing []fault
	delayed map[call]bool

	// resigned says that the watcher has withdrawn its intents since the last election.
	resigned bool
}

type line struct {
	text string

	// wanted keeps a line that the outcome does not depend on, since it is part of
	// the story.
	wanted bool
}

func newScript(in *incident, anonymize bool) *script {
	return &script{
		incident: in, names: newNames(anonymize), rig: rig.New(rig.Config{}),
		claims: map[structs.ClaimKey]bool{}, reported: map[string]bool{}, delayed: map[call]bool{},
	}
}

// say plays a statement, and adds it to the script unless it is refused. A refusal
// changes nothing, and at worst leaves the simulated cluster out of step.
func (s *script) say(format string, args ...any) bool {
	text := fmt.Sprintf(format, args...)
	err := play(s.rig, text)
	_, refused := errors.AsType[*structs.Refusal](err)
	_, unknown := errors.AsType[*rig.UnknownNameError](err)
	switch {
	case err == nil:
		s.lines = append(s.lines, line{text: text})
	case !refused && !unknown && s.broken == nil:
		s.broken = fmt.Errorf("%s: %w", text, err)
	}
	return err == nil
}

func play(r *rig.Rig, text string) error {
	statement, err := scenario.ParseLine(text)
	if err != nil {
		return err
	}
	return statement.Play(r)
}

func playAll(r *rig.Rig, lines []line) error {
	for _, l := range lines {
		if err := play(r, l.text); err != nil {
			return err
		}
	}
	return nil
}

// when returns text if a condition holds, and nothing otherwise.
func when(condition bool, text string) string {
	if condition {
		return text
	}
	return ""
}

// result adds the expectations, and plays the very text that it returns.
func (s *script) result() Result {
	volume, claims := s.names.volume(s.volume), claimsOf(s.end, s.volume)
	var text strings.Builder
	fmt.Fprintf(&text, "# What led to the state of volume %s at index %d.\n", volume, s.end.Index())
	for _, l := range s.lines {
		fmt.Fprintln(&text, l.text)
	}
	fmt.Fprint(&text, "\n# How it ended.\n")
	past := 0
	for i, c := range claims {
		if c.State == structs.ClaimPast {
			past++
		}
		if slices.ContainsFunc(claims[i+1:], func(later structs.ClaimView) bool { return later.Allocation == c.Allocation }) {
			continue // an expectation speaks of an allocation's newest claim
		}
		allocation := s.names.allocation(c.Allocation)
		fmt.Fprintf(&text, "expect claim %s %s %s\n", allocation, volume, c.State)
		if c.Blocker != nil {
			fmt.Fprintf(&text, "expect blocked %s %s by=%s\n", allocation, volume, c.Blocker.Obstacle)
		}
	}
	if view, _ := s.end.Volume(s.volume); view.Provisioning != nil && !underWay(view.Provisioning.Blocker) {
		fmt.Fprintf(&text, "expect explain %s contains=waits for %s\n", volume, view.Provisioning.Blocker.Obstacle)
	}
	if view, _ := s.end.Volume(s.volume); view.Rollback != nil {
		fmt.Fprintf(&text, "expect explain %s contains=%s\n", volume, view.Status)
	}
	if len(straysOf(s.end, s.volume)) > 0 {
		fmt.Fprintf(&text, "expect explain %s contains=%s\n", volume, structs.FindingStrayAttachment)
	}
	fmt.Fprintf(&text, "expect volume %s live=%d past=%d\n", volume, len(claims)-past, past)

	r := rig.New(rig.Config{})
	defer r.Close()
	parsed, err := scenario.Parse("scenario", []byte(text.String()))
	if err == nil {
		err = parsed.Play(r, nil)
	}
	if err == nil {
		err = s.mismatch(r.Snapshot())
	}
	return Result{Text: text.String(), Idle: s.idle(s.end), Mismatch: err}
}
