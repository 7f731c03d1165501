package hub

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"

	"github.com/volclaim/volclaim/internal/agents/link"
	"github.com/volclaim/volclaim/internal/core/query"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

// mountSync is one comparison of a node's mounts with the records.
type mountSync struct {
	*session
	reported []link.ReportedMount

	// before is a state from before the mounts were listed, and now one from afterwards.
	// Only what holds in both is known to have held while they were listed.
	before, now *state.Snapshot
}

// checkRecorded goes through the mounts that the records have. It tells the agent of those that it
// has never heard of, as when the host has adopted them or the journal was lost. It has those
// repaired that are not in place, and records the trouble of those that are.
//
// knowsAll says that the agent knows of every mount that may be in use. partial is [link.Report].Partial.
func (m mountSync) checkRecorded(partial bool) (knowsAll bool, _ error) {
	node := m.hello.Node
	if query.LivenessOf(m.before, node).BootID != m.hello.BootID {
		return true, nil // a new boot has all of them mounted again anyway
	}
	reported := make(map[string]link.ReportedMount, len(m.reported))
	for _, mount := range m.reported {
		reported[mount.TargetPath] = mount
	}
	// A disk whose calls hang must not hold up the node.
	ctx, cancel := context.WithTimeout(m.ctx, m.epoch.hub.quietAfter())
	defer cancel()

	knowsAll = true
	var commands []structs.Command
	damaged := map[structs.VolumeKey]bool{}
	before := query.NodeMounts(m.before, node)
	for path, mount := range query.NodeMounts(m.now, node) {
		found, known := reported[path]
		earlier, existed := before[path]
		// Only a journal that is whole shows that the agent has undone a mount itself. Records that were restored show nothing.
		expected := partial && earlier.Mounted && mount.Mounted && !m.restoring()
		if !known && earlier.InUse && m.tellOf(ctx, mount.Request, expected) {
			continue
		}
		if !known && (earlier.InUse || existed && partial) {
			knowsAll = false
		}
		if !found.Ready && earlier.Mounted && mount.Mounted {
			damaged[mount.Claim.Volume] = true
		}
		if trouble := clip(found.Trouble); found.Ready && mount.Mounted && trouble != mount.Problem && atLevel3(m.now) {
			commands = append(commands, structs.SetMountProblem{Claim: mount.Claim, TargetPath: path, Problem: trouble})
		}
	}
	for volume := range damaged {
		m.epoch.hub.cfg.Logger.Warn("a node lacks a mount that is on record; repairing it", "node", node, "volume", volume.String())
		commands = append(commands, structs.Repair{Volume: volume, Node: node})
	}
	return knowsAll, m.epoch.applyEach(m.ctx, commands)
}

// retry ends the backoff of volumes on the node. If that fails, as for one that is not registered, it only runs its course.
func (m mountSync) retry(volumes []structs.VolumeKey) {
	for _, volume := range volumes[:min(len(volumes), structs.MaxReportedMounts)] {
		_ = m.epoch.applyIfNews(m.ctx, structs.Repair{Volume: volume, Node: m.hello.Node})
	}
}

// tellOf reports whether the agent has taken a mount on. expected is that of [link.AdoptRequest].
func (m mountSync) tellOf(ctx context.Context, r structs.NodeRequest, expected bool) bool {
	if m.hello.Version == link.Version1 {
		return false
	}
	_, err := ask(ctx, m.session, link.Adopt, link.AdoptRequest{MountRequest: mountRequest(m.now, r), Expected: expected}, query.SettleTime(m.now, r.Plugin))
	return err == nil
}

// recordUnrecorded adopts what it can of the mounts that the records lack, and gives the store the
// rest, which then hold their disks. It is not done while one is left that may yet be adopted.
func (m mountSync) recordUnrecorded() (done bool, _ error) {
	left, err := m.adoptUnrecorded()
	if err != nil {
		return false, err
	}
	if !atLevel3(m.now) {
		return len(left) == 0, m.showUnadopted(left)
	}
	report := structs.ReportMounts{Node: m.hello.Node, BootID: m.hello.BootID, AsOf: m.before.Index()}
	for _, mount := range left {
		volume := structs.Volume{Namespace: mount.Volume.Namespace, ID: mount.Volume.ID, Plugin: mount.Plugin, ExternalID: mount.ExternalID}
		report.Mounts = append(report.Mounts, structs.ReportedMount{
			Allocation: mount.Allocation, Volume: completed(volume, mount.Attachment), ExternalNodeID: mount.ExternalNodeID,
			Capability: mount.Capability, ReadOnly: mount.ReadOnly, TargetPath: mount.TargetPath, StagingPath: mount.StagingPath,
			PublishContext: mount.PublishContext, Problem: mount.problem,
		})
	}
	return len(left) == 0, m.epoch.applyIfNews(m.ctx, report)
}

