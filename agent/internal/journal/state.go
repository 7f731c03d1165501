package journal

import (
	"cmp"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/volclaim/volclaim/internal/agents/link"
	"github.com/volclaim/volclaim/internal/agents/machine"
	"github.com/volclaim/volclaim/structs"
)

// State is what the journal holds.
type State struct {
	Header

	// mounts holds, by path, every stage and mount that may exist.
	//
	// Invariant: an entry is written before the call that makes it is sent, and
	// stays until the opposite call has succeeded.
	mounts map[string]*Mount

	// calls holds the calls that may still take effect.
	//
	// Invariant: a call is written before it is sent, or else the file is marked as stale.
	// It stays until the plugin has answered it or its settle time is over.
	calls map[uint64]*Call

	// Strangers are the paths beneath the mount root that lead to a volume, and have no entry.
	// There can be some only if the journal is Partial. Each agent looks for them anew.
	Strangers []string

	changes record // since the last was written
}

// Header is the part of the state that every record repeats.
type Header struct {
	Version int    `json:"version"`
	BootID  string `json:"boot_id"`

	// Partial says that the journal was begun during this boot, or that another agent has served the node meanwhile. It may lack mounts.
	Partial bool `json:"partial,omitempty"`

	// FirstSerial is the ID of the first attachment for which the calls are known to
	// be complete. It is zero until a hub has said what that is.
	FirstSerial uint64 `json:"first_serial,omitempty"`

	// Seen is the furthest that a leader has said the log to have come.
	Seen link.Position `json:"seen,omitzero"`

	// Armed says that the watchdog may be running.
	//
	// Invariant: it is written before the watchdog starts. Otherwise a restarted
	// agent would not know to stop it, and the machine would be reset for nothing.
	Armed bool `json:"armed,omitempty"`

	// MountRoots are those that the agent has been started with, the latest last.
	MountRoots []string `json:"mount_roots,omitempty"`

	LastCall uint64 `json:"last_call,omitempty"`
}

// record is one line of the file. An entry that is nil was removed. Entries are
// shared with the state, and so are replaced, never changed.
type record struct {
	Header
	Mounts map[string]*Mount `json:"mounts,omitempty"`
	Calls  map[uint64]*Call  `json:"calls,omitempty"`
}

// Mount is a volume at a target path, or at a staging path if Request has no target.
type Mount struct {
	// Request has no mount flags, which may hold a secret.
	Request structs.NodeRequest `json:"request"`

	Options

	// SettleTime is the plugin's, for the calls with which the agent undoes the mount by itself.
	SettleTime time.Duration `json:"settle_time"`

	// Ready says that the mount succeeded, and has not been lost or given up since.
	Ready bool `json:"ready,omitempty"`

	// Seen says that the mount has been found on the machine, and so must be from
	// then on. A stage may never be: a plugin is free to mount nothing there.
	Seen bool `json:"seen,omitempty"`

	// Made is what was found. Version 1 did not say, so there it is what is found next.
	Made []machine.Mount `json:"made,omitempty"`

	// Lost says that the mount has vanished or died, and must be undone before it is made again.
	Lost bool `json:"lost,omitempty"`

	// StopCause is set while the allocation has yet to be stopped for the loss of this mount.
	StopCause string `json:"stop_cause,omitempty"`

	// The rest is not written. Trouble is what the last check found wrong with a mount that is
	// still there, and Health what its plugin last said against it.
	Trouble, Health string `json:"-"`

	// Turn changes with each call that makes the mount, so that a check from before does not count.
	Turn uint64 `json:"-"`

	// Vacated says of a stage that nothing was using it when its last mount was undone.
	Vacated bool `json:"-"`
}

// Options are what a volume was set up with, beside the entry's request.
type Options struct {
	Topologies []structs.Topology `json:"topologies,omitempty"`

	// Flags are the mount flags, which are never written. The file only says whether there were any, and "ro" among them.
	Flags        structs.MountFlags `json:"-"`
	HadFlags     bool               `json:"had_flags,omitempty"`
	ReadOnlyFlag bool               `json:"read_only_flag,omitempty"`
}

// Path returns the path that r sets up or tears down.
func Path(r structs.NodeRequest) string { return cmp.Or(r.TargetPath, r.StagingPath) }

// Confirm records a call that has made the mount. If the lease ran out during
// the call, its allocation has yet to be stopped, and it is not ready.
func (m *Mount) Confirm(found []machine.Mount, trouble string) {
	m.Ready, m.Seen, m.Made, m.Lost, m.Trouble = m.StopCause == "", found != nil, found, false, trouble
	m.Turn = turns.Add(1)
}

var turns atomic.Uint64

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

	// Makes is set for a call that sets up: it is the path, or for an attach the external node ID. It is not written.
	Makes string `json:"-"`

	// began is on the monotonic clock, which does not outlast the process. A restart counts from then.
	began time.Time
}

func (c Call) settled() bool { return time.Since(c.began) > c.SettleTime }

