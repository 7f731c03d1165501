package journal

import (
	"maps"
	"time"

	"github.com/volclaim/volclaim/structs"
)

// State is what the journal holds.
type State struct {
	Version int    `json:"version"`
	BootID  string `json:"boot_id"`

	// Partial says that the journal was begun during this boot, and may lack older mounts.
	Partial bool `json:"partial,omitempty"`

	// FirstSerial is the ID of the first attachment for which Calls is known to
	// be complete. It is zero until a hub has said what that is.
	FirstSerial uint64 `json:"first_serial,omitempty"`

	// Armed says that the watchdog may be running.
	//
	// Invariant: it is on disk before the watchdog starts. Otherwise a restarted
	// agent would not know to stop it, and the machine would be reset for nothing.
	Armed bool `json:"armed,omitempty"`

	// Mounts holds, by path, every stage and mount that may exist.
	//
	// Invariant: an entry is on disk before the call that makes it is sent, and
	// stays until the opposite call has succeeded.
	Mounts map[string]Mount `json:"mounts,omitempty"`

	// Calls holds the calls that may still take effect.
	//
	// Invariant: a call is on disk before it is sent, and stays until the plugin
	// has answered it or its settle time is over.
	Calls    map[uint64]Call `json:"calls,omitempty"`
	LastCall uint64          `json:"last_call,omitempty"`
}

// Mount is a volume at a target path, or at a staging path if Request has no target.
type Mount struct {
	// Request has no mount flags and no context, either of which may hold a secret.
	Request structs.NodeRequest `json:"request"`

	// SettleTime is the plugin's, for the calls with which the agent undoes the mount by itself.
	SettleTime time.Duration `json:"settle_time"`

	// Ready says that the mount succeeded, and was there when last looked for.
	Ready bool `json:"ready,omitempty"`

	// Seen says that the mount has been found on the machine, and so must be from
	// then on. A stage may never be: a plugin is free to mount nothing there.
	Seen bool `json:"seen,omitempty"`

	// StopCause is set while the allocation has yet to be stopped for the loss of this mount.
	StopCause string `json:"stop_cause,omitempty"`
}

// Withdraw ends the use of a mount. Its allocation, if it has one, has to be stopped.
func (m *Mount) Withdraw(cause string) {
	m.Ready = false
	if m.Request.TargetPath != "" && m.StopCause == "" {
		m.StopCause = cause
	}
}

// Call is a call that was sent to a plugin.
type Call struct {
	Plugin         string `json:"plugin"`
	ExternalID     string `json:"external_id"`
	ExternalNodeID string `json:"external_node_id"`
	OnController   bool   `json:"on_controller,omitempty"`

	// Writable marks a stage or a mount of a volume that can be written to.
	Writable bool `json:"writable,omitempty"`

	SettleTime time.Duration `json:"settle_time"`

	// began is on the monotonic clock, which does not outlast the process. A restart counts from then.
	began time.Time
}

func (c Call) settled() bool { return time.Since(c.began) > c.SettleTime }

// Writable reports whether a volume that is set up by r can be written to. A claim's
// own read-only flag does not count, since the stage beneath it is shared.
func Writable(r structs.NodeRequest) bool { return !r.Capability.Mode.ReaderOnly() }

func (s *State) resume() {
	if s.Mounts == nil {
		s.Mounts = map[string]Mount{}
	}
	if s.Calls == nil {
		s.Calls = map[uint64]Call{}
	}
	for id, call := range s.Calls {
		call.began = time.Now()
		s.Calls[id] = call
	}
}

func (s *State) forgetSettled() {
	maps.DeleteFunc(s.Calls, func(_ uint64, c Call) bool { return c.settled() })
}

// Begin adds a call, and returns its key in Calls.
func (s *State) Begin(call Call) uint64 {
	s.LastCall++
	call.began = time.Now()
	s.Calls[s.LastCall] = call
	return s.LastCall
}

// Change changes the mount at path, if there is one.
func (s *State) Change(path string, change func(*Mount)) {
	if m, ok := s.Mounts[path]; ok {
		change(&m)
		s.Mounts[path] = m
	}
}

// Unanswered reports whether a call that r asks about may still take effect.
func (s *State) Unanswered(r structs.TrackRequest) bool {
	for _, c := range s.Calls {
		if c.Plugin == r.Plugin && c.ExternalID == r.ExternalID && c.ExternalNodeID == r.ExternalNodeID &&
			c.OnController == r.OnController && !c.settled() {
			return true
		}
	}
	return false
}

// MayWrite reports whether the machine has, or may yet get, a way to write to a volume.
func (s *State) MayWrite() bool {
	for _, m := range s.Mounts {
		if Writable(m.Request) {
			return true
		}
	}
	for _, c := range s.Calls {
		if c.Writable && !c.settled() {
			return true
		}
	}
	return false
}
