package scheduler

import (
	"fmt"

	"github.com/volclaim/volclaim/internal/core/admission"
	"github.com/volclaim/volclaim/internal/core/explain"
	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/structs"
)

// Fit says how an allocation would fare on a node.
type Fit string

// The fits.
const (
	Ready      Fit = "ready"      // every claim would start at once
	Waiting    Fit = "waiting"    // the plan would be accepted, and a claim would have to wait
	Infeasible Fit = "infeasible" // the plan would be refused, or the node takes no new allocation
)

// Verdict is the answer for one allocation on one node. Its details are worked
// out only when asked for, so judging thousands of nodes is cheap.
type Verdict struct {
	Node string
	Fit  Fit

	request *request
}

// request is a placement, resolved against one state.
type request struct {
	viewer  explain.Viewer
	demands []*admission.Demand

	// refusal is set if no node will do: the format level is too low, or a volume cannot be made from its class.
	refusal *structs.Refusal
}

// judge also returns how many of the volumes the node has attached already.
func (r *request) judge(id string, n *tables.Node) (v Verdict, attached int) {
	v = Verdict{Node: id, Fit: Infeasible, request: r}
	if r.refusal != nil || admission.Judge(r.demands, n).Reason() != "" {
		return v, 0
	}
	prediction := admission.Predict(r.demands, n)
	v.Fit = Ready
	if prediction.Demand != nil {
		v.Fit = Waiting
	}
	return v, prediction.Attached
}

func (v Verdict) node() *tables.Node { return v.request.viewer.T.Node(v.Node) }

// Refusal returns why the placement is infeasible: the typed reason, and a
// sentence that names the volume and the cause. It is nil for any other fit.
func (v Verdict) Refusal() *structs.Refusal {
	if v.request.refusal != nil {
		return new(*v.request.refusal)
	}
	return admission.Judge(v.request.demands, v.node()).Refusal(v.Node)
}

// Blocker returns what a claim would wait for. Its Root tells two seconds behind
// an unmount from days behind a dead node. It is nil for any fit but [Waiting].
func (v Verdict) Blocker() *structs.Blocker {
	if v.Fit != Waiting {
		return nil
	}
	p := admission.Predict(v.request.demands, v.node())
	b := v.request.viewer.Wait(p.Wait, p.Demand.Volume.Spec.Plugin, v.node())
	b.Message = fmt.Sprintf("Volume %q is not free yet. %s", p.Demand.Key, b.Message)
	return b
}

// String gives the fit and its cause.
func (v Verdict) String() string {
	text := fmt.Sprintf("%v on node %q", v.Fit, v.Node)
	if r := v.Refusal(); r != nil {
		return fmt.Sprintf("%s (%s): %s", text, r.Reason, r.Message)
	}
	if b := v.Blocker(); b != nil {
		return fmt.Sprintf("%s (%s): %s", text, b.Root().Obstacle, b)
	}
	return text
}
