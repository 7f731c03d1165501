package agent

import (
	"cmp"
	"encoding/json"
	"errors"
	"io/fs"
	"log/slog"
	"maps"
	"sync"

	"github.com/volclaim/volclaim/internal/agents/link"
	"github.com/volclaim/volclaim/internal/agents/machine"
	"github.com/volclaim/volclaim/structs"
)

const statusesFile = "statuses.json"

// statuses holds the reports of allocations that the leader has not taken yet. It is safe for concurrent use.
type statuses struct {
	dir   machine.Dir
	log   *slog.Logger
	added chan struct{} // holds a token after an addition

	mu      sync.Mutex
	reports map[string]structs.AllocationStatus // by allocation
	closed  bool
	unsaved warner
}

func openStatuses(dir machine.Dir, log *slog.Logger) (*statuses, error) {
	s := &statuses{dir: dir, log: log, added: make(chan struct{}, 1), reports: map[string]structs.AllocationStatus{}}
	data, err := dir.Read(statusesFile)
	if errors.Is(err, fs.ErrNotExist) {
		return s, nil
	}
	if err != nil {
		return nil, err
	}
	var saved map[string]structs.AllocationStatus
	err = json.Unmarshal(data, &saved)
	for allocation, status := range saved {
		err = cmp.Or(err, link.StatusReport{Allocation: allocation, Status: status}.Validate())
	}
	if err != nil { // The agent must start all the same, as it has volumes to look after.
		log.Warn("the reports of allocations that were waiting for the leader are lost", "file", statusesFile, "error", err.Error())
		return s, nil
	}
	maps.Copy(s.reports, saved)
	return s, nil
}

func (s *statuses) pending() map[string]structs.AllocationStatus {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.reports)
}

func (s *statuses) add(allocation string, status structs.AllocationStatus) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return ErrClosed
	}
	if !s.reports[allocation].Ended() {
		s.reports[allocation] = status
		s.save()
	}
	select {
	case s.added <- struct{}{}:
	default:
	}
	return nil
}

// forget drops the reports that were delivered, but not later ones.
func (s *statuses) forget(delivered map[string]structs.AllocationStatus) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(delivered) > 0 {
		maps.DeleteFunc(s.reports, func(allocation string, status structs.AllocationStatus) bool { return delivered[allocation] == status })
		s.save()
	}
}

// save only warns of a failure: an allocation's end must reach the leader from a full disk too, as it releases volumes.
func (s *statuses) save() {
	data, err := json.Marshal(s.reports)
	if err == nil {
		err = s.dir.Replace(statusesFile, data)
	}
	s.unsaved.warn(s.log, "the reports of allocations cannot be saved, and would not outlast a restart", err)
}

func (s *statuses) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
}
