package scheduler

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/volclaim/volclaim/internal/core/admission"
	"github.com/volclaim/volclaim/internal/core/command"
	"github.com/volclaim/volclaim/internal/core/explain"
	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

// Planner checks feasibility and builds one plan. The stops and placements that
// it has so far count in every verdict. It is for one goroutine at a time.
type Planner struct {
	base    *state.Snapshot
	planned *state.Snapshot // base with the plan applied
	plan    structs.Plan
	named   map[string]bool // the allocations in the plan
	size    int
}

// NewPlanner returns a planner with an empty plan.
func NewPlanner(snap *state.Snapshot) *Planner {
	return &Planner{base: snap, planned: snap}
}

// Stop adds allocations to those that the plan tells to stop. Their claims then
// make a replacement wait, but no longer make it infeasible.
func (p *Planner) Stop(allocations ...string) error {
	// The plan's stops take effect before all its placements. But a stop only ever makes
	// room, so the placements so far stand, and need not be tried again.
	whole := structs.Plan{Stop: append(p.plan.Stop, allocations...), Place: p.plan.Place}
	return p.grow(whole, structs.Plan{Stop: allocations}, len(allocations), allocations)
}

// Place adds a placement to the plan, or returns the [*structs.Refusal] that it
// would get.
func (p *Planner) Place(placement structs.Placement) error {
	placement.Volumes, placement.Spec = slices.Clone(placement.Volumes), slices.Clone(placement.Spec)
	whole := structs.Plan{Stop: p.plan.Stop, Place: append(p.plan.Place, placement)}
	step := structs.Plan{Place: []structs.Placement{placement}}
	return p.grow(whole, step, 1+len(placement.Volumes), []string{placement.Allocation.ID})
}

// grow makes whole the plan, if step is accepted after the plan so far. The step has a
// size of added, and names the allocations.
func (p *Planner) grow(whole, step structs.Plan, added int, allocations []string) error {
	// Only these two faults can be in the whole and not in the step.
	if p.size+added > structs.MaxPlanSize || slices.ContainsFunc(allocations, func(id string) bool { return p.named[id] }) {
		if err := whole.Validate(); err != nil {
			return err
		}
	}
	planned, err := p.planned.Try(step)
	if err != nil {
		return err
	}
	p.plan, p.planned, p.size = whole, planned, p.size+added
	if p.named == nil {
		p.named = map[string]bool{}
	}
	for _, id := range allocations {
		p.named[id] = true
	}
	return nil
}

// Plan returns the command that commits all stops and placements, or none.
func (p *Planner) Plan() structs.Plan {
	return structs.Plan{Stop: slices.Clone(p.plan.Stop), Place: slices.Clone(p.plan.Place)}
}

// Check judges a new allocation on the node that it names. The allocation needs
// no ID yet. The error is for a malformed placement only.
func (p *Planner) Check(placement structs.Placement) (Verdict, error) {
	node := placement.Allocation.Node
	r, err := p.resolve(placement)
	if err != nil {
		return Verdict{}, err
	}
	verdict, _ := r.judge(node, r.viewer.T.Node(node))
	return verdict, nil
}

// Rank judges a new allocation on every node, whichever it names, and returns
// the verdicts best first. Of the feasible nodes, those come last whose calls to the
// plugin keep failing. Those that have more of the volumes attached already, and in
// good order, come first, even if a claim would wait there; then ready before waiting.
// A disk that is yet to be made prefers its source's topology, and then more room.
// Node IDs break the ties that are left. The error is for a malformed placement only.
func (p *Planner) Rank(placement structs.Placement) ([]Verdict, error) {
	placement.Allocation.Node = "any"
	r, err := p.resolve(placement)
	if err != nil {
		return nil, err
	}
	return r.rank(), nil
}

// Changed returns a channel that is closed once a verdict for the placement may
// differ from this planner's, which includes the arrival of a missing volume.
// When ctx ends, the watch is dropped and the channel stays open.
func (p *Planner) Changed(ctx context.Context, placement structs.Placement) <-chan struct{} {
	volumes := make([]structs.VolumeKey, len(placement.Volumes))
	for i, r := range placement.Volumes {
		volumes[i] = r.Key(placement.Allocation)
	}
	if p.planned == p.base || len(volumes) == 0 {
		return p.base.Changed(ctx, volumes...)
	}
	t := tables.Of(p.base) // the plan so far may take any number of a node's slots
	return t.Watch(ctx, t.TopicsOf(volumes, tables.ManySlots)...)
}

func (p *Planner) resolve(placement structs.Placement) (*request, error) {
	placement.Allocation.ID = "new"
	plan := structs.Plan{Place: []structs.Placement{placement}}
	if err := plan.Validate(); err != nil {
		return nil, err
	}
	snap := p.planned
	r := &request{refusal: command.CheckLevel(tables.Of(snap).Format(), []structs.Command{plan})}
	for _, create := range admission.Creates(tables.Of(snap), placement.Allocation, placement.Volumes) {
		created, err := snap.Try(create)
		if refusal, refused := errors.AsType[*structs.Refusal](err); refused {
			r.refusal = cmp.Or(r.refusal, refusal)
			break
		}
		snap = created
	}
	t := tables.Of(snap)
	r.viewer = explain.Viewer{T: t, Now: tables.At(p.base.Time())}
	for _, volume := range placement.Volumes {
		r.demands = append(r.demands, admission.Resolve(t, placement.Allocation, volume))
	}
	return r, nil
}
