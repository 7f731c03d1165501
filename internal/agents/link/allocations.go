package link

import (
	"context"
	"fmt"

	"github.com/volclaim/volclaim/structs"
)

// AllocationsQuery asks the hub for the allocations on a node that have not ended.
type AllocationsQuery struct {
	Node string `json:"node"`

	// Known is the Digest of the last answer. The hub holds the next one back for a while, unless it differs.
	Known string `json:"known,omitempty"`
}

// AllocationsAnswer lists allocations by ID.
type AllocationsAnswer struct {
	Allocations []structs.Allocation `json:"allocations,omitempty"`
	Digest      string               `json:"digest"`
}

// SpecQuery asks for the spec of an allocation on a node. Any other has none.
type SpecQuery struct {
	Node       string `json:"node"`
	Allocation string `json:"allocation"`
}

// StatusReport gives the status of an allocation on a node. The hub ignores one of any other, or of one that has ended.
type StatusReport struct {
	Node       string                   `json:"node"`
	Allocation string                   `json:"allocation"`
	Status     structs.AllocationStatus `json:"status"`
}

// Validate refuses what is not a node's to say.
func (r StatusReport) Validate() error {
	if r.Status != structs.AllocationRunning && r.Status != structs.AllocationComplete && r.Status != structs.AllocationFailed {
		return &structs.Refusal{Reason: structs.ReasonInvalid, Message: fmt.Sprintf("a node reports an allocation as running, complete or failed, and not as %.64q", r.Status)}
	}
	return structs.SetAllocationStatus{ID: r.Allocation, Status: r.Status}.Validate()
}

// Allocations asks for a node's allocations.
func (c Client) Allocations(ctx context.Context, query AllocationsQuery) (AllocationsAnswer, error) {
	return invoke[AllocationsAnswer](ctx, c, "Allocations", query)
}

// Spec asks for an allocation's spec.
func (c Client) Spec(ctx context.Context, query SpecQuery) ([]byte, error) {
	return invoke[[]byte](ctx, c, "Spec", query)
}

// Status returns nil once a report is committed, or needs no commit.
func (c Client) Status(ctx context.Context, report StatusReport) error {
	_, err := invoke[struct{}](ctx, c, "Status", report)
	return err
}
