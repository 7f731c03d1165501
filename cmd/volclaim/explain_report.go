package main

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/volclaim/volclaim/internal/cli/history"
	"github.com/volclaim/volclaim/internal/cli/nomad"
	"github.com/volclaim/volclaim/structs"
)

// explanation is what explain prints, and the form of its JSON.
type explanation struct {
	Source string `json:"source"` // "volclaim" or "nomad"
	position
	Time    time.Time      `json:"time,omitzero"` // of the last entry
	Volumes []volumeReport `json:"volumes"`

	// Leftovers are those of disks that are no longer registered.
	Leftovers []structs.LeftoverView `json:"leftovers,omitempty"`
	Notes     []string               `json:"notes,omitempty"`
}

// volumeReport names each field that it takes from the volume's specification,
// so that mount flags, context and secret reference stay out.
type volumeReport struct {
	structs.VolumeKey
	Plugin     string                 `json:"plugin"`
	ExternalID string                 `json:"external_id"`
	Status     structs.VolumeStatus   `json:"status"`
	Mode       structs.AccessMode     `json:"mode"`
	Block      bool                   `json:"block,omitempty"`
	Stuck      bool                   `json:"stuck"`
	Claims     []claimReport          `json:"claims"`
	Leftovers  []structs.LeftoverView `json:"leftovers,omitempty"`

	// These are for Nomad only.
	StoredMode structs.AccessMode `json:"stored_mode,omitempty"`
	Findings   []nomad.Finding    `json:"findings,omitempty"`
}

// claimReport adds the obstacle that has to go first, and its remedy.
type claimReport struct {
	structs.ClaimView
	Obstacle structs.Obstacle `json:"obstacle,omitempty"`
	Remedy   string           `json:"remedy,omitempty"`

	// These leave out what a Nomad snapshot does not have.
	Generation uint64    `json:"generation,omitempty"`
	Since      time.Time `json:"since,omitzero"`
}

func reportVolume(view structs.VolumeView) volumeReport {
	report := volumeReport{
		VolumeKey: view.Volume.Key(), Plugin: view.Volume.Plugin, ExternalID: view.Volume.ExternalID, Status: view.Status,
		Mode: cmp.Or(view.Capability.Mode, "none"), Block: view.Capability.Block,
		Claims: []claimReport{}, Leftovers: view.Leftovers,
	}
	for _, c := range view.Claims() {
		claim := claimReport{ClaimView: c, Generation: c.Generation, Since: c.Since}
		if root := c.Blocker.Root(); root != nil {
			claim.Obstacle, claim.Remedy = root.Obstacle, root.Remedy
		}
		report.Claims = append(report.Claims, claim)
		report.Stuck = report.Stuck || c.Blocker != nil || c.State == structs.ClaimPast
	}
	return report
}

func (e *explanation) only(name history.Name) {
	e.Volumes = slices.DeleteFunc(e.Volumes, func(v volumeReport) bool { return !name.Matches(v.VolumeKey) })
	e.Leftovers = slices.DeleteFunc(e.Leftovers, func(l structs.LeftoverView) bool { return !name.Matches(l.Volume) })
	if len(e.Volumes) == 0 {
		e.Notes = append(e.Notes, fmt.Sprintf("No volume is called %q.", name))
	}
}

// sort puts stuck volumes first, and then those with something else to look at.
func (e *explanation) sort() {
	rank := func(v volumeReport) int {
		switch {
		case v.Stuck:
			return 0
		case len(v.Findings)+len(v.Leftovers) > 0:
			return 1
		}
		return 2
	}
	slices.SortStableFunc(e.Volumes, func(a, b volumeReport) int { return rank(a) - rank(b) })
}

func (e *explanation) print(out *printer) {
	stuck := 0
	for _, v := range e.Volumes {
		if v.print(out); v.Stuck {
			stuck++
		}
		out.line("")
	}
	for _, l := range e.Leftovers {
		out.line("volume %q: deregistered", l.Volume)
		printLeftover(out, l)
		out.line("")
	}
	where := fmt.Sprintf("index %d", e.Index)
	if e.Source == "nomad" {
		where += " of a Nomad snapshot"
	} else if !e.Time.IsZero() {
		where += ", " + e.Time.Format(time.RFC3339)
	}
	out.line("Volumes: %d, stuck: %d, as of %s.", len(e.Volumes), stuck, where)
	for _, note := range e.Notes {
		out.line("%s", note)
	}
}

func (v volumeReport) print(out *printer) {
	summary := "no claims"
	if len(v.Claims) > 0 {
		summary = "in use as " + structs.Capability{Mode: v.Mode, Block: v.Block}.String()
	}
	if v.Status != structs.VolumeActive {
		summary = string(v.Status) + ", " + summary
	}
	if v.Stuck {
		summary = "STUCK, " + summary
	}
	out.line("volume %q: %s", v.VolumeKey, summary)
	for _, c := range v.Claims {
		out.line("  %s", c.ClaimView)
		printBlocker(out, c.Blocker)
	}
	for _, l := range v.Leftovers {
		printLeftover(out, l)
	}
	for _, f := range v.Findings {
		out.line("  %s: %s", f.Kind, f.Message)
	}
}

func printLeftover(out *printer, l structs.LeftoverView) {
	out.line("  leftover on machine %q, made under node %q", l.ExternalNodeID, l.Node)
	printBlocker(out, l.Blocker)
}

func printBlocker(out *printer, b *structs.Blocker) {
	for ; b != nil; b = b.Behind {
		out.line("    waits for %s: %s", b.Obstacle, b.Message)
		if b.Behind == nil && b.Remedy != "" {
			out.line("    remedy: %s", b.Remedy)
		}
	}
}
