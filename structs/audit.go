package structs

import (
	"fmt"
	"time"
)

// Audit is the present leader's last attempt to compare a plugin's storage with the records.
// Without one that is complete, to have no findings shows nothing.
type Audit struct {
	Plugin  string       `json:"plugin"`
	Outcome AuditOutcome `json:"outcome"`

	// At is when it ended, or zero if there has been none.
	At time.Time `json:"at,omitzero"`

	// Disks and Snapshots count what storage listed.
	Disks     int `json:"disks,omitempty"`
	Snapshots int `json:"snapshots,omitempty"`

	// SilentNodes counts the nodes whose local disks could not be listed.
	SilentNodes int `json:"silent_nodes,omitempty"`

	// Error is why it failed.
	Error string `json:"error,omitempty"`
}

// AuditOutcome says what came of an audit. It is an open set.
type AuditOutcome string

// The outcomes of an audit.
const (
	AuditComplete    AuditOutcome = "complete"
	AuditPartial     AuditOutcome = "partial" // some nodes were silent
	AuditFailed      AuditOutcome = "failed"
	AuditUnsupported AuditOutcome = "unsupported" // the plugin cannot list its disks
	AuditNone        AuditOutcome = "none"        // this leader has yet to make one
	AuditUnknown     AuditOutcome = "unknown"     // the leader could not be asked
)

// String gives the outcome in words, without the plugin and the time.
func (a Audit) String() string {
	listed := fmt.Sprintf("disks: %d, snapshots: %d", a.Disks, a.Snapshots)
	switch a.Outcome {
	case AuditComplete:
		return "audited; " + listed
	case AuditPartial:
		return fmt.Sprintf("audited in part; %s, nodes that did not answer: %d", listed, a.SilentNodes)
	case AuditFailed:
		return fmt.Sprintf("the audit failed with %q", a.Error)
	case AuditUnsupported:
		return "no audit, as it cannot list its disks"
	case AuditNone:
		return "no audit yet under this leader"
	case AuditUnknown:
	}
	return "only the leader knows of its audits, and could not be asked"
}
