package work

import (
	"fmt"

	"github.com/volclaim/volclaim/internal/core/format"
	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/structs"
)

// Outcome is what became of a call.
type Outcome uint8

// The outcomes.
const (
	Unknown Outcome = iota // it may still land
	Succeeded
	Refused  // it had no effect
	Finished // it failed and may have had an effect, but nothing more will land
)

var outcomeWords = map[Outcome]string{
	Unknown: "has an unknown outcome", Succeeded: "succeeded", Refused: "was refused", Finished: "failed",
}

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

	// The rest needs format level 2. NotFound and Controller are for a call that failed.
	NotFound   bool   `json:"not_found,omitempty" cbor:"8,keyasint,omitempty"`
	Controller string `json:"controller,omitempty" cbor:"9,keyasint,omitempty"`

	// Made is set when a create, a snapshot, an expand or a node-expand has succeeded.
	Made *Made `json:"made,omitempty" cbor:"10,keyasint,omitempty"`

	// Permanent says that repeating the call as it was is futile. It needs format level 3.
	Permanent bool `json:"permanent,omitempty" cbor:"40,keyasint,omitempty"`

	// Full says that a create has found no room. It needs format level 3.
	Full bool `json:"full,omitempty" cbor:"30,keyasint,omitempty"`

	// OutOfTime says that a copy has had all of its timeout. It needs format level 3.
	OutOfTime bool `json:"out_of_time,omitempty" cbor:"31,keyasint,omitempty"`
}

// Made is what storage answered to a call of provisioning.
type Made struct {
	// ExternalID is that of a new disk or snapshot.
	ExternalID string `json:"external_id,omitempty" cbor:"1,keyasint,omitempty"`

	// Bytes is the size reached. For either expand, it is at least what was asked for.
	Bytes int64 `json:"bytes,omitempty" cbor:"2,keyasint,omitempty"`

	// These are those of the driver's result.
	Context    map[string]string  `json:"context,omitempty" cbor:"3,keyasint,omitempty"`
	Topologies []structs.Topology `json:"topologies,omitempty" cbor:"4,keyasint,omitempty"`
	Ready      bool               `json:"ready,omitempty" cbor:"5,keyasint,omitempty"`
	NodeExpand bool               `json:"node_expand,omitempty" cbor:"6,keyasint,omitempty"`
}

// Level returns the lowest format level that expresses r, which may be nil.
func (r *Result) Level() format.Level {
	switch {
	case r == nil:
		return format.Level1
	case r.Permanent || r.Full || r.OutOfTime:
		return format.Level3
	case r.Outcome == Finished || r.NotFound || r.Controller != "" || r.Made != nil:
		return max(format.Level2, KindOf(r.Call).Level)
	}
	return max(format.Level1, KindOf(r.Call).Level)
}

// validate checks a result, which may be nil, of one of the calls that are expected.
func (r *Result) validate(expected func(CallKind) bool) error {
	if r == nil {
		return nil
	}
	kind := KindOf(r.Call)
	if outcomeWords[r.Outcome] == "" || !expected(kind) {
		return malformed("unknown result %d of call %q", r.Outcome, r.Call)
	}
	if r.Outcome != Succeeded || kind.Direction != tables.Up {
		return nil
	}
	switch kind.Subject {
	case ResourceLife, ResourceSize, SiteExpand:
		if r.Made == nil {
			return malformed("the result of a %s does not say what was made", r.Call)
		}
	case NoSubject, SiteAttach, SiteStage, ClaimMount, ResourceParameters:
	}
	if m := r.Made; kind.Subject == ResourceLife {
		return structs.CreateVolumeResult{ExternalID: m.ExternalID, Bytes: m.Bytes, Context: m.Context, Topologies: m.Topologies}.Validate()
	}
	return nil
}

func (r *Result) describe(where string) string {
	if r.Claim.Allocation != "" {
		where += fmt.Sprintf(" for %q", r.Claim.Allocation)
	}
	text := fmt.Sprintf("%s of %s %s", r.Call, where, outcomeWords[r.Outcome])
	if r.Outcome != Succeeded {
		text += fmt.Sprintf(": %q", r.Error)
	}
	return text
}
