package hub

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/volclaim/volclaim/internal/agents/link"
	"github.com/volclaim/volclaim/internal/core/query"
	"github.com/volclaim/volclaim/structs"
)

// A stranger is a mount of which an agent knows only the path, as its journal was lost.
// This file is for those that the records have lost too.

// placeStrangers describes each stranger whose path shows its volume. Such a mount can hold its
// disk, and be cleaned up, like any other that the records lack.
//
// During a restore it places none: they may be in rightful use, by allocations that nobody can name.
func (m mountSync) placeStrangers(paths []string) (placed []link.ReportedMount, unknown []string) {
	node := m.hello.Node
	paths = slices.DeleteFunc(paths, func(path string) bool {
		isAt := func(r link.ReportedMount) bool {
			return r.TargetPath == path || r.StagingPath != "" && strings.HasPrefix(path+"/", r.StagingPath+"/")
		}
		return slices.ContainsFunc(m.reported, isAt) || query.PathOnRecord(m.now, node, path) || query.PathOnRecord(m.before, node, path)
	})
	if m.restoring() {
		return nil, paths
	}
	mounts, unknown := query.IdentifyMounts(m.now, node, paths)
	for _, r := range mounts {
		placed = append(placed, link.ReportedMount{MountRequest: link.MountRequest{NodeRequest: r}})
	}
	return placed, unknown
}

func (m mountSync) restoring() bool {
	maintenance, _ := m.now.Maintenance()
	return maintenance.Restore
}

// showUnknown keeps a finding that names the first of some paths, for as long as there is one. It then returns an error too.
func (m mountSync) showUnknown(paths []string) error {
	node, kind := m.hello.Node, structs.FindingUnknownMount
	if len(paths) == 0 {
		return m.epoch.show(m.ctx, node, kind, nil)
	}
	return errors.Join(
		fmt.Errorf("neither its agent nor the records know what is mounted at %.200q", paths[0]),
		m.epoch.show(m.ctx, node, kind, []query.Finding{{Kind: kind, Node: node, Detail: clip(paths[0])}}),
	)
}
