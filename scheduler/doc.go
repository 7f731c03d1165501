// Package scheduler tells a host where an allocation's volumes can be used, and
// builds the plan that claims them.
//
// A [Planner] works on one snapshot of the store and runs the FSM's own
// admission code, so its plan is accepted unless the state changes first:
//
//	p := scheduler.NewPlanner(snap)
//	p.Stop("db-1") // its replacement may take its place
//	verdicts, err := p.Rank(placement)
//	...
//	if len(verdicts) == 0 || verdicts[0].Fit == scheduler.Infeasible {
//		select {
//		case <-p.Changed(ctx, placement):
//			return errTryAgain // on a new snapshot
//		case <-ctx.Done():
//			return ctx.Err()
//		}
//	}
//	placement.Allocation.Node = verdicts[0].Node
//	err = p.Place(placement)
//	...
//	_, err = engine.Apply(ctx, p.Plan())
package scheduler
