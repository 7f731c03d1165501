package query

import (
	"time"

	"github.com/volclaim/volclaim/internal/core/explain"
	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/structs"
)

// State is a *state.Snapshot, which this package is beneath and cannot name.
type State interface {
	tables.Carrier
	Time() time.Time
}

func viewerOf(s State) explain.Viewer {
	return explain.Viewer{T: tables.Of(s), Now: tables.At(s.Time())}.Remembering()
}

// Counts has the sizes of a state.
type Counts struct {
	Claims   map[structs.ClaimState]int
	Nodes    map[structs.NodeStatus]int
	Findings int
}

// Count counts claims by state, nodes by status, and findings.
func Count(s State) Counts {
	t := tables.Of(s)
	counts := Counts{
		Claims: map[structs.ClaimState]int{
			structs.ClaimWaiting: t.Counts.Waiting, structs.ClaimStarting: t.Counts.Starting,
			structs.ClaimMounted: t.Counts.Mounted, structs.ClaimPast: t.Counts.Past,
		},
		Nodes:    map[structs.NodeStatus]int{structs.NodeReady: 0, structs.NodeDown: 0, structs.NodeFenced: 0},
		Findings: t.Counts.Findings,
	}
	for node := range t.Nodes().All {
		counts.Nodes[node.Status]++
	}
	return counts
}
