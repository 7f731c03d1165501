package storagesim

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/volclaim/volclaim/structs"
)

// Inventory implements [structs.Auditor]. It lists the disks that were made, used
// or named to [Storage.SetVolume]. It is not counted, and never fails.
func (s *Storage) Inventory(_ context.Context, r structs.PluginRequest) (structs.Inventory, error) {
	defer s.lock()()
	inventory := structs.Inventory{ListsAttachments: s.plugin(r.Plugin).Attach}
	for _, key := range slices.SortedFunc(maps.Keys(s.disks), compareDisks) {
		d := s.disks[key]
		if key.Plugin != r.Plugin || d.deleted || !knows(r.Controller, d.home) {
			continue
		}
		item := structs.InventoryItem{ExternalID: key.ExternalID}
		if d.name != "" {
			item.Labels = []string{d.name}
		}
		for e := range d.of(structs.CallAttach) {
			item.AttachedTo = append(item.AttachedTo, e.machine)
		}
		inventory.Disks = append(inventory.Disks, item)
	}
	for _, snap := range s.snapshots {
		if snap.key.Plugin == r.Plugin && knows(r.Controller, snap.home) {
			inventory.Snapshots = append(inventory.Snapshots, structs.InventoryItem{ExternalID: snap.key.ExternalID, Labels: []string{snap.name}})
		}
	}
	return inventory, nil
}

// CallsFinished implements [structs.CallTracker], for a plugin whose [Behavior] says so.
func (s *Storage) CallsFinished(_ context.Context, r structs.TrackRequest) (bool, error) {
	defer s.lock()()
	if !s.plugin(r.Plugin).TracksCalls {
		return false, fmt.Errorf("%w: %w", errors.ErrUnsupported, structs.ErrNoEffect)
	}
	if !r.OnController && s.node(r.Node).known(r.ExternalNodeID).status != structs.NodeReady {
		return false, fmt.Errorf("%w: the node cannot be reached", structs.ErrNoEffect)
	}
	return !slices.ContainsFunc(s.underway, func(c *call) bool {
		return c.disk == Disk{r.Plugin, r.ExternalID} && c.machine == r.ExternalNodeID && c.onAttachment() == r.OnController && !c.lost
	}), nil
}

// EarlierCallsFinished implements [structs.EpochTracker], if every plugin's [Behavior] says
// so. It takes every call that is on its way for one of an earlier epoch.
func (s *Storage) EarlierCallsFinished(context.Context, uint64) (bool, error) {
	defer s.lock()()
	for _, p := range s.plugins {
		if !p.TracksCalls {
			return false, fmt.Errorf("%w: %w", errors.ErrUnsupported, structs.ErrNoEffect)
		}
	}
	return len(s.plugins) > 0 && len(s.underway) == 0, nil
}
