package watcher

import (
	"cmp"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/internal/core/work"
	"github.com/volclaim/volclaim/structs"
)

const (
	// localAttempts is how many attempts go to the controller on the attachment's
	// own node before any other is tried.
	localAttempts = 3

	// stayAttempts is how often in a row a controller that does not answer is called
	// before another gets a try.
	stayAttempts = 10
)

// failedCall is what is known of a key's last call, if that failed.
type failedCall struct {
	controller string // empty for a call to a node

	// unanswered counts the calls in a row that this controller has left pending.
	unanswered int

	// turn is the last controller that was called because it was the next one.
	turn string
}

// chooseController returns the controller for a call about a disk that concerns a node, which
// may be empty. The disk's home must have no obstacle. failure may be nil.
func (r *record) chooseController(t *tables.Tables, home work.Home, node string, failure *tables.Failure) string {
	near := func() (ids []string) {
		for _, c := range home.Controllers() {
			ids = append(ids, c.ID)
		}
		return ids
	}
	if home.Local {
		if ids := near(); len(ids) > 0 { // no other knows of the disk
			return ids[attempts(failure)%len(ids)]
		}
	}

	plugin, last := home.Plugin, r.lastCall
	if last == (failedCall{}) && failure != nil {
		last.controller = failure.Controller // an earlier leader's choice
		if failure.Unanswered {
			last.unanswered = 1
		}
	}

	// A controller that has not answered alone knows of the call that is pending.
	givenUp := last.unanswered >= stayAttempts
	if last.unanswered > 0 && !givenUp && t.Serves(t.Controller(plugin, last.controller)) {
		return last.controller
	}

	// One on the node, or else in the disk's topology, may be the only one that can serve
	// it. So it has every other attempt even when it keeps failing.
	if n := attempts(failure); !givenUp && (n < localAttempts || n%2 == 0) {
		if own := home.ControllerOn(node); own != nil {
			return own.ID
		}
		if ids := near(); len(ids) > 0 {
			return ids[n%len(ids)]
		}
	}

	last.turn = t.NextController(plugin, cmp.Or(last.turn, last.controller)).ID
	r.lastCall = last
	return last.turn
}

// noteAnswer takes in how a call ended.
func (w *Watcher) noteAnswer(at attempt, a answer) {
	last := &at.record.lastCall
	if a.err == nil {
		*last = failedCall{}
		return
	}
	if at.controller != last.controller {
		last.controller, last.unanswered = at.controller, 0
	}
	busy := a.is(structs.ErrBusy)
	switch {
	case a.timedOut:
		last.unanswered++
	case busy && last.unanswered > 0:
		last.unanswered++ // with this very key's last call, which says nothing of others
	case busy && work.KindOf(at.call).Subject == work.SiteAttach:
		w.pacing.noteBusy(at.plugin, w.clock.now().steady)
	default:
		last.unanswered = 0
	}
}

// timedOut reports whether the key's last call did.
func (r *record) timedOut() bool { return r.lastCall.unanswered > 0 }
