package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/volclaim/volclaim/structs"
)

// storage stands in for the drivers of package csi. It does all it is asked, and
// notes what would have damaged a real disk.
type storage struct {
	mu       sync.Mutex
	attached map[string]string // disk → node
	mounted  map[mount]string  // → disk
	writing  map[string]mount  // by task
	damage   []error
}

type mount struct{ node, path string }

func newStorage() *storage {
	return &storage{attached: map[string]string{}, mounted: map[mount]string{}, writing: map[string]mount{}}
}

func (s *storage) forbid(happened bool, what string, names ...string) {
	if happened {
		s.damage = append(s.damage, fmt.Errorf("%s: %q", what, names))
	}
}

func (s *storage) Attach(_ context.Context, r structs.ControllerRequest) (structs.AttachResult, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	node, taken := s.attached[r.ExternalID]
	s.forbid(taken && node != r.Node, "attached to two nodes", r.ExternalID, node, r.Node)
	s.attached[r.ExternalID] = r.Node
	return structs.AttachResult{}, nil
}

func (s *storage) Detach(_ context.Context, r structs.ControllerRequest) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.attached[r.ExternalID] == r.Node {
		s.forbid(slices.Contains(slices.Collect(maps.Values(s.mounted)), r.ExternalID), "detached while mounted", r.ExternalID)
		delete(s.attached, r.ExternalID)
	}
	return nil
}

func (s *storage) Mount(_ context.Context, r structs.NodeRequest) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.forbid(s.attached[r.ExternalID] != r.Node, "mounted while not attached", r.ExternalID, r.Node)
	at := mount{r.Node, r.TargetPath}
	for other, disk := range s.mounted {
		s.forbid(disk == r.ExternalID && other != at, "mounted twice", disk, other.path, at.path)
	}
	s.mounted[at] = r.ExternalID
	return nil
}

func (s *storage) Unmount(_ context.Context, r structs.NodeRequest) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	at := mount{r.Node, r.TargetPath}
	for task, used := range s.writing {
		s.forbid(used == at, "unmounted beneath a task", r.ExternalID, task)
	}
	delete(s.mounted, at)
	return nil
}

// The plugin does not stage, so these are never called.
func (*storage) Stage(context.Context, structs.NodeRequest) error   { return errors.ErrUnsupported }
func (*storage) Unstage(context.Context, structs.NodeRequest) error { return errors.ErrUnsupported }

// mountByHand does what the orchestrator did before it had volclaim.
func (s *storage) mountByHand(disk, node, path string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.attached[disk], s.mounted[mount{node, path}] = node, disk
}

func (s *storage) startWriting(task, node, path string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.forbid(s.mounted[mount{node, path}] == "", "started without its mount", task, path)
	s.writing[task] = mount{node, path}
}

// pathOf returns where a task writes, as its agent would know.
func (s *storage) pathOf(task string) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.writing[task].path
}

func (s *storage) stopWriting(task string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.writing, task)
}

// check wants no damage, and the disks that are given, by task, to be all there is.
func (s *storage) check(disks map[string]string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	used := map[string]string{}
	for task, at := range s.writing {
		used[task] = s.mounted[at]
	}
	if !maps.Equal(used, disks) || len(s.mounted) != len(disks) || len(s.attached) != len(disks) {
		return fmt.Errorf("storage has %v attached, %v mounted and %v in use; want %v", s.attached, s.mounted, used, disks)
	}
	return errors.Join(s.damage...)
}
