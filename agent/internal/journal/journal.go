// Package journal keeps what an agent must remember across its own restart: who it
// is, what it has mounted, and which calls a plugin has not answered.
//
// The file is a series of JSON objects, one to a line. The first is a whole [State],
// and each later one has what changed. Zero bytes follow, as room for more, so that
// there is some when the disk is full. Version 1 had the first object only.
package journal

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"sync"

	"github.com/volclaim/volclaim/internal/agents/machine"
)

const (
	fileName = "journal.json"
	version  = 2

	// staleName is what the file is called once a change could not be written to it.
	// That tells the next agent, and takes no room.
	staleName = "journal.stale.json"

	// leastRoom is kept free in the file, beside as much as the state itself takes.
	leastRoom = 64 << 10
)

// Journal is a [State] and its file. It is safe for concurrent use.
type Journal struct {
	dir  machine.Dir
	lost bool

	rebooted bool
	lastBoot []Mount

	// mu is never held while the disk is waited for: the watchdog is fed by what the state says.
	mu    sync.Mutex
	state State
	noted bool // the state has a change that nobody is writing

	writing sync.Mutex
	// The file has size bytes, and the next record goes at end. Beyond renewAt it is written anew.
	// All are zero while the file lacks a change.
	end, renewAt, size int
}

// Open reads the journal in dir, or begins one. It forgets what did not outlast a reboot,
// unless bootID is empty. It succeeds on a full disk.
func Open(dir machine.Dir, bootID string) (*Journal, error) {
	j := &Journal{dir: dir, state: newState()}
	whole, err := j.read(fileName)
	if errors.Is(err, fs.ErrNotExist) {
		_, err = j.read(staleName)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	if !whole {
		j.end, j.size = 0, 0
	}
	j.state.Version = version
	if bootID != "" && j.state.BootID != bootID {
		j.rebooted, j.lastBoot = j.state.BootID != "", j.state.Mounts(func(*Mount) bool { return true })
		j.state.reboot(bootID)
	}
	// If nothing can be written, the last agent may not have been able to say that it could not.
	j.lost = !whole || j.renew() != nil && j.carryOn() != nil
	if j.lost {
		j.state.Partial, j.state.FirstSerial = true, 0
		_ = j.flush(true) // each later change tries again
	}
	return j, nil
}

// read reports whether the file has every change that was made.
func (j *Journal) read(name string) (whole bool, _ error) {
	data, err := j.dir.Read(name)
	if err != nil {
		return false, err
	}
	j.size = len(data)
	records := json.NewDecoder(bytes.NewReader(bytes.TrimRight(data, "\x00")))
	for first := true; ; first = false {
		var r record
		switch err := records.Decode(&r); {
		case first && err != nil:
			return false, fmt.Errorf("%s is damaged; remove it, and the agent learns its mounts from the servers again: %w", name, err)
		case first && (r.Version < 1 || r.Version > version):
			return false, fmt.Errorf("%s has version %d, and this release reads only up to version %d", name, r.Version, version)
		case err != nil:
			// Nothing was done on the strength of a last record that was cut short.
			return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF), nil
		}
		j.state.apply(r)
		j.end = int(records.InputOffset())
		if bytes.HasPrefix(data[j.end:], []byte("\n")) {
			j.end++
		}
	}
}

// carryOn goes on in the room that the file has left, where there is none for a new file.
func (j *Journal) carryOn() error {
	// This wipes a record that was cut short.
	if j.dir.Overwrite(fileName, j.end, make([]byte, j.size-j.end), false) != nil {
		j.end, j.size = 0, 0
	}
	return j.flush(true)
}

// Lost reports whether Open found no journal, or one that may lack changes.
func (j *Journal) Lost() bool { return j.lost }

// LastBoot says whether the machine is known to have started again, and which mounts Open has therefore forgotten.
func (j *Journal) LastBoot() (_ []Mount, rebooted bool) { return j.lastBoot, j.rebooted }

// View returns what read makes of the state. read must neither change nor keep it.
func View[T any](j *Journal, read func(*State) T) T {
	j.mu.Lock()
	defer j.mu.Unlock()
	return read(&j.state)
}

// Update changes the state, and returns once the change would outlast this process. That
// is enough for a mount, which does not outlast the machine. If it fails, the change holds
// in memory all the same, and the next agent knows that the file lacks something.
func (j *Journal) Update(change func(*State)) error { return j.update(change, false) }

// UpdateDurably is Update for a change that must outlast a reboot too.
func (j *Journal) UpdateDurably(change func(*State)) error { return j.update(change, true) }

// Note changes the state and does not wait for the disk. The change goes out with the next, or with [Journal.WriteNotes].
func (j *Journal) Note(change func(*State)) {
	j.mu.Lock()
	defer j.mu.Unlock()
	change(&j.state)
	j.noted = true
}

// WriteNotes writes what was noted since the last record, if anything.
func (j *Journal) WriteNotes() {
	if View(j, func(*State) bool { return j.noted }) {
		_ = j.Update(func(*State) {}) // nothing depends on a note
	}
}

func (j *Journal) update(change func(*State), durable bool) error {
	j.mu.Lock()
	change(&j.state)
	j.mu.Unlock()
	j.writing.Lock()
	defer j.writing.Unlock()
	if err := j.flush(durable); err != nil {
		return fmt.Errorf("cannot write the agent's journal: %w", err)
	}
	return nil
}

// flush writes all changes so far, as one record.
func (j *Journal) flush(durable bool) error {
	line := j.encode((*State).takeChanges)
	if j.end+len(line) <= j.size && j.dir.Overwrite(fileName, j.end, line, durable) == nil {
		j.end += len(line)
		if j.end > j.renewAt && j.renew() != nil {
			j.renewAt = (j.end + j.size) / 2 // the rest of the room is for times like these
		}
		return nil
	}
	err := j.renew()
	if err != nil {
		j.end, j.renewAt, j.size = 0, 0, 0
		_ = j.dir.Rename(fileName, staleName) // it may have that name already
	}
	return err
}

// renew replaces the file with one that begins with the present state.
func (j *Journal) renew() error {
	line := j.encode((*State).whole)
	room := leastRoom + len(line)
	if err := j.dir.Replace(fileName, append(line, make([]byte, 2*room)...)); err != nil {
		return err
	}
	if j.size == 0 {
		_ = j.dir.Remove(staleName) // if there is one
	}
	j.end, j.renewAt, j.size = len(line), len(line)+room, len(line)+2*room
	return nil
}

func (j *Journal) encode(take func(*State) record) []byte {
	j.mu.Lock()
	r := take(&j.state)
	j.noted = false
	j.mu.Unlock()
	line, _ := json.Marshal(r) // it has nothing that JSON cannot hold
	return append(line, '\n')
}