// Writable reports whether a volume that is set up by r can be written to. A claim's
// own read-only flag does not count, since the stage beneath it is shared.
func Writable(r structs.NodeRequest) bool { return !r.Capability.Mode.ReaderOnly() }

func newState() State {
	return State{mounts: map[string]*Mount{}, calls: map[uint64]*Call{}, changes: noChanges()}
}

func noChanges() record { return record{Mounts: map[string]*Mount{}, Calls: map[uint64]*Call{}} }

func (s *State) apply(r record) {
	s.Header = r.Header
	for path, m := range r.Mounts {
		set(s.mounts, path, m)
	}
	for id, call := range r.Calls {
		if call != nil {
			call.began = time.Now()
		}
		set(s.calls, id, call)
	}
}

func set[K comparable, V any](entries map[K]*V, key K, value *V) {
	if value == nil {
		delete(entries, key)
	} else {
		entries[key] = value
	}
}

func (s *State) reboot(bootID string) {
	s.BootID, s.Partial, s.Armed = bootID, false, false
	for path := range s.mounts {
		s.Remove(path)
	}
	// A controller's call goes on in the storage backend, and a node's ends with the machine.
	for id, call := range s.calls {
		if !call.OnController {
			s.End(id)
		}
	}
}

func (s *State) whole() record {
	return record{s.Header, maps.Clone(s.mounts), maps.Clone(s.calls)}
}

func (s *State) takeChanges() record {
	for id, call := range s.calls {
		if call.settled() {
			s.End(id)
		}
	}
	taken := s.changes
	taken.Header, s.changes = s.Header, noChanges()
	return taken
}

// Begin adds a call, and returns the key by which to end it.
func (s *State) Begin(call Call) uint64 {
	s.LastCall++
	call.began = time.Now()
	s.calls[s.LastCall], s.changes.Calls[s.LastCall] = &call, &call
	return s.LastCall
}

// End removes a call that can have no further effect.
func (s *State) End(id uint64) {
	delete(s.calls, id)
	s.changes.Calls[id] = nil
}

// Mount returns the entry for a path.
func (s *State) Mount(path string) (_ Mount, ok bool) {
	if m := s.mounts[path]; m != nil {
		return *m, true
	}
	return Mount{}, false
}

// Paths returns the paths of the entries that match, in order. match must not change them.
func (s *State) Paths(match func(*Mount) bool) (found []string) {
	for path, m := range s.mounts {
		if match(m) {
			found = append(found, path)
		}
	}
	slices.Sort(found)
	return found
}

// Mounts returns the entries of [State.Paths].
func (s *State) Mounts(match func(*Mount) bool) (found []Mount) {
	for _, path := range s.Paths(match) {
		found = append(found, *s.mounts[path])
	}
	return found
}

// Put adds an entry, or replaces the one for its path.
func (s *State) Put(m Mount) {
	path := Path(m.Request)
	s.mounts[path], s.changes.Mounts[path] = &m, &m
}

// Change changes the entry for a path, if there is one.
func (s *State) Change(path string, change func(*Mount)) {
	if m, ok := s.Mount(path); ok {
		change(&m)
		s.Put(m)
	}
}

// SetVacated changes that field of a stage, if there is one. It costs no record.
func (s *State) SetVacated(path string, vacated bool) {
	if m, ok := s.Mount(path); ok {
		m.Vacated = vacated
		s.mounts[path] = &m
	}
}

// Remove removes the entry for a path.
func (s *State) Remove(path string) {
	delete(s.mounts, path)
	s.changes.Mounts[path] = nil
	s.Strangers = slices.DeleteFunc(slices.Clone(s.Strangers), func(stranger string) bool { return stranger == path })
}

// Unanswered reports whether a call that r asks about may still take effect.
func (s *State) Unanswered(r structs.TrackRequest) bool {
	for _, c := range s.calls {
		if c.Plugin == r.Plugin && c.ExternalID == r.ExternalID && c.ExternalNodeID == r.ExternalNodeID &&
			c.OnController == r.OnController && !c.settled() {
			return true
		}
	}
	return false
}

// MayLandUntil returns when no call of this process can still make something of a disk.
func (s *State) MayLandUntil(plugin, externalID, made string) (until time.Time) {
	for _, c := range s.calls {
		if end := c.began.Add(c.SettleTime); c.Plugin == plugin && c.ExternalID == externalID && c.Makes == made && end.After(until) {
			until = end
		}
	}
	return until
}

// AllAnswered reports whether no call may still take effect.
func (s *State) AllAnswered() bool {
	for _, c := range s.calls {
		if !c.settled() {
			return false
		}
	}
	return true
}

// MayWrite reports whether the machine has, or may yet get, a way to write to a volume.
func (s *State) MayWrite() bool {
	for _, m := range s.mounts {
		if Writable(m.Request) {
			return true
		}
	}
	for _, c := range s.calls {
		if c.Writable && !c.settled() {
			return true
		}
	}
	return len(s.Strangers) > 0
}
