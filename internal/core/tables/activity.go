package tables

import (
	"sync/atomic"

	"github.com/volclaim/volclaim/structs"
)

// Activity is what the watcher of this process knows and the log does not. It
// makes the leader's explanations more exact, and no rule may depend on it.
// Its methods are safe for concurrent use.
type Activity interface {
	AtSite(SiteKey) CallActivity
	AtResource(ResourceKey) CallActivity
	LastAudit(plugin string) structs.Audit
}

// CallState says where the watcher is with a call.
type CallState uint8

// The states of a call.
const (
	NoCall      CallState = iota // the watcher has nothing to add
	CallQueued                   // it waits for other calls to end
	CallDelayed                  // it waits until NextTry
	CallRunning
	CallOverdue // it still runs, although its context has ended
)

// CallActivity describes the call that the watcher is making, or wants to.
type CallActivity struct {
	State CallState
	Call  structs.Call

	// Since is when it came into this state, and NextTry is set for [CallDelayed].
	// Both are on the wall clock as it reads now.
	Since, NextTry Time
}

// ActivitySlot holds a store's [Activity], from one watcher to the next. The
// zero value is empty.
type ActivitySlot struct{ activity atomic.Pointer[Activity] }

// Activity returns what was last set, or nil.
func (s *ActivitySlot) Activity() Activity {
	if a := s.activity.Load(); a != nil {
		return *a
	}
	return nil
}

// SetActivity fills the slot.
func (s *ActivitySlot) SetActivity(a Activity) { s.activity.Store(&a) }
