package work

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/volclaim/volclaim/internal/core/format"
	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/structs"
)

// Lead opens a watcher's epoch, and is its barrier. Every call that an earlier
// watcher intended may land until the settle time has passed.
type Lead struct {
	Epoch uint64 `json:"term" cbor:"1,keyasint,omitempty"`
}

// Checkpoint says that the watcher has no call in flight at a site, and gives
// the result of the one that it has just made, if any. The store answers by
// recording the next intent.
type Checkpoint struct {
	Site tables.SiteKey `json:"site" cbor:"1,keyasint,omitempty"`

	// These quote what the watcher saw. Unless the first three are still so, the
	// checkpoint records a deadline at most.
	SiteID uint64 `json:"site_id" cbor:"2,keyasint,omitempty"`
	Epoch  uint64 `json:"term" cbor:"3,keyasint,omitempty"`
	Turn   uint64 `json:"turn" cbor:"4,keyasint,omitempty"`
	Boots  uint64 `json:"boots,omitempty" cbor:"5,keyasint,omitempty"`

	Result *Result `json:"result,omitempty" cbor:"6,keyasint,omitempty"`

	// Resign takes back the intents that were never acted on, and records no
	// new one, which spares the next leader their settle time.
	Resign bool `json:"resign,omitempty" cbor:"7,keyasint,omitempty"`

	// Settled takes effect before Result does. It needs format level 2.
	Settled Settled `json:"settled,omitzero" cbor:"8,keyasint,omitempty"`
}

// Settled ends the deadlines of a site that are no later than these times, whatever
// the clock reads. The watcher has counted the settle time on its own monotonic clock,
// or has a driver's word that those calls are finished.
type Settled struct {
	Controller tables.Time `json:"controller,omitempty" cbor:"1,keyasint,omitempty"`
	Node       tables.Time `json:"node,omitempty" cbor:"2,keyasint,omitempty"`
}

// ResourceCheckpoint is to a resource what a [Checkpoint] is to a site.
type ResourceCheckpoint struct {
	Resource tables.ResourceKey `json:"resource" cbor:"1,keyasint,omitempty"`

	ID    uint64 `json:"id" cbor:"2,keyasint,omitempty"`
	Epoch uint64 `json:"epoch" cbor:"3,keyasint,omitempty"`
	Turn  uint64 `json:"turn" cbor:"4,keyasint,omitempty"`

	Result *Result `json:"result,omitempty" cbor:"5,keyasint,omitempty"`
	Resign bool    `json:"resign,omitempty" cbor:"6,keyasint,omitempty"`

	// Settled is a time that has passed for this resource, whatever the clock reads.
	// That goes for its backoff as well as its deadlines.
	Settled tables.Time `json:"settled,omitempty" cbor:"7,keyasint,omitempty"`
}

// BeginFence records the intent to call the fencer. It is refused if the call is no
// longer due. Once it is accepted, [tables.Node].Fence has the ID of the call.
type BeginFence struct {
	Node  tables.NodeRef `json:"node" cbor:"1,keyasint,omitempty"`
	Epoch uint64         `json:"epoch" cbor:"2,keyasint,omitempty"`

	// ExternalNodeID is that of the [Fence].
	ExternalNodeID string `json:"external_node_id,omitempty" cbor:"3,keyasint,omitempty"`

	// AsOf is the index of the state in which the call was due.
	AsOf uint64 `json:"as_of" cbor:"4,keyasint,omitempty"`
}

// EndFence records what became of the call that [BeginFence] announced. A success
// fences the node even if it has come back since.
type EndFence struct {
	Node tables.NodeRef `json:"node" cbor:"1,keyasint,omitempty"`
	ID   uint64         `json:"id,omitempty" cbor:"2,keyasint,omitempty"`

	// Result is nil if the call was not made after all, or if ID is zero.
	Result *Result `json:"result,omitempty" cbor:"3,keyasint,omitempty"`

	// Settled ends a deadline of earlier calls that is no later than this.
	Settled tables.Time `json:"settled,omitempty" cbor:"4,keyasint,omitempty"`
}

// FenceFailed records a failed call to the fencer, at format level 1.
type FenceFailed struct {
	Node tables.NodeRef `json:"node" cbor:"1,keyasint,omitempty"`

	// Attempt counts from one, so that a repeated command counts once.
	Attempt int    `json:"attempt" cbor:"2,keyasint,omitempty"`
	Result  Result `json:"result" cbor:"3,keyasint,omitempty"`
}

// MaxFindings bounds the lists of one [ReportFindings], added up.
const MaxFindings = 256

