package main

import (
	"context"
	"errors"
	"sync"

	"github.com/volclaim/volclaim/structs"
)

// storage stands in for the drivers of package csi, with a plugin that only mounts.
type storage struct{ mounts sync.Map } // node, by path

func (s *storage) Mount(_ context.Context, r structs.NodeRequest) error {
	s.mounts.Store(r.TargetPath, r.Node)
	return nil
}

func (s *storage) Unmount(_ context.Context, r structs.NodeRequest) error {
	s.mounts.Delete(r.TargetPath)
	return nil
}

func (*storage) Stage(context.Context, structs.NodeRequest) error   { return errors.ErrUnsupported }
func (*storage) Unstage(context.Context, structs.NodeRequest) error { return errors.ErrUnsupported }
