package query

import (
	"time"

	"github.com/volclaim/volclaim/internal/core/explain"
	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/internal/core/work"
	"github.com/volclaim/volclaim/structs"
)

// Backlog describes what is unfinished. The watcher's gauges and the admin handler's both
// come from it, so they agree. A claim's age is the time since its state last changed.
type Backlog struct {
	// Blocked counts the claims that have a blocker, by its root obstacle.
	Blocked map[structs.Obstacle]int

	// OldestBlocked is the age of the oldest of them, whatever its state.
	OldestBlocked time.Duration

	// OldestPast is the age of the oldest past claim, blocked or not.
	OldestPast time.Duration

	// Operations counts the provisioning calls that have yet to succeed.
	// OldestOperation is how long ago the oldest was asked for.
	Operations      map[structs.Call]int
	OldestOperation time.Duration

	// Findings counts the ways in which storage differs from the records.
	Findings map[structs.FindingKind]int
}

// BacklogOf sums up a state as of its own time.
func BacklogOf(s State) Backlog { return MeasureBacklog(tables.Of(s), tables.At(s.Time())) }

// MeasureBacklog sums up a state as of now. It reads next to nothing if nothing waits.
func MeasureBacklog(t *tables.Tables, now tables.Time) Backlog {
	sum := Backlog{Blocked: map[structs.Obstacle]int{}, Operations: map[structs.Call]int{}, Findings: map[structs.FindingKind]int{}}
	viewer := explain.Viewer{T: t, Now: now}.Remembering()
	add := func(c *tables.Claim) {
		age := time.Duration(now - c.Since)
		if c.Standing == tables.Past {
			sum.OldestPast = max(sum.OldestPast, age)
		}
		if blocker := viewer.Claim(c).Blocker; blocker != nil {
			sum.Blocked[blocker.Root().Obstacle]++
			sum.OldestBlocked = max(sum.OldestBlocked, age)
		}
	}

	for site := range t.Unfinished().All {
		for _, c := range work.NewSurvey(t, site).List(tables.UnfinishedClasses...) {
			add(c)
		}
		if site.ExpandTo != 0 {
			sum.Operations[structs.CallNodeExpand]++
		}
	}
	for r := range t.UnfinishedResources().All {
		if call := work.NextOperation(t, r).Call; call != "" {
			sum.Operations[call]++
			sum.OldestOperation = max(sum.OldestOperation, time.Duration(now-r.Since))
		}
	}
	for f := range t.Findings().All {
		sum.Findings[f.Kind]++
	}

	// A claim that has not started has no site, and no index lists those alone.
	unseen := t.Counts.Waiting
	for c := range t.Claims().All {
		if unseen == 0 {
			break
		}
		if c.State() == structs.ClaimWaiting {
			unseen--
			add(c)
		}
	}
	return sum
}
