package csi

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/volclaim/volclaim/structs"
)

const (
	// pageSize is asked for only if a list is too large for one answer. Some
	// plugins page wrongly, or not at all, when they are given a limit.
	pageSize = 500

	// These bound the work that a plugin with broken paging can cause.
	maxPages        = 100_000
	maxListAttempts = 3
)

// Inventory implements [structs.Auditor] with ListVolumes and ListSnapshots. Each
// list is sorted by external ID. If the instance is not a controller or cannot
// list volumes, the error wraps [errors.ErrUnsupported].
//
// Snapshots are left out if the plugin cannot list them, or not without secrets.
func (c *Client) Inventory(ctx context.Context, r structs.PluginRequest) (structs.Inventory, error) {
	conn, err := c.openController(ctx, r.Plugin, spec.ControllerServiceCapability_RPC_LIST_VOLUMES)
	if err != nil {
		return structs.Inventory{}, err
	}
	defer c.keeper.release(conn)
	disks, err := c.listDisks(ctx, conn)
	if err != nil {
		return structs.Inventory{}, err
	}
	inventory := structs.Inventory{Disks: disks.sorted(), ListsAttachments: conn.listsAttachments()}
	if !conn.controllerCaps[spec.ControllerServiceCapability_RPC_LIST_SNAPSHOTS] {
		return inventory, nil
	}

	snapshots, err := listAll(listSnapshots, func(token string, size int32) ([]structs.InventoryItem, string, error) {
		page, err := conn.controller.ListSnapshots(ctx, &spec.ListSnapshotsRequest{MaxEntries: size, StartingToken: token})
		if err != nil {
			return nil, "", c.failed(ctx, listSnapshots, err)
		}
		var items []structs.InventoryItem
		for _, entry := range page.GetEntries() {
			items = append(items, structs.InventoryItem{ExternalID: entry.GetSnapshot().GetSnapshotId()})
		}
		return items, page.GetNextToken(), nil
	})
	if err != nil && !errors.Is(err, structs.ErrPermanent) {
		return structs.Inventory{}, err
	}
	inventory.Snapshots = snapshots.sorted()
	return inventory, nil
}

func (conn *connection) listsAttachments() bool {
	return conn.controllerCaps[spec.ControllerServiceCapability_RPC_LIST_VOLUMES_PUBLISHED_NODES]
}

func (c *Client) listDisks(ctx context.Context, conn *connection) (listing, error) {
	return listAll(listVolumes, func(token string, size int32) ([]structs.InventoryItem, string, error) {
		page, err := conn.controller.ListVolumes(ctx, &spec.ListVolumesRequest{MaxEntries: size, StartingToken: token})
		if err != nil {
			return nil, "", c.failed(ctx, listVolumes, err)
		}
		var items []structs.InventoryItem
		for _, entry := range page.GetEntries() {
			item := structs.InventoryItem{
				ExternalID: entry.GetVolume().GetVolumeId(),
				Labels:     slices.Sorted(maps.Values(entry.GetVolume().GetVolumeContext())),
			}
			if conn.listsAttachments() { // others fill the field too, but not truly
				nodes := slices.Compact(slices.Sorted(slices.Values(entry.GetStatus().GetPublishedNodeIds())))
				item.AttachedTo = slices.DeleteFunc(nodes, func(node string) bool { return node == "" })
			}
			items = append(items, item)
		}
		return items, page.GetNextToken(), nil
	})
}

// listing holds a list by external ID, as its pages may repeat an entry.
type listing map[string]structs.InventoryItem

func (l listing) sorted() []structs.InventoryItem {
	var items []structs.InventoryItem
	for _, id := range slices.Sorted(maps.Keys(l)) {
		items = append(items, l[id])
	}
	return items
}

// pageFunc fetches the page at a token. A size of zero sets no limit.
type pageFunc func(token string, size int32) (items []structs.InventoryItem, next string, err error)

// listAll reads a whole list, and starts again if the plugin has lost its place.
func listAll(call rpc, fetch pageFunc) (listing, error) {
	var size int32
	for attempt := 1; ; attempt++ {
		all, err := listPages(call, fetch, size)
		tooLarge := status.Code(err) == codes.ResourceExhausted && size == 0
		if attempt == maxListAttempts || !tooLarge && status.Code(err) != codes.Aborted {
			return all, err
		}
		if tooLarge {
			size = pageSize
		}
	}
}

func listPages(call rpc, fetch pageFunc, size int32) (listing, error) {
	all := listing{}
	token, seen := "", map[string]bool{}
	for !seen[token] && len(seen) < maxPages {
		seen[token] = true
		items, next, err := fetch(token, size)
		if err != nil {
			return nil, err
		}
		if size > 0 && token == "" && next == "" && len(items) == int(size) {
			return nil, fmt.Errorf("%s is too large for one answer, and the plugin cuts it off with no page token", call)
		}
		for _, item := range items {
			all[item.ExternalID] = item
		}
		// Some plugins hand out a token with every page, even past the end.
		if next == "" || len(items) == 0 {
			return all, nil
		}
		token = next
	}
	return nil, fmt.Errorf("%s does not come to an end: it repeats a page token or has over %d pages", call, maxPages)
}
