package structs

import (
	"fmt"
	"time"
)

// SetCallTimeout says how long a call to a plugin may take. Zero goes back to the engine's limit.
// The plugin's settle time is then at least half as long again. It needs format level 3.
//
// A copy has this long too, but never less than its default of 20 minutes.
type SetCallTimeout struct {
	Plugin  string        `json:"plugin" cbor:"1,keyasint,omitempty"`
	Timeout time.Duration `json:"timeout,omitempty" cbor:"2,keyasint,omitempty"`
}

// MaxCallTimeout is the longest that any call may take.
const MaxCallTimeout = 24 * time.Hour

func (c SetCallTimeout) String() string {
	if c.Timeout == 0 {
		return fmt.Sprintf("plugin %q has the default call timeout", c.Plugin)
	}
	return fmt.Sprintf("plugin %q has a call timeout of %v", c.Plugin, c.Timeout)
}

// Validate implements [Command].
func (c SetCallTimeout) Validate() error {
	var f faults
	f.id("Plugin", c.Plugin)
	if c.Timeout > MaxCallTimeout {
		f.add("Timeout", fmt.Sprintf("is %v, over the limit of %v", c.Timeout, MaxCallTimeout))
	} else {
		f.policyTime("Timeout", c.Timeout)
	}
	return f.err("call timeout")
}
