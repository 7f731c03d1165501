package api

import (
	"fmt"
	"strconv"
	"time"

	"github.com/volclaim/volclaim/structs"
)

// Volume is a volume and its claims. It names each field that it takes from the
// specification, so that mount flags, context and secret reference stay out.
type Volume struct {
	structs.VolumeKey
	Plugin       string               `json:"plugin"`
	ExternalID   string               `json:"external_id"`
	Capabilities []structs.Capability `json:"capabilities"`
	Topologies   []structs.Topology   `json:"topologies,omitempty"`
	FSType       string               `json:"fs_type,omitempty"`

	Status       structs.VolumeStatus      `json:"status"`
	Capability   structs.Capability        `json:"capability,omitzero"`
	Claims       []Claim                   `json:"claims"`
	Leftovers    []structs.LeftoverView    `json:"leftovers,omitempty"`
	Findings     []structs.Finding         `json:"findings,omitempty"`
	Provisioning *structs.ProvisioningView `json:"provisioning,omitempty"`
	Usage        *structs.Usage            `json:"usage,omitempty"`

	Labels   structs.Labels    `json:"labels,omitempty"`
	Rollback *structs.Rollback `json:"rollback,omitempty"`

	// RollbackBlocker is what the disk waits for that a rollback makes for this volume.
	RollbackBlocker *structs.Blocker `json:"rollback_blocker,omitempty"`

	// Verdict is the worst of its claims, its provisioning, its rollback, its leftovers and its findings, and Reason says why in one word.
	Verdict Verdict `json:"verdict"`
	Reason  string  `json:"reason,omitempty"`
}

// VolumeOf returns what may be shown of a view, with no claims yet, as those have to be judged.
func VolumeOf(view structs.VolumeView) Volume {
	spec := view.Volume
	return Volume{
		VolumeKey: spec.Key(), Plugin: spec.Plugin, ExternalID: spec.ExternalID,
		Capabilities: spec.Capabilities, Topologies: spec.Topologies, FSType: spec.FSType,
		Status: view.Status, Capability: view.Capability, Claims: []Claim{},
		Leftovers: view.Leftovers, Findings: view.Findings, Provisioning: view.Provisioning, Usage: view.Usage,
		Labels: view.Labels, Rollback: view.Rollback, Verdict: Fine,
	}
}

// Class is a class without its mount flags, parameters and secret reference.
type Class struct {
	Name         string               `json:"name"`
	Plugin       string               `json:"plugin"`
	Bytes        int64                `json:"bytes,omitempty"`
	Capabilities []structs.Capability `json:"capabilities,omitempty"`
	Topologies   []structs.Topology   `json:"topologies,omitempty"`
	FSType       string               `json:"fs_type,omitempty"`
}

// Status answers the question "is anything stuck, and why?".
type Status struct {
	AsOf
	Verdict     Verdict                    `json:"verdict"`
	FormatLevel int                        `json:"format_level"`
	Maintenance *structs.Maintenance       `json:"maintenance,omitempty"`
	Claims      map[structs.ClaimState]int `json:"claims"`
	Nodes       map[structs.NodeStatus]int `json:"nodes"`

	// UnderWay counts the claims that are on their way up or down, as the list of claims does with stuck_for.
	UnderWay int `json:"under_way"`

	// Stuck counts the claims of the causes that are stuck.
	Stuck int `json:"stuck"`

	// Causes has those that are stuck first, and within that, the oldest.
	Causes []Cause `json:"causes"`

	// Unexamined counts the youngest waiting claims, which are in no cause because
	// there were too many to explain.
	Unexamined int `json:"unexamined,omitempty"`

	// Operations are the first calls that volumes and snapshots wait for, in the order
	// of the causes. The counts are of all that were examined.
	Operations      []Operation `json:"operations"`
	OperationCount  int         `json:"operation_count"`
	StuckOperations int         `json:"stuck_operations"`

	// Attention has all that is wrong although no claim need wait for it, except drift.
	Attention []Concern `json:"attention"`

	// Notes are sentences about what is worth knowing, and does not change the verdict.
	Notes []string `json:"notes,omitempty"`

	// Drift has the first findings, and DriftCount counts them all.
	Drift      []structs.Finding `json:"drift"`
	DriftCount int               `json:"drift_count"`
}

