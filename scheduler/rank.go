package scheduler

import (
	"slices"

	"github.com/volclaim/volclaim/internal/core/admission"
	"github.com/volclaim/volclaim/internal/core/tables"
)

// fits lists the fits from the worst up.
var fits = [...]Fit{Infeasible, Waiting, Ready}

// score orders nodes; greater is better.
func (r *request) score(n *tables.Node) uint16 {
	v, attached := r.judge(n.Ref.ID, n)
	return uint16(attached*len(fits) + slices.Index(fits[:], v.Fit))
}

// rank judges every node. There are thousands of nodes and few scores, so it
// sorts by counting. Each loop is kept short, which lets the processor fetch
// many rows at once.
func (r *request) rank() []Verdict {
	t := r.viewer.T
	nodes := t.Nodes().AppendTo(make([]*tables.Node, 0, t.Counts.Nodes))
	scores := r.scores(nodes)

	ahead := make([]int, (len(r.demands)+1)*len(fits)) // of the first node with each score
	for _, score := range scores {
		ahead[score]++
	}
	better := 0
	for score, count := range slices.Backward(ahead) {
		ahead[score], better = better, better+count
	}
	verdicts := make([]Verdict, len(nodes))
	for i, score := range scores {
		verdicts[ahead[score]] = Verdict{Node: nodes[i].Ref.ID, Fit: fits[int(score)%len(fits)], request: r}
		ahead[score]++
	}
	r.refine(verdicts)
	return verdicts
}

// scores judges one node of each group, and all that are like no other.
func (r *request) scores(nodes []*tables.Node) []uint16 {
	groups, groupOf := admission.Prepare(r.demands), make([]admission.Group, len(nodes))
	for i, n := range nodes {
		groupOf[i] = groups.Of(n)
	}
	var known [admission.Groups]bool
	var scoreOf [admission.Groups]uint16
	scores := make([]uint16, len(nodes))
	for i, group := range groupOf {
		if !known[group] {
			scoreOf[group], known[group] = r.score(nodes[i]), group != admission.NoGroup
		}
		scores[i] = scoreOf[group]
	}
	return scores
}
