package watcher

import (
	"math"

	"github.com/volclaim/volclaim/internal/core/redact"
	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/internal/core/work"
	"github.com/volclaim/volclaim/structs"
)

// attempt describes a call for its result, the log and the metrics.
type attempt struct {
	record *record
	call   structs.Call
	claim  structs.ClaimKey
	began  moment
	last   *tables.Failure // of the attempt before, or nil

	// Those that do not apply are empty.
	plugin, controller, node string
	snapshot                 structs.SnapshotKey
	volume                   structs.VolumeKey
	flags                    structs.MountFlags // to keep out of the error
}

func attempts(f *tables.Failure) int {
	if f == nil {
		return 0
	}
	return f.Attempts
}

// conclude turns an answer into a result for the log, and starts the backoff.
func (w *Watcher) conclude(at attempt, a answer) work.Result {
	r := work.Result{Call: at.call, Claim: at.claim, Began: at.began.wall, Outcome: work.Unknown}
	if w.ctx.Err() != nil && a.err != nil {
		return r // the epoch is over, and the result goes nowhere
	}
	countCall(at.call, a.err != nil)
	w.noteAnswer(at, a)
	number := attempts(at.last) + 1
	if a.err == nil {
		r.Outcome = work.Succeeded
		if at.last != nil {
			w.logFailure(event{
				message: "a failing call has succeeded", recovered: true, plugin: at.plugin, call: at.call,
				details: append(at.subject(), "attempt", number),
			})
		}
		return r
	}

	switch {
	case a.is(structs.ErrFinished):
		r.Outcome = work.Finished
	case a.is(structs.ErrNoEffect):
		r.Outcome = work.Refused
	}
	r.NotFound, r.Controller = a.is(structs.ErrNotFound), at.controller

	if t, err := w.read(); err == nil && at.call == structs.CallCreate {
		r.Full = a.is(structs.ErrFull) && t.Format().KnowsLocalDisks()
	}

	doublings := number
	if a.is(structs.ErrPermanent) {
		doublings = math.MaxInt
		t, err := w.read()
		r.Permanent = err == nil && t.Format().MendsAtOnce() && (work.KindOf(at.call).AtSite() || at.call == structs.CallModify)
	}
	now, delay := w.clock.now(), w.pacing.delay(doublings)
	r.NextTry = now.wall.Add(delay)
	at.record.timerEnds(timerID{work.Backoff, at.call, at.claim}, r.NextTry, delay, now) // starts it

	r.Error = redact.Text(a.err.Message, nil, at.flags)
	w.logFailure(event{
		message: "a call failed", plugin: at.plugin, call: at.call, cause: r.Error,
		details: append(at.subject(), "attempt", number, "error", r.Error, "retry_in", delay),
	})
	return r
}

// staleTurn is a turn that no record has. A checkpoint that quotes it moves a
// deadline, and does nothing else.
const staleTurn = math.MaxUint64

// lateResult is for a call that has returned long after it was reported as unanswered.
// It may have taken effect just now, so it is reported again, as a call that began at a
// time which makes it time out only now.
func (at attempt) lateResult(began moment) *work.Result {
	return &work.Result{
		Call: at.call, Claim: at.claim, Outcome: work.Unknown, Began: began.wall,
		Error: "the call returned long after its timeout",
	}
}

// subject returns the attributes of a log line that say which call it is about.
func (at attempt) subject() []any {
	attributes := []any{"call", string(at.call)}
	if at.node != "" {
		attributes = append(attributes, "node", at.node)
	}
	if at.volume.ID != "" {
		attributes = append(attributes, "volume", at.volume.String())
	}
	if at.snapshot.ID != "" {
		attributes = append(attributes, "snapshot", at.snapshot.String())
	}
	return attributes
}
