package watcher

import (
	"cmp"
	"maps"
	"slices"
	"sync"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/structs"
	"github.com/volclaim/volclaim/watcher/internal/queue"
)

// runningCalls are the calls of one store's watchers that have not returned. They
// outlast an epoch, since a driver may ignore its context. Such a call can take
// effect however old it is, so nothing else is done for its key until it returns.
type runningCalls struct {
	mu     sync.Mutex
	calls  map[key]*runningCall
	serial uint64
	queue  *queue.Queue[key] // of the newest watcher
}

type runningCall struct {
	call   structs.Call
	began  tables.Time
	serial uint64

	// overdue says that its job has stopped waiting for it, and awaited that a
	// watcher has to be told when it returns.
	overdue, awaited bool

	// These are set once an overdue call has returned, if the log has to hear of that.
	answer *answer
	late   lateReport
}

// announceTo has the keys of calls that return queued for a new watcher.
func (r *runningCalls) announceTo(q *queue.Queue[key]) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.queue = q
	q.Add(slices.SortedFunc(maps.Keys(r.calls), func(a, b key) int { return cmp.Compare(r.calls[a].serial, r.calls[b].serial) })...)
}

// begin reports false if the key has a call already, which only a deposed watcher can find.
func (r *runningCalls) begin(k key, call structs.Call, now tables.Time) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.calls[k] != nil {
		return false
	}
	r.serial++
	put(&r.calls, k, &runningCall{call: call, began: now, serial: r.serial})
	return true
}

// giveUp marks a call as overdue. It reports false if it has returned after all.
func (r *runningCalls) giveUp(k key, answered <-chan answer) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(answered) > 0 {
		return false
	}
	r.calls[k].overdue, r.calls[k].awaited = true, true
	return true
}

// end hands the answer to the call's job. If that has given up, it keeps the answer,
// for the newest watcher to report.
func (r *runningCalls) end(k key, a answer, answered chan<- answer, late lateReport) {
	r.mu.Lock()
	defer r.mu.Unlock()
	call := r.calls[k]
	if call.overdue && late != nil {
		call.answer, call.late = &a, late
	} else {
		delete(r.calls, k)
	}
	if call.awaited {
		r.queue.Add(k)
	}
	answered <- a
}

// await returns a key's call, if it has one, and has the key queued when it returns.
func (r *runningCalls) await(k key) (runningCall, bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	call := r.calls[k]
	if call == nil {
		return runningCall{}, false
	}
	call.awaited = true
	return *call, true
}

// forget drops a call whose answer a watcher has taken.
func (r *runningCalls) forget(k key) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if call := r.calls[k]; call != nil && call.answer != nil {
		delete(r.calls, k)
	}
}

func (r *runningCalls) get(k key) (runningCall, bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if call := r.calls[k]; call != nil {
		return *call, true
	}
	return runningCall{}, false
}

func (r *runningCalls) countOverdue() (n int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, call := range r.calls {
		if call.overdue && call.answer == nil {
			n++
		}
	}
	return n
}
