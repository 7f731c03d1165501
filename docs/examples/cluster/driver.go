package main

import (
	"context"
	"errors"
	"sync"

	"github.com/volclaim/volclaim/structs"
)

// mountTable stands in for the node driver of package csi, for a plugin that
// neither attaches nor stages.
type mountTable struct{ paths sync.Map }

func (m *mountTable) Mount(_ context.Context, r structs.NodeRequest) error {
	m.paths.Store(r.TargetPath, r.ExternalID)
	return nil
}

func (m *mountTable) Unmount(_ context.Context, r structs.NodeRequest) error {
	m.paths.Delete(r.TargetPath)
	return nil
}

func (*mountTable) Stage(context.Context, structs.NodeRequest) error   { return errors.ErrUnsupported }
func (*mountTable) Unstage(context.Context, structs.NodeRequest) error { return errors.ErrUnsupported }

func (m *mountTable) has(path string) bool {
	_, ok := m.paths.Load(path)
	return ok
}

func (m *mountTable) count() (n int) {
	for range m.paths.Range {
		n++
	}
	return n
}