// ReportFindings changes what is on record of how storage differs.
type ReportFindings struct {
	// AsOf is the index of the state that storage was compared with. What has been
	// used since is left alone.
	AsOf uint64 `json:"as_of" cbor:"1,keyasint,omitempty"`

	// Found replace those with the same keys. Of Gone, only the keys count.
	Found []tables.Finding `json:"found,omitempty" cbor:"2,keyasint,omitempty"`
	Gone  []tables.Finding `json:"gone,omitempty" cbor:"3,keyasint,omitempty"`

	// Missing are confirmed attachments that storage does not have. They are repaired.
	Missing []tables.SiteKey `json:"missing,omitempty" cbor:"4,keyasint,omitempty"`
}

// OfNodes reports whether c has a finding that names no disk, which needs format level 3.
func (c ReportFindings) OfNodes() bool {
	return slices.ContainsFunc(slices.Concat(c.Found, c.Gone), func(f tables.Finding) bool { return f.OfNode() })
}

// Reconcile denormalizes a volume's claims and acts on what that finds. The
// sweep sends it, should a change ever have been missed.
type Reconcile struct {
	Volume structs.VolumeKey `json:"volume" cbor:"1,keyasint,omitempty"`
}

// Level returns the lowest format level that expresses c.
func (c Checkpoint) Level() format.Level {
	if c.Settled != (Settled{}) {
		return max(format.Level2, c.Result.Level())
	}
	return c.Result.Level()
}

func malformed(text string, args ...any) error {
	return &structs.Refusal{Reason: structs.ReasonInvalid, Message: fmt.Sprintf(text, args...), Malformed: true}
}

// Validate implements [structs.Command].
func (c Lead) Validate() error {
	if c.Epoch == 0 {
		return malformed("an epoch cannot be zero")
	}
	return nil
}

// Validate implements [structs.Command].
func (c Checkpoint) Validate() error { return c.Result.validate(CallKind.AtSite) }

// Validate implements [structs.Command].
func (c ResourceCheckpoint) Validate() error { return c.Result.validate(CallKind.OfResource) }

// Validate implements [structs.Command].
func (BeginFence) Validate() error { return nil }

// Validate implements [structs.Command].
func (c EndFence) Validate() error { return c.Result.validate(func(CallKind) bool { return true }) }

// Validate implements [structs.Command].
func (FenceFailed) Validate() error { return nil }

// Validate implements [structs.Command].
func (c ReportFindings) Validate() error {
	if n := len(c.Found) + len(c.Gone) + len(c.Missing); n > MaxFindings {
		return &structs.Refusal{Reason: structs.ReasonInvalid, Message: fmt.Sprintf("%d findings are over the limit of %d", n, MaxFindings)}
	}
	for _, f := range c.Found {
		if f.OfNode() {
			f.Plugin, f.ExternalID = cmp.Or(f.Plugin, "-"), "-"
		}
		// A finding names what a volume and a node plugin would, and keeps to their limits.
		for _, like := range []structs.Command{
			structs.Register{ID: string(f.Kind), Plugin: f.Plugin, ExternalID: f.ExternalID},
			structs.UpsertController{Plugin: f.Plugin, ID: "-", Node: f.Node, Problem: f.Detail},
			structs.UpsertNode{ID: "-", BootID: f.ExternalNodeID},
		} {
			if err := like.Validate(); err != nil {
				return err
			}
		}
	}
	return nil
}

// Validate implements [structs.Command].
func (Reconcile) Validate() error { return nil }

func (Lead) String() string { return "a new watcher takes over" }

func (c Checkpoint) String() string {
	return describeCheckpoint(fmt.Sprintf("disk %q on machine %q", c.Site.ExternalID, c.Site.ExternalNodeID), c.Result, c.Resign)
}

func (c ResourceCheckpoint) String() string {
	return describeCheckpoint(c.Resource.String(), c.Result, c.Resign)
}

func describeCheckpoint(where string, r *Result, resign bool) string {
	switch {
	case r != nil:
		return r.describe(where)
	case resign:
		return "withdraw unused intents for " + where
	}
	return "review " + where
}

func (c BeginFence) String() string {
	if c.ExternalNodeID != "" {
		return fmt.Sprintf("begin to fence machine %q, formerly node %q", c.ExternalNodeID, c.Node.ID)
	}
	return fmt.Sprintf("begin to fence node %q", c.Node.ID)
}

func (c EndFence) String() string {
	return describeCheckpoint(fmt.Sprintf("node %q", c.Node.ID), c.Result, false)
}

func (c FenceFailed) String() string { return c.Result.describe(fmt.Sprintf("node %q", c.Node.ID)) }

func (c ReportFindings) String() string {
	return fmt.Sprintf("audit: %d findings, %d gone, %d attachments missing", len(c.Found), len(c.Gone), len(c.Missing))
}

func (c Reconcile) String() string { return fmt.Sprintf("reconcile %q", c.Volume) }
