package offline

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/volclaim/volclaim/cmd/volclaim/internal/cli"
	"github.com/volclaim/volclaim/cmd/volclaim/internal/history"
	"github.com/volclaim/volclaim/cmd/volclaim/internal/nomad"
	"github.com/volclaim/volclaim/internal/admin/api"
	"github.com/volclaim/volclaim/structs"
)

// explanation is what explain prints, and the form of its JSON.
type explanation struct {
	Source string `json:"source"` // "volclaim" or "nomad"
	position
	Time    time.Time      `json:"time,omitzero"` // of the last entry; durations count to it
	Volumes []volumeReport `json:"volumes"`

	// Leftovers and Drift are those of disks that belong to no registered volume.
	Leftovers []structs.LeftoverView `json:"leftovers,omitempty"`
	Drift     []structs.Finding      `json:"drift,omitempty"`

	Snapshots   []snapshotReport     `json:"snapshots,omitempty"`
	Attention   []api.Concern        `json:"attention,omitempty"`
	Maintenance *structs.Maintenance `json:"maintenance,omitempty"`
	Notes       []string             `json:"notes,omitempty"`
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
	Verdict    api.Verdict            `json:"verdict"`
	Stuck      bool                   `json:"stuck"`
	Claims     []claimReport          `json:"claims"`
	Leftovers  []structs.LeftoverView `json:"leftovers,omitempty"`

	Provisioning *structs.ProvisioningView `json:"provisioning,omitempty"`
	Drift        []structs.Finding         `json:"drift,omitempty"`

	Labels          structs.Labels    `json:"labels,omitempty"`
	Rollback        *structs.Rollback `json:"rollback,omitempty"`
	RollbackBlocker *structs.Blocker  `json:"rollback_blocker,omitempty"`

	// These are for Nomad only.
	StoredMode structs.AccessMode `json:"stored_mode,omitempty"`
	Findings   []nomad.Finding    `json:"findings,omitempty"`
}

type snapshotReport struct {
	structs.SnapshotView
	Verdict api.Verdict `json:"verdict"`
}

// claimReport adds the obstacle that has to go first, and its remedy.
type claimReport struct {
	api.Claim
	Obstacle structs.Obstacle `json:"obstacle,omitempty"`
	Remedy   string           `json:"remedy,omitempty"`

	// These leave out what a Nomad snapshot does not have.
	Generation uint64    `json:"generation,omitempty"`
	Since      time.Time `json:"since,omitzero"`
}

func reportVolume(judged api.Volume) volumeReport {
	volume := volumeReport{
		VolumeKey: judged.VolumeKey, Plugin: judged.Plugin, ExternalID: judged.ExternalID, Status: judged.Status,
		Mode: cmp.Or(judged.Capability.Mode, "none"), Block: judged.Capability.Block,
		Claims: []claimReport{}, Leftovers: judged.Leftovers, Provisioning: judged.Provisioning, Drift: judged.Findings,
		Labels: judged.Labels, Rollback: judged.Rollback, RollbackBlocker: judged.RollbackBlocker,
		Verdict: judged.Verdict, Stuck: judged.Verdict == api.Stuck,
	}
	for _, c := range judged.Claims {
		claim := claimReport{Claim: c, Generation: c.Generation, Since: c.Since}
		if root := c.Blocker.Root(); root != nil {
			claim.Obstacle, claim.Remedy = root.Obstacle, root.Remedy
		}
		volume.Claims = append(volume.Claims, claim)
	}
	return volume
}

// judgeNomad judges a volume of Nomad's. That state has no times, so whatever is past or waits counts as stuck.
func judgeNomad(view structs.VolumeView) api.Volume {
	v := api.VolumeOf(view)
	for _, c := range view.Claims() {
		claim := api.Claim{ClaimView: c, Verdict: api.Fine}
		if c.State == structs.ClaimPast || c.Blocker != nil {
			claim.Verdict, v.Verdict = api.Stuck, api.Stuck
		}
		v.Claims = append(v.Claims, claim)
	}
	return v
}