// unrecorded is a mount that the records lack, and why it was not adopted.
type unrecorded struct {
	link.ReportedMount
	problem string
}

// adoptUnrecorded adopts what it can of the mounts that the records lack, and returns the rest.
func (m mountSync) adoptUnrecorded() (left []unrecorded, _ error) {
	_, wasInMaintenance := m.before.Maintenance()
	_, inMaintenance := m.now.Maintenance()
	for _, mount := range m.reported {
		var problem string
		switch {
		case query.MountOnRecord(m.before, mount.NodeRequest), query.MountOnRecord(m.now, mount.NodeRequest):
			continue
		case mount.TargetPath == "":
			problem = "it is only staged"
		case !wasInMaintenance || !inMaintenance:
			// Or a node could take whatever volume it likes by reporting it.
			problem = "mounts are adopted only during maintenance"
		case !mount.Ready:
			problem = "it is not in place, or not yet"
		default:
			err := m.adopt(mount)
			refusal, refused := errors.AsType[*structs.Refusal](err)
			if err == nil {
				continue
			}
			if !refused {
				return nil, err
			}
			problem = refusal.Message
		}
		left = append(left, unrecorded{mount, clip(problem)})
	}
	return left, nil
}

// adopt records a mount that was made after the backup from which the records come, along
// with all that the records lack and the agent knows of its volume and its allocation.
func (m mountSync) adopt(mount link.ReportedMount) error {
	refuse := func(format string, args ...any) error {
		return &structs.Refusal{Reason: structs.ReasonInvalid, Message: fmt.Sprintf(format, args...)}
	}
	snap, err := m.epoch.snapshot()
	if err != nil {
		return err
	}
	// By the disk, since the volume's name may have been another disk's at the time of the backup.
	key, registered := query.VolumeOfDisk(snap, mount.Plugin, mount.ExternalID)
	if !registered {
		return refuse("the disk was volume %q, and is not registered; register it again", mount.Volume)
	}
	var commands []structs.Command
	view, _ := snap.Volume(key)
	whole := completed(view.Volume, mount.Attachment)
	if len(whole.Topologies) == 0 && len(mount.Topologies) > 0 {
		whole.Topologies = mount.Topologies
	}
	if len(whole.MountFlags) == 0 && len(mount.MountFlags) > 0 {
		whole.MountFlags = mount.MountFlags
	}
	if len(whole.MountFlags) == 0 && mount.FlagsForgotten {
		return refuse("it was mounted with mount flags, which an agent does not keep across its restart; " +
			`register the volume with them, or with the flag "defaults"`)
	}
	if !reflect.DeepEqual(whole, view.Volume) {
		commands = append(commands, structs.Register(whole))
	}
	allocation, known := snap.Allocation(mount.Allocation)
	if !known {
		commands = append(commands, structs.UpsertAllocation{
			ID: mount.Allocation, Namespace: cmp.Or(mount.AllocationNamespace, mount.Volume.Namespace), Job: mount.Job, Index: mount.Index,
			Node: m.hello.Node, Status: structs.AllocationUnknown,
		})
	} else if allocation.Node != m.hello.Node {
		return refuse("the records have that allocation on node %q", allocation.Node)
	}
	commands = append(commands, structs.Adopt{
		Allocation: mount.Allocation,
		Volume:     structs.VolumeRequest{Namespace: key.Namespace, ID: key.ID, Capability: mount.Capability, ReadOnly: mount.ReadOnly, Owner: mount.Owner},
		TargetPath: mount.TargetPath, StagingPath: mount.StagingPath, PublishContext: mount.PublishContext, ExternalNodeID: mount.ExternalNodeID,
	})
	// The store takes the adoption of a path that any claim has for a repeat.
	after, err := snap.Try(commands...)
	if err != nil {
		return err
	}
	if !query.MountOnRecord(after, mount.NodeRequest) {
		return refuse("the records have it as unmounted")
	}
	return m.epoch.apply(m.ctx, commands...)
}

// completed fills in what a volume lacks of the values with which it was mounted. Whoever
// registers it again cannot know the context that its plugin gave when it was created.
func completed(v structs.Volume, mounted structs.Attachment) structs.Volume {
	v.FSType, v.SecretRef = cmp.Or(v.FSType, mounted.FSType), cmp.Or(v.SecretRef, mounted.SecretRef)
	if len(v.Context) == 0 && len(mounted.Context) > 0 {
		v.Context = mounted.Context
	}
	return v
}
