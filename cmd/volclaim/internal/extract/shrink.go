package extract

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/volclaim/volclaim/internal/sim/rig"
	"github.com/volclaim/volclaim/structs"
)

// shrinkBudget is how many statements may be played in the search for a shorter script.
const shrinkBudget = 100_000

// details matches the options that are said in case they matter, and mostly do not.
var details = regexp.MustCompile(` (external-id|plugin)=\S+`)

// outcome is all that a shorter script has to keep.
type outcome struct {
	claims  string
	unfired int // faults
}

func (s *script) outcomeOf(lines []line) (outcome, error) {
	r := rig.New(rig.Config{})
	defer r.Close()
	if err := playAll(r, lines); err != nil {
		return outcome{}, err
	}
	if _, exists := r.Snapshot().Volume(s.names.volumeKey(s.volume)); !exists {
		return outcome{}, errors.New("the scenario lacks the volume")
	}
	claims := s.describeSimulated(r.Snapshot(), s.volume, func(c structs.ClaimView) string {
		return fmt.Sprint(progressOf(c), c.Node, c.Capability, c.ReadOnly, c.Cause, c.Blocker != nil)
	})
	for _, l := range leftoversOf(r.Snapshot(), s.names.volumeKey(s.volume)) {
		claims = append(claims, "leftover on "+l.Node)
	}
	return outcome{strings.Join(claims, "\n"), len(r.Unfired())}, nil
}

// shrink drops the lines and the details that the outcome does not depend on: first
// in long runs, then one by one. A wanted line goes only if it is a fault that never fires.
func (s *script) shrink(ctx context.Context) error {
	best, err := s.outcomeOf(s.lines)
	if err != nil {
		return err
	}
	budget := shrinkBudget
	try := func(lines []line, fewerUnfired bool) {
		if budget < 0 || ctx.Err() != nil || fewerUnfired && best.unfired == 0 {
			return
		}
		budget -= len(lines)
		got, err := s.outcomeOf(lines)
		if err != nil || got.claims != best.claims || got.unfired > best.unfired || fewerUnfired && got.unfired == best.unfired {
			return
		}
		s.lines, best = lines, got
	}

	// That a claim is still stuck after the watcher's turn is what a test has to show.
	last := &s.lines[len(s.lines)-1]
	if last.text == "run" || strings.HasPrefix(last.text, "wait ") {
		last.wanted = true
	} else {
		try(append(slices.Clone(s.lines), line{text: "run", wanted: true}), false)
	}

	for size := max(len(s.lines)/4, 1); size > 0; {
		before := len(s.lines)
		// From the end, as a line can go only after those that refer to it.
		for end := len(s.lines); end > 0; end -= size {
			start := max(0, end-size)
			wanted := slices.ContainsFunc(s.lines[start:end], func(l line) bool { return l.wanted })
			if !wanted || size == 1 && strings.HasPrefix(s.lines[start].text, "fail ") {
				try(slices.Concat(s.lines[:start], s.lines[end:]), wanted)
			}
		}
		if size > 1 || len(s.lines) == before {
			size /= 2
		}
	}
	for i, l := range s.lines {
		for _, detail := range details.FindAllString(l.text, -1) {
			plainer := slices.Clone(s.lines)
			plainer[i].text = strings.Replace(plainer[i].text, detail, "", 1)
			try(plainer, false)
		}
	}
	return ctx.Err()
}