// Cause is one root obstacle, and the claims that wait for it.
type Cause struct {
	// ID stays the same for as long as the cause lasts.
	ID    string `json:"id"`
	Title string `json:"title"`

	// Stuck is false while the wait can be expected to end by itself.
	Stuck bool `json:"stuck"`

	// Since and Root are those of the oldest claim.
	Since time.Time        `json:"since"`
	Root  *structs.Blocker `json:"root"`

	Claims  int `json:"claims"`
	Volumes int `json:"volumes"`

	// Oldest is the first few of the claims.
	Oldest []Claim `json:"oldest"`
}

// Operation is a volume or a snapshot that is being created, expanded or deleted.
type Operation struct {
	// Exactly one of these is set.
	Volume   structs.VolumeKey   `json:"volume,omitzero"`
	Snapshot structs.SnapshotKey `json:"snapshot,omitzero"`

	// Stuck is as in a [Cause].
	Stuck bool `json:"stuck"`
	structs.ProvisioningView
}

// Member is a server's place in the cluster.
type Member struct {
	ID      string `json:"id"`
	Address string `json:"address,omitempty"`
	Voter   bool   `json:"voter"`
	Leader  bool   `json:"leader"`

	// Self marks the server that answered.
	Self bool `json:"self"`

	// These are as in package volclaim's Member.
	Live        bool          `json:"live"`
	Problem     string        `json:"problem,omitempty"`
	FormatLevel int           `json:"format_level,omitempty"`
	LastContact time.Duration `json:"last_contact"`
	Lag         uint64        `json:"lag"`
}

// Role returns "leader", "voter" or "non-voter".
func (m Member) Role() string {
	switch {
	case m.Leader:
		return "leader"
	case m.Voter:
		return "voter"
	}
	return "non-voter"
}

// Behind says how many log entries the server lacks. Of a silent one, a new leader cannot know.
func (m Member) Behind() string {
	if !m.Live {
		return "unknown"
	}
	return strconv.FormatUint(m.Lag, 10)
}

// MaxRequestBytes bounds the JSON of a [Request].
const MaxRequestBytes = 4 << 20

// Request asks to apply commands, all or none, or to preview that.
type Request struct {
	Commands []structs.CommandJSON `json:"commands"`

	// Why and AsOf fill in each decision that lacks them.
	Why  string `json:"why,omitempty"`
	AsOf uint64 `json:"as_of,omitempty"`
}

// Preview says what commands would do to the claims.
type Preview struct {
	AsOf

	// Affected counts the claims, and Changes has the first of them.
	Affected int      `json:"affected"`
	Changes  []Change `json:"changes"`

	// InUse counts those that are mounted, and whose allocations have not ended.
	InUse int `json:"in_use"`

	// Bound names the first volumes that cannot leave a node which is drained, and BoundCount counts them.
	Bound      []structs.VolumeKey `json:"bound,omitempty"`
	BoundCount int                 `json:"bound_count,omitempty"`

	// Warnings are sentences about what the operator may not expect.
	Warnings []string `json:"warnings,omitempty"`

	// InMaintenance says that the changes begin only once maintenance ends.
	InMaintenance bool `json:"in_maintenance,omitempty"`

	// Incomplete says that more claims may cease to wait than were counted.
	Incomplete bool `json:"incomplete,omitempty"`
}

// Change is what would become of one claim.
type Change struct {
	Claim structs.ClaimKey `json:"claim"`
	Node  string           `json:"node"`

	// From is "gone" for a claim that does not exist yet.
	From structs.ClaimState `json:"from"`
	To   structs.ClaimState `json:"to"`

	// Summary is for a person, and its wording may change.
	Summary string `json:"summary"`
}

// Disrupts reports whether the claim is mounted now, and would cease to be.
func (c Change) Disrupts() bool {
	return c.From == structs.ClaimMounted && c.To != structs.ClaimMounted
}

func (c Change) String() string {
	return fmt.Sprintf("allocation %q on node %q, volume %q: %s", c.Claim.Allocation, c.Node, c.Claim.Volume, c.Summary)
}

// StreamLine is one line of the stream of events. An error is the last.
type StreamLine struct {
	structs.Event
	Error *Error `json:"error,omitempty"`
}

// VolumeOfEvent returns the volume that an event is about.
func VolumeOfEvent(event structs.Event) structs.VolumeKey {
	switch {
	case event.Claim != nil:
		return event.Claim.Claim.Volume
	case event.Volume != nil:
		return event.Volume.Volume
	case event.Snapshot != nil:
		return event.Snapshot.Volume
	}
	return structs.VolumeKey{}
}
