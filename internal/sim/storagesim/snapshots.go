package storagesim

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/volclaim/volclaim/structs"
)

type snapshot struct {
	key     Disk
	name    string
	home    string
	bytes   int64
	readyAt time.Time
}

func (s *Storage) snapshot(key Disk) *snapshot {
	for _, snap := range s.snapshots {
		if snap.key == key {
			return snap
		}
	}
	return nil
}

// CreateSnapshot implements [structs.Snapshotter].
func (s *Storage) CreateSnapshot(ctx context.Context, r structs.CreateSnapshotRequest) (structs.CreateSnapshotResult, error) {
	req := pluginRequest(r.PluginRequest, r.SourceVolume)
	req.copies = s.copying(r.Name, r.SourceVolume)
	var result structs.CreateSnapshotResult
	err := s.serve(ctx, structs.CallSnapshot, req, func(c *call) error {
		asked := fmt.Sprint(r.Plugin, r.SourceVolume, r.Parameters)
		source, plugin, now := s.disk(c.disk), s.plugin(r.Plugin), s.cfg.Clock.Now()
		_, exists := s.made[r.Name]
		switch {
		case exists:
			if err := s.checkRepeat(c, r.Name, asked); err != nil {
				return err
			}
		case !plugin.Features.Snapshot:
			return s.violate(c, "the plugin has no such verb")
		case source.deleted || !knows(r.Controller, source.home):
			return notFound("source volume")
		default:
			key := s.mint("snapshot", r.Plugin, r.Name, asked)
			s.snapshots = append(s.snapshots, &snapshot{key, r.Name, source.home, source.bytes, now.Add(plugin.SnapshotTime)})
		}
		snap := s.snapshot(s.made[r.Name])
		result = structs.CreateSnapshotResult{ExternalID: snap.key.ExternalID, Bytes: snap.bytes, Ready: !now.Before(snap.readyAt)}
		return nil
	})
	if err != nil {
		return structs.CreateSnapshotResult{}, err
	}
	return result, nil
}

// DeleteSnapshot implements [structs.Snapshotter].
func (s *Storage) DeleteSnapshot(ctx context.Context, r structs.DeleteRequest) error {
	return s.serve(ctx, structs.CallDeleteSnapshot, pluginRequest(r.PluginRequest, r.ExternalID), func(c *call) error {
		if err := s.checkNotCopied(c); err != nil {
			return err
		}
		if snap := s.snapshot(c.disk); snap != nil && knows(r.Controller, snap.home) {
			s.destroySnapshot(c.disk)
		}
		return nil
	})
}

// destroySnapshot reports whether there was such a snapshot.
func (s *Storage) destroySnapshot(key Disk) bool {
	snap := s.snapshot(key)
	if snap == nil {
		return false
	}
	delete(s.made, snap.name)
	s.snapshots = slices.DeleteFunc(s.snapshots, func(other *snapshot) bool { return other == snap })
	return true
}

// SetSnapshot says that a snapshot exists and is ready.
func (s *Storage) SetSnapshot(key Disk, bytes int64) {
	defer s.lock()()
	if s.snapshot(key) == nil {
		s.snapshots = append(s.snapshots, &snapshot{key: key, bytes: cmp.Or(bytes, defaultBytes)})
	}
}
