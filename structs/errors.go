package structs

import "fmt"

// Reason is why a command is refused or a placement is infeasible. It is an
// open set. Each reason is an error, so that errors.Is(err, ReasonInUse) works.
type Reason string

// The reasons of admission. Where several apply, the first is given.
const (
	ReasonVolumeNotFound        Reason = "volume-not-found"
	ReasonVolumeUnavailable     Reason = "volume-unavailable" // paused, deregistering or being deleted
	ReasonCapabilityUnsupported Reason = "capability-unsupported"
	ReasonModeConflict          Reason = "mode-conflict" // held with another capability
	ReasonInUse                 Reason = "in-use"
	ReasonNodeUnavailable       Reason = "node-unavailable"
	ReasonPluginMissing         Reason = "plugin-missing"
	ReasonPluginUnhealthy       Reason = "plugin-unhealthy"
	ReasonControllerUnhealthy   Reason = "controller-unhealthy"
	ReasonTopologyMismatch      Reason = "topology-mismatch"
	ReasonNoCapacity            Reason = "no-capacity" // storage has no room there for a disk that is yet to be made
	ReasonVolumeLimit           Reason = "volume-limit"
)

// The other reasons for a refusal.
const (
	ReasonDuplicateExternalID Reason = "duplicate-external-id"
	ReasonInvalid             Reason = "invalid"
	ReasonStale               Reason = "stale"        // overtaken by events; see [Decision].AsOf
	ReasonFormatLevel         Reason = "format-level" // the cluster's is too low; see [RaiseFormat]
	ReasonClassNotFound       Reason = "class-not-found"
	ReasonSnapshotNotFound    Reason = "snapshot-not-found"
	ReasonSizeUnknown         Reason = "size-unknown"
	ReasonUnaccounted         Reason = "unaccounted" // a node or a mount is; see [EndMaintenance]
)

func (r Reason) Error() string { return string(r) }

// Refusal is the error for a command that broke a rule and changed nothing.
type Refusal struct {
	Reason Reason `json:"reason" cbor:"1,keyasint,omitempty"`

	// Message names the thing, the cause and, if there is one, the way out.
	Message string `json:"message" cbor:"2,keyasint,omitempty"`

	// Faults lists, one by one, what is wrong with malformed input.
	Faults []string `json:"faults,omitempty" cbor:"3,keyasint,omitempty"`

	// Malformed says that a fault is one that no release accepts, such as an empty
	// ID. Other faults, such as passing a limit, may differ between releases.
	Malformed bool `json:"-" cbor:"4,keyasint,omitempty"`
}

func (r *Refusal) Error() string { return r.Message }

// Unwrap returns the reason.
func (r *Refusal) Unwrap() error { return r.Reason }

// NotMountedError says that an allocation's volumes are not all mounted.
type NotMountedError struct {
	Allocation string

	// Claim is a claim that is on its way up, with its [Blocker]. It is nil if
	// waiting cannot help, and Cause then says why.
	Claim *ClaimView
	Cause string

	// Err is the error of the context that ended a wait, if one did.
	Err error
}

func (e *NotMountedError) Error() string {
	message := fmt.Sprintf("allocation %q will not get its volumes: %s", e.Allocation, e.Cause)
	if c := e.Claim; c != nil {
		message = fmt.Sprintf("the claim of allocation %q on volume %q is still %s", e.Allocation, c.Volume, c.State) +
			when(c.Blocker != nil, ": "+c.Blocker.String())
	}
	if e.Err != nil {
		message = fmt.Sprintf("%v: %s", e.Err, message)
	}
	return message
}

// Unwrap returns Err.
func (e *NotMountedError) Unwrap() error { return e.Err }
