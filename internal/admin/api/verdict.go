package api

import (
	"slices"
	"time"

	"github.com/volclaim/volclaim/structs"
)

// Verdict says how a claim, a volume or the whole cluster is. It is an open set.
type Verdict string

// The verdicts, from the best to the worst.
const (
	Fine      Verdict = "fine"
	UnderWay  Verdict = "under-way" // something waits, and the wait should end by itself
	Attention Verdict = "attention" // something is wrong, although nothing waits for it
	Stuck     Verdict = "stuck"     // something waits, and someone has to act
	Unknown   Verdict = "unknown"   // no leader has confirmed the state, so it may be of any age
)

var verdicts = []Verdict{Fine, UnderWay, Attention, Stuck, Unknown}

// Or returns the worse of two verdicts.
func (v Verdict) Or(other Verdict) Verdict {
	if slices.Index(verdicts, other) > slices.Index(verdicts, v) {
		return other
	}
	return v
}

// NeedsOperator reports whether someone should look.
func (v Verdict) NeedsOperator() bool { return v != Fine && v != UnderWay }

// ConcernKind is a kind of thing that needs attention. It is an open set.
type ConcernKind string

// The kinds of concern.
const (
	ConcernMaintenance         ConcernKind = "maintenance"
	ConcernServerDown          ConcernKind = "server-down"
	ConcernExpiringCertificate ConcernKind = "expiring-certificate"
	ConcernNodeDown            ConcernKind = "node-down"
	ConcernCleanupFailing      ConcernKind = "cleanup-failing"
	ConcernPluginUnhealthy     ConcernKind = "plugin-unhealthy"
	ConcernControllerUnhealthy ConcernKind = "controller-unhealthy"
)

// Concern is something that is wrong, whether or not a claim waits for it.
type Concern struct {
	Kind ConcernKind `json:"kind"`

	// These are for a person, and their wording may change. Details has one line for each part of the matter.
	Title    string           `json:"title"`
	Message  string           `json:"message"`
	Details  []string         `json:"details,omitempty"`
	Remedy   string           `json:"remedy,omitempty"`
	Remedies []structs.Remedy `json:"remedies,omitempty"`

	// These are set if they are known.
	Node   string    `json:"node,omitempty"`
	Plugin string    `json:"plugin,omitempty"`
	Since  time.Time `json:"since,omitzero"`

	// Volumes has the first of the volumes that it touches, and VolumeCount counts them all.
	Volumes     []structs.VolumeKey `json:"volumes,omitempty"`
	VolumeCount int                 `json:"volume_count,omitempty"`
}

// Claim is a claim, judged.
type Claim struct {
	structs.ClaimView
	Verdict Verdict `json:"verdict"`

	// Concern says why the verdict is [Attention].
	Concern *Concern `json:"concern,omitempty"`
}

// Reason returns, in one word, what the claim waits for or what is wrong with it.
func (c Claim) Reason() string {
	switch {
	case c.Blocker != nil:
		return string(c.Blocker.Root().Obstacle)
	case c.Concern != nil:
		return string(c.Concern.Kind)
	}
	return ""
}
