package csi

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/volclaim/volclaim/structs"
)

const (
	pageSize = 500

	// These bound the work that a plugin with broken paging can cause.
	maxPages        = 100_000
	maxListAttempts = 3
)

// AuditRequest holds the records to compare with a plugin's list of volumes.
// Those of other plugins are ignored.
type AuditRequest struct {
	// Attachments must be all of the plugin's: any that is left out is
	// reported as unrecorded.
	Attachments []structs.AttachmentView `json:"attachments,omitempty"`

	// Volumes are the registered volumes. They may be left out.
	Volumes []structs.Volume `json:"volumes,omitempty"`
}

// AuditResult is where the records and the backend disagree. Each list is
// sorted by external ID, then external node ID.
type AuditResult struct {
	// AttachmentsCompared is false if the plugin does not say where its volumes
	// are attached. Unrecorded is then empty, and Missing holds only the
	// attachments whose whole volume is gone.
	AttachmentsCompared bool `json:"attachments_compared"`

	// Unrecorded attachments are listed by the plugin and have no record. Node
	// is empty, and so is Volume for a disk that the request does not mention,
	// which may be another user's of the same backend.
	Unrecorded []structs.AttachmentView `json:"unrecorded,omitempty"`

	// Missing attachments are recorded as confirmed, and not listed.
	Missing []structs.AttachmentView `json:"missing,omitempty"`

	// MissingVolumes are registered, and not listed.
	MissingVolumes []structs.VolumeKey `json:"missing_volumes,omitempty"`
}

func (r AuditResult) clean() bool {
	return len(r.Unrecorded)+len(r.Missing)+len(r.MissingVolumes) == 0
}

// Audit compares records with the plugin's ListVolumes, and changes nothing. If
// the instance is not a controller or cannot list, the error wraps
// [errors.ErrUnsupported].
//
// A volume that is attached or detached after the records were read shows up
// as a difference. Before acting on one, read them again and repeat the audit.
func (c *Client) Audit(ctx context.Context, r AuditRequest) (AuditResult, error) {
	if err := c.servesController(c.config.Plugin); err != nil {
		return AuditResult{}, err
	}
	s, err := c.open(ctx, c.askControllerCaps)
	if err != nil {
		return AuditResult{}, err
	}
	defer s.close()
	if needed := spec.ControllerServiceCapability_RPC_LIST_VOLUMES; !s.controllerCaps[needed] {
		return AuditResult{}, lacks(needed)
	}

	listed := listing{
		nodes:    map[string][]string{},
		hasNodes: s.controllerCaps[spec.ControllerServiceCapability_RPC_LIST_VOLUMES_PUBLISHED_NODES],
	}
	var result AuditResult
	// Pages may skip a volume while others come and go, so a difference has to
	// survive a second listing.
	for range 2 {
		if err := c.list(ctx, s, listed); err != nil {
			return AuditResult{}, err
		}
		if result = listed.compare(c.config.Plugin, r); result.clean() {
			break
		}
	}
	return result, nil
}

// listing is what the plugin last said of each volume that it has listed.
type listing struct {
	nodes    map[string][]string // external node IDs by external ID
	hasNodes bool
}

func (c *Client) list(ctx context.Context, s *session, into listing) error {
	var err error
	for range maxListAttempts {
		if err = c.listPages(ctx, s, into, pageSize); status.Code(err) != codes.Aborted {
			break
		}
	}
	return err
}

func (c *Client) listPages(ctx context.Context, s *session, into listing, size int32) error {
	token, seen := "", map[string]bool{}
	for !seen[token] && len(seen) < maxPages {
		seen[token] = true
		page, err := s.controller.ListVolumes(ctx, &spec.ListVolumesRequest{MaxEntries: size, StartingToken: token})
		if err != nil {
			return c.failed(ctx, listVolumes, err)
		}
		for _, entry := range page.GetEntries() {
			into.nodes[entry.GetVolume().GetVolumeId()] = entry.GetStatus().GetPublishedNodeIds()
		}
		if token = page.GetNextToken(); token != "" {
			continue
		}
		if len(seen) == 1 && size > 0 && len(page.GetEntries()) == int(size) {
			// Some plugins cut the list at the limit and give no token.
			return c.listPages(ctx, s, into, 0)
		}
		return nil
	}
	return fmt.Errorf("%s does not come to an end: it repeats a page token or has over %d pages", listVolumes, maxPages)
}

func (l listing) compare(plugin string, r AuditRequest) AuditResult {
	result := AuditResult{AttachmentsCompared: l.hasNodes}
	names := map[string]structs.VolumeKey{}
	recorded := map[[2]string]bool{}
	for _, a := range r.Attachments {
		if a.Plugin != plugin {
			continue
		}
		names[a.ExternalID] = a.Volume
		recorded[[2]string{a.ExternalID, a.ExternalNodeID}] = true
		nodes, exists := l.nodes[a.ExternalID]
		if a.Confirmed && (!exists || l.hasNodes && !slices.Contains(nodes, a.ExternalNodeID)) {
			result.Missing = append(result.Missing, a)
		}
	}
	slices.SortFunc(result.Missing, func(a, b structs.AttachmentView) int {
		return cmp.Or(cmp.Compare(a.ExternalID, b.ExternalID), cmp.Compare(a.ExternalNodeID, b.ExternalNodeID))
	})

	gone := map[string]structs.VolumeKey{}
	for _, v := range r.Volumes {
		if v.Plugin != plugin {
			continue
		}
		names[v.ExternalID] = v.Key()
		if _, exists := l.nodes[v.ExternalID]; !exists {
			gone[v.ExternalID] = v.Key()
		}
	}
	for _, id := range slices.Sorted(maps.Keys(gone)) {
		result.MissingVolumes = append(result.MissingVolumes, gone[id])
	}

	if !l.hasNodes {
		return result
	}
	for _, id := range slices.Sorted(maps.Keys(l.nodes)) {
		for _, node := range slices.Compact(slices.Sorted(slices.Values(l.nodes[id]))) {
			if node != "" && !recorded[[2]string{id, node}] {
				result.Unrecorded = append(result.Unrecorded,
					structs.AttachmentView{Volume: names[id], Plugin: plugin, ExternalID: id, ExternalNodeID: node})
			}
		}
	}
	return result
}