// only keeps what is about a volume, and reports whether anything is.
func (e *explanation) only(name history.Name) bool {
	e.Volumes = slices.DeleteFunc(e.Volumes, func(v volumeReport) bool { return !name.Matches(v.VolumeKey) })
	e.Leftovers = slices.DeleteFunc(e.Leftovers, func(l structs.LeftoverView) bool { return !name.Matches(l.Volume) })
	e.Snapshots = slices.DeleteFunc(e.Snapshots, func(s snapshotReport) bool { return !name.Matches(s.FromVolume) })
	e.Drift, e.Attention = nil, nil
	if len(e.Volumes) == 0 {
		e.Notes = append(e.Notes, fmt.Sprintf("No volume is called %q.", name))
	}
	return len(e.Volumes)+len(e.Leftovers)+len(e.Snapshots) > 0
}

func (e *explanation) needsOperator() bool {
	return len(e.Attention)+len(e.Drift) > 0 ||
		slices.ContainsFunc(e.Volumes, func(v volumeReport) bool { return v.Verdict.NeedsOperator() }) ||
		slices.ContainsFunc(e.Snapshots, func(s snapshotReport) bool { return s.Verdict.NeedsOperator() })
}

// sort puts stuck volumes first, and then those with something else to look at.
func (e *explanation) sort() {
	rank := func(v volumeReport) int {
		switch {
		case v.Stuck:
			return 0
		case v.Verdict.NeedsOperator(), len(v.Findings)+len(v.Drift)+len(v.Leftovers) > 0:
			return 1
		}
		return 2
	}
	slices.SortStableFunc(e.Volumes, func(a, b volumeReport) int { return rank(a) - rank(b) })
}

func (e *explanation) print(out *cli.Printer) {
	p := reportPrinter{cli.Explainer{Printer: out, AsOf: api.AsOf{Index: e.Index, Time: e.Time}}}
	stuck := 0
	for _, v := range e.Volumes {
		p.volume(v)
		if v.Stuck {
			stuck++
		}
		out.Line("")
	}
	for _, l := range e.Leftovers {
		out.Line("volume %q: deregistered", l.Volume)
		p.leftover(l)
		out.Line("")
	}
	for _, s := range e.Snapshots {
		status := string(s.Status)
		if s.Verdict == api.Stuck {
			status = "STUCK, " + status
		}
		source := fmt.Sprintf("volume %q", s.FromVolume)
		switch {
		case s.FromVolume.ID == "":
			source = "an unknown volume"
		case s.SourceGone:
			source = "the deleted " + source
		}
		out.Line("snapshot %q of %s: %s, %s", s.Snapshot, source, status, s.ProvisioningView)
		p.Blocker(s.Blocker)
		out.Line("")
	}
	for _, f := range e.Drift {
		if f.ExternalID == "" {
			out.Line("node %q", f.Node)
		} else {
			out.Line("plugin %q has %q, which no volume answers for", f.Plugin, f.ExternalID)
		}
		p.drift(f)
		out.Line("")
	}
	for _, c := range e.Attention {
		p.Concern("", c)
		out.Line("")
	}
	where := fmt.Sprintf("index %d", e.Index)
	if e.Source == "nomad" {
		where += " of a Nomad snapshot"
	} else if !e.Time.IsZero() {
		where += ", " + e.Time.Format(time.RFC3339)
	}
	out.Line("Volumes: %d, stuck: %d, as of %s.", len(e.Volumes), stuck, where)
	for _, note := range e.Notes {
		out.Line("%s", note)
	}
}

// reportPrinter prints the parts of an explanation.
type reportPrinter struct{ cli.Explainer }

func (p reportPrinter) volume(v volumeReport) {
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
	p.Line("volume %q: %s", v.VolumeKey, summary)
	if v.Provisioning != nil {
		p.Line("  disk: %s", v.Provisioning)
		p.Blocker(v.Provisioning.Blocker)
	}
	p.Stateful(v.Labels, v.Rollback, v.RollbackBlocker)
	for _, c := range v.Claims {
		p.Line("  %s", c.ClaimView)
		p.Claim(c.Claim)
	}
	for _, l := range v.Leftovers {
		p.leftover(l)
	}
	for _, f := range v.Drift {
		p.drift(f)
	}
	for _, f := range v.Findings {
		p.Line("  %s: %s", f.Kind, f.Message)
	}
}

func (p reportPrinter) leftover(l structs.LeftoverView) {
	p.Line("  leftover on machine %q, made under node %q", l.ExternalNodeID, l.Node)
	p.Blocker(l.Blocker)
}

func (p reportPrinter) drift(f structs.Finding) {
	p.Line("  %s: %s", f.Kind, f.Message)
	p.Remedy(f.Remedy, f.Remedies)
}
