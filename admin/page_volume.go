package admin

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/volclaim/volclaim/internal/admin/api"
	"github.com/volclaim/volclaim/internal/core/query"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

// step is one stop on a claim's way up or down.
type step struct {
	Name     string
	Progress progress
}

// progress is also the step's class in the style sheet, and what a screen reader says of it.
type progress string

const (
	stepDone    progress = "done"
	stepSkipped progress = "skipped"
	stepCurrent progress = "current"
	stepBlocked progress = "blocked"
	stepAhead   progress = "ahead"
)

// Tone returns the class that colours the step.
func (s step) Tone() string {
	return map[progress]string{stepDone: "good", stepCurrent: "busy", stepBlocked: "bad"}[s.Progress]
}

// stepsOf lays out a claim's way: up to its mount or, once it is to end, down to its release.
func stepsOf(claim api.Claim, plugin structs.Plugin, skipped []string) []step {
	names, current := []string{"admit", "start", "attach", "stage", "mount", "in use"}, string(claim.Step)
	switch {
	case claim.State == structs.ClaimPast:
		names = []string{"stop", "unmount", "unstage", "detach", "release"}
		current = cmp.Or(current, "release")
	case claim.Leaving:
		names, current = []string{"stop", "unmount", "unstage", "detach", "release"}, "stop"
	case claim.State == structs.ClaimWaiting:
		current = "start"
	case claim.State == structs.ClaimMounted && claim.Verdict != api.Fine:
		current = "in use"
	case claim.State == structs.ClaimMounted:
		current = ""
	case !slices.Contains(names, current): // The attachment is being built anew.
		names = slices.Insert(names, 2, cmp.Or(current, "set up"))
		current = names[2]
	}
	names = slices.DeleteFunc(names, func(name string) bool {
		lacking := !plugin.Attach && (name == "attach" || name == "detach") || !plugin.Stage && (name == "stage" || name == "unstage")
		return lacking && name != current
	})

	steps, reached := make([]step, len(names)), false
	for i, name := range names {
		steps[i] = step{name, stepDone}
		switch {
		case name == current && claim.Verdict.NeedsOperator():
			steps[i].Progress, reached = stepBlocked, true
		case name == current:
			steps[i].Progress, reached = stepCurrent, true
		case reached:
			steps[i].Progress = stepAhead
		case slices.Contains(skipped, name):
			steps[i].Progress = stepSkipped
		}
	}
	return steps
}

// skippedSteps names the steps that a claim passes over on its way down: those that
// remain as a leftover, and those that have nothing to undo.
func skippedSteps(snap *state.Snapshot, claim api.Claim, leftovers []structs.LeftoverView, events []structs.Event) []string {
	wasEver := func(s structs.ClaimState) bool {
		return slices.ContainsFunc(events, func(e structs.Event) bool {
			return e.Claim != nil && e.Claim.Claim == claim.ClaimKey && e.Claim.State == s
		})
	}
	stillMounted := slices.ContainsFunc(leftovers, func(l structs.LeftoverView) bool { return slices.Contains(l.Paths, claim.TargetPath) })
	neverMounted := wasEver(structs.ClaimStarting) && !wasEver(structs.ClaimMounted)
	switch {
	case stillMounted, neverMounted && !query.AttachConfirmed(snap, claim.ClaimKey):
		return []string{"unmount", "unstage"}
	case neverMounted:
		return []string{"unmount"}
	}
	return nil
}

// moment is one entry of a volume's timeline.
type moment struct {
	Index      uint64
	At         time.Time
	Text, Tone string
}

// timeline returns the latest of a volume's events, newest first. Among them are the
// forced actions on the volume, and on the nodes that it was on at the time.
func timeline(key structs.VolumeKey, events []structs.Event, forced []structs.ForcedAction) []moment {
	events = events[max(0, len(events)-shownEvents):]
	var moments []moment
	for _, action := range forced {
		wasThere := slices.ContainsFunc(events, func(e structs.Event) bool {
			return e.Claim != nil && e.Claim.Node == action.Node && e.Index <= action.Index
		}) && slices.ContainsFunc(events, func(e structs.Event) bool {
			return e.Claim != nil && e.Claim.Node == action.Node && e.Index >= action.Index
		})
		if action.Volume == key || action.Other == key || action.Volume.ID == "" && wasThere {
			text := string(action.Action)
			if action.Node != "" {
				text += fmt.Sprintf(" on node %q", action.Node)
			}
			moments = append(moments, moment{action.Index, action.At, fmt.Sprintf("%s, by %s: “%s”", text, name(action.By), name(action.Why)), "warn"})
		}
	}
	for _, event := range events {
		m := moment{event.Index, event.At, api.Happened(event), "busy"}
		if event.Claim != nil {
			m.Tone = tone(event.Claim.State)
		}
		moments = append(moments, m)
	}
	slices.SortStableFunc(moments, func(a, b moment) int { return cmp.Compare(a.Index, b.Index) })
	slices.Reverse(moments)
	return moments
}
