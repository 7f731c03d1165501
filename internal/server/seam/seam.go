// Package seam lets the test kit and the fault tests reach under an engine or a watcher,
// without a field in its public configuration.
package seam

import (
	"context"
	"time"

	"github.com/volclaim/volclaim/state"
)

// Hooks replace parts of an engine. Each may be nil.
type Hooks struct {
	// Now is the wall clock. It dates entries and reads, and may step.
	Now func() time.Time

	// Await is called where the engine would block until the state has moved on
	// from seen. The engine looks again when it returns nil, and gives up otherwise.
	Await func(ctx context.Context, seen *state.Snapshot) error

	// Leadership returns the present watcher's epoch, and a context that lasts as
	// long as it does. It is for an engine whose watcher someone else runs.
	Leadership func() (ctx context.Context, epoch uint64)

	// WithTimeout makes the context of each of a watcher's calls.
	WithTimeout func(context.Context, time.Duration) (context.Context, context.CancelFunc)
}

// Seams lets a public configuration carry [Hooks] without exporting them: it
// embeds Seams under an unexported alias.
type Seams struct{ hooks *Hooks } // a pointer, so that the configuration stays comparable

func (s *Seams) carried() *Seams { return s }

// Carrier is a pointer to a configuration that embeds [Seams].
type Carrier interface{ carried() *Seams }

// Set gives a configuration its hooks.
func Set(config Carrier, hooks Hooks) { config.carried().hooks = &hooks }

// Of returns the hooks of a configuration, with the system's clock if it has no other.
func Of(config Carrier) Hooks {
	var hooks Hooks
	if set := config.carried().hooks; set != nil {
		hooks = *set
	}
	if hooks.Now == nil {
		hooks.Now = time.Now
	}
	if hooks.WithTimeout == nil {
		hooks.WithTimeout = context.WithTimeout
	}
	return hooks
}
