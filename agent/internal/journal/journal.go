// Package journal keeps what an agent must remember across its own restart, in one
// JSON file: what it has mounted, and which calls a plugin has not answered.
package journal

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"sync"
)

const (
	fileName = "journal.json"
	version  = 1
)

// Journal is a [State] and its file. It is safe for concurrent use.
type Journal struct {
	dir *os.File // locked, so that no second agent uses it

	// mu is never held while the disk is waited for: the watchdog is fed by what the state says.
	mu      sync.Mutex
	state   State
	changes uint64

	writing sync.Mutex
	written uint64 // the number of changes that the file has
}

// Open reads the journal in dir, or begins one. It forgets what did not outlast a reboot.
func Open(dir, bootID string) (*Journal, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	handle, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	j := &Journal{dir: handle}
	if err := j.load(bootID); err != nil {
		return nil, errors.Join(err, handle.Close())
	}
	return j, nil
}

func (j *Journal) load(bootID string) error {
	if err := lock(j.dir); err != nil {
		return fmt.Errorf("cannot lock %q, which another agent may be using: %w", j.dir.Name(), err)
	}
	data, err := os.ReadFile(j.path())
	if errors.Is(err, fs.ErrNotExist) {
		j.state = State{Version: version, BootID: bootID, Partial: true}
	} else if err != nil {
		return err
	} else if err := json.Unmarshal(data, &j.state); err != nil {
		return fmt.Errorf("%q is damaged; remove it, and the agent learns its mounts from the servers again: %w", j.path(), err)
	}
	if j.state.Version != version {
		return fmt.Errorf("%q has version %d, and this release reads only version %d", j.path(), j.state.Version, version)
	}
	return j.Update(func(s *State) {
		if s.BootID != bootID {
			s.BootID, s.Partial, s.Armed, s.Mounts = bootID, false, false, nil
			// A controller's call goes on in the storage backend, and a node's ends with the machine.
			maps.DeleteFunc(s.Calls, func(_ uint64, c Call) bool { return !c.OnController })
		}
		s.resume()
	})
}

func (j *Journal) path() string { return filepath.Join(j.dir.Name(), fileName) }

// Close frees the directory.
func (j *Journal) Close() error { return j.dir.Close() }

// View returns what read makes of the state. read must neither change nor keep it.
func View[T any](j *Journal, read func(*State) T) T {
	j.mu.Lock()
	defer j.mu.Unlock()
	return read(&j.state)
}

// Update changes the state, and returns once the change is on disk. If that fails,
// the change holds in memory all the same, and is written with the next.
func (j *Journal) Update(change func(*State)) error {
	j.mu.Lock()
	change(&j.state)
	j.changes++
	mine := j.changes
	j.mu.Unlock()

	j.writing.Lock()
	defer j.writing.Unlock()
	if j.written >= mine {
		return nil // it went out with another's
	}
	j.mu.Lock()
	j.state.forgetSettled()
	data, err := json.Marshal(&j.state)
	included := j.changes
	j.mu.Unlock()
	if err == nil {
		err = j.replace(data)
	}
	if err != nil {
		return fmt.Errorf("cannot write the agent's journal: %w", err)
	}
	j.written = included
	return nil
}

// replace leaves either the old file or the new one, whenever the machine stops.
func (j *Journal) replace(data []byte) error {
	next, err := os.OpenFile(j.path()+".new", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = next.Write(data)
	if err := errors.Join(err, next.Sync(), next.Close()); err != nil {
		return err
	}
	if err := os.Rename(next.Name(), j.path()); err != nil {
		return err
	}
	return j.dir.Sync()
}
