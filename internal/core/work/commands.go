package work

import (
	"errors"
	"fmt"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/structs"
)

// Lead opens a watcher's term, and is its barrier. Every call that an earlier
// watcher intended may land until the settle time has passed.
type Lead struct {
	Epoch uint64 `json:"term" cbor:"1,keyasint,omitempty"`
}

// Checkpoint says that the watcher has no call in flight at a site, and gives
// the result of the one that it has just made, if any. The store answers by
// recording the next intent.
type Checkpoint struct {
	Site tables.SiteKey `json:"site" cbor:"1,keyasint,omitempty"`

	// These quote what the watcher saw. Unless the first three still hold, the
	// checkpoint records a deadline at most.
	SiteID uint64 `json:"site_id" cbor:"2,keyasint,omitempty"`
	Epoch  uint64 `json:"term" cbor:"3,keyasint,omitempty"`
	Turn   uint64 `json:"turn" cbor:"4,keyasint,omitempty"`
	Boots  uint64 `json:"boots,omitempty" cbor:"5,keyasint,omitempty"`

	Result *Result `json:"result,omitempty" cbor:"6,keyasint,omitempty"`

	// Resign takes back the intents that were never acted on, and records no
	// new one, which spares the next leader their settle time.
	Resign bool `json:"resign,omitempty" cbor:"7,keyasint,omitempty"`
}

// Outcome is what became of a call.
type Outcome uint8

// The outcomes.
const (
	Unknown Outcome = iota
	Succeeded
	Refused // it had no effect
)

// Result is the outcome of one call.
type Result struct {
	Call structs.Call `json:"call" cbor:"1,keyasint,omitempty"`

	// Claim is set for a mount or an unmount.
	Claim   structs.ClaimKey `json:"claim,omitzero" cbor:"2,keyasint,omitempty"`
	Outcome Outcome          `json:"outcome" cbor:"3,keyasint,omitempty"`
	Began   tables.Time      `json:"began" cbor:"4,keyasint,omitempty"`

	PublishContext map[string]string `json:"publish_context,omitempty" cbor:"5,keyasint,omitempty"`
	Error          string            `json:"error,omitempty" cbor:"6,keyasint,omitempty"`
	NextTry        tables.Time       `json:"next_try,omitempty" cbor:"7,keyasint,omitempty"`
}

// FenceFailed records a failed call to the fencer.
type FenceFailed struct {
	Node tables.NodeRef `json:"node" cbor:"1,keyasint,omitempty"`

	// Attempt counts from one, so that a repeated command counts once.
	Attempt int    `json:"attempt" cbor:"2,keyasint,omitempty"`
	Result  Result `json:"result" cbor:"3,keyasint,omitempty"`
}

// Reconcile denormalizes a volume's claims and acts on what that finds. The
// sweep sends it, should a change ever have been missed.
type Reconcile struct {
	Volume structs.VolumeKey `json:"volume" cbor:"1,keyasint,omitempty"`
}

// Validate implements [structs.Command].
func (c Lead) Validate() error {
	if c.Epoch == 0 {
		return errors.New("an epoch cannot be zero")
	}
	return nil
}

// Validate implements [structs.Command].
func (c Checkpoint) Validate() error {
	if r := c.Result; r != nil && (Direction(r.Call) == tables.Idle || r.Outcome > Refused) {
		return fmt.Errorf("unknown result %d of call %q", r.Outcome, r.Call)
	}
	return nil
}

// Validate implements [structs.Command].
func (FenceFailed) Validate() error { return nil }

// Validate implements [structs.Command].
func (Reconcile) Validate() error { return nil }

func (Lead) String() string { return "a new watcher takes over" }

func (c Checkpoint) String() string {
	where := fmt.Sprintf("disk %q on machine %q", c.Site.ExternalID, c.Site.ExternalNodeID)
	switch {
	case c.Result != nil:
		return c.Result.describe(where)
	case c.Resign:
		return "withdraw unused intents for " + where
	}
	return "review " + where
}

func (c FenceFailed) String() string { return c.Result.describe(fmt.Sprintf("node %q", c.Node.ID)) }
func (c Reconcile) String() string   { return fmt.Sprintf("reconcile %q", c.Volume) }

func (r *Result) describe(where string) string {
	if r.Claim.Allocation != "" {
		where += fmt.Sprintf(" for %q", r.Claim.Allocation)
	}
	switch r.Outcome {
	case Succeeded:
		return fmt.Sprintf("%s of %s succeeded", r.Call, where)
	case Refused:
		return fmt.Sprintf("%s of %s was refused: %q", r.Call, where, r.Error)
	}
	return fmt.Sprintf("%s of %s has an unknown outcome: %q", r.Call, where, r.Error)
}

// Direction says whether a storage call sets up or tears down.
func Direction(call structs.Call) tables.Direction {
	switch call {
	case structs.CallAttach, structs.CallStage, structs.CallMount:
		return tables.Up
	case structs.CallUnmount, structs.CallUnstage, structs.CallDetach:
		return tables.Down
	}
	return tables.Idle
}
