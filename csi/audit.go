package csi

import (
	"cmp"
	"context"
	"maps"
	"slices"

	spec "github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/volclaim/volclaim/structs"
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

// Audit compares records with the plugin's ListVolumes, and changes nothing. If
// the instance is not a controller or cannot list, the error wraps
// [errors.ErrUnsupported].
//
// A volume that is attached or detached after the records were read shows up
// as a difference. Before acting on one, read them again and repeat the audit.
// From format level 2 on, the leader does all that by itself, through [Client.Inventory].
func (c *Client) Audit(ctx context.Context, r AuditRequest) (AuditResult, error) {
	conn, err := c.openController(ctx, c.config.Plugin, spec.ControllerServiceCapability_RPC_LIST_VOLUMES)
	if err != nil {
		return AuditResult{}, err
	}
	defer c.keeper.release(conn)

	listed := listing{}
	var result AuditResult
	// Pages may skip a volume while others come and go, so a difference has to
	// survive a second listing.
	for range 2 {
		disks, err := c.listDisks(ctx, conn)
		if err != nil {
			return AuditResult{}, err
		}
		maps.Copy(listed, disks)
		result = listed.compare(c.config.Plugin, r, conn.listsAttachments())
		if len(result.Unrecorded)+len(result.Missing)+len(result.MissingVolumes) == 0 {
			break
		}
	}
	return result, nil
}

func (l listing) compare(plugin string, r AuditRequest, listsAttachments bool) AuditResult {
	result := AuditResult{AttachmentsCompared: listsAttachments}
	names := map[string]structs.VolumeKey{}
	recorded := map[[2]string]bool{}
	for _, a := range r.Attachments {
		if a.Plugin != plugin {
			continue
		}
		names[a.ExternalID] = a.Volume
		recorded[[2]string{a.ExternalID, a.ExternalNodeID}] = true
		disk, exists := l[a.ExternalID]
		if a.Confirmed && (!exists || listsAttachments && !slices.Contains(disk.AttachedTo, a.ExternalNodeID)) {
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
		if _, exists := l[v.ExternalID]; !exists {
			gone[v.ExternalID] = v.Key()
		}
	}
	for _, id := range slices.Sorted(maps.Keys(gone)) {
		result.MissingVolumes = append(result.MissingVolumes, gone[id])
	}

	for _, id := range slices.Sorted(maps.Keys(l)) {
		for _, node := range l[id].AttachedTo {
			if !recorded[[2]string{id, node}] {
				result.Unrecorded = append(result.Unrecorded,
					structs.AttachmentView{Volume: names[id], Plugin: plugin, ExternalID: id, ExternalNodeID: node})
			}
		}
	}
	return result
}
