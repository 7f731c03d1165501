package structs

import (
	"cmp"
	"fmt"
	"strings"
)

func (c Plan) String() string {
	const shown = 3
	var parts []string
	for _, id := range c.Stop[:min(shown, len(c.Stop))] {
		parts = append(parts, fmt.Sprintf("stop %q", id))
	}
	for _, p := range c.Place[:min(shown, len(c.Place))] {
		volumes := make([]VolumeKey, len(p.Volumes))
		var classes []string
		for i, r := range p.Volumes {
			volumes[i] = r.Key(p.Allocation)
			if r.Class != "" {
				classes = append(classes, r.Class)
			}
		}
		parts = append(parts, fmt.Sprintf("place %q on %q with %q", p.Allocation.ID, p.Allocation.Node, volumes)+
			when(len(classes) > 0, fmt.Sprintf(" of the classes %q", classes)))
	}
	if more := len(c.Stop) + len(c.Place) - len(parts); more > 0 {
		parts = append(parts, fmt.Sprintf("%d more", more))
	}
	return "plan: " + cmp.Or(strings.Join(parts, ", "), "nothing")
}

func (c Claim) String() string { return fmt.Sprintf("claim %q for %q", c.Volume.ID, c.Allocation) }

func (c Adopt) String() string {
	return fmt.Sprintf("adopt %q for %q at %q", c.Volume.ID, c.Allocation, c.TargetPath)
}

func (c Unpublish) String() string {
	return fmt.Sprintf("unpublish %q for %q", c.Claim.Volume, c.Claim.Allocation) + when(c.Unmounted, ", unmounted")
}

func (c Register) String() string {
	return fmt.Sprintf("register %q as %q of plugin %q", Volume(c).Key(), c.ExternalID, c.Plugin)
}

func (c Pause) String() string  { return fmt.Sprintf("pause %q", VolumeKey(c)) }
func (c Resume) String() string { return fmt.Sprintf("resume %q", VolumeKey(c)) }

func (c Deregister) String() string {
	if c.Force != nil {
		return fmt.Sprintf("force-deregister %q", c.Volume) + c.Force.describe()
	}
	return fmt.Sprintf("deregister %q", c.Volume) + describeIfAny(c.Decision)
}

func (c ForceRelease) String() string {
	where := "all nodes"
	if c.Node != "" {
		where = fmt.Sprintf("%q", c.Node)
	}
	return fmt.Sprintf("force-release %q on %s", c.Volume, where) + when(c.Detached, ", detached") + c.Decision.describe()
}

func (c UpsertNode) String() string {
	status := NodeReady
	if c.Down {
		status = NodeDown
	}
	return fmt.Sprintf("node %q is %s", c.ID, status) + when(c.Draining, ", draining") +
		when(c.BootID != "", fmt.Sprintf(", boot %q", c.BootID))
}

func (c FenceNode) String() string { return fmt.Sprintf("fence node %q", c.ID) + c.Decision.describe() }

func (c DeleteNode) String() string {
	return fmt.Sprintf("delete node %q", c.ID) + when(c.Terminated, ", terminated") + describeIfAny(c.Decision)
}

func (c UpsertPlugin) String() string {
	return fmt.Sprintf("plugin %q", c.ID) + when(c.Attach, ", attaches") + when(c.Stage, ", stages")
}

func (c UpsertNodePlugin) String() string {
	return fmt.Sprintf("plugin %q on %q is %shealthy", c.Plugin, c.Node, when(!c.Healthy, "un"))
}

func (c DeleteNodePlugin) String() string {
	return fmt.Sprintf("delete plugin %q on %q", c.Plugin, c.Node)
}

func (c UpsertController) String() string {
	return fmt.Sprintf("controller %q of plugin %q is %shealthy", c.ID, c.Plugin, when(!c.Healthy, "un"))
}

func (c DeleteController) String() string {
	return fmt.Sprintf("delete controller %q of plugin %q", c.ID, c.Plugin)
}

func (CollectPlugins) String() string { return "collect plugins" }

func (c UpsertAllocation) String() string {
	return fmt.Sprintf("allocation %q on %q is %q", c.ID, c.Node, cmp.Or(c.Status, AllocationPending)) +
		when(c.Stop, ", told to stop")
}

func (c DeleteAllocation) String() string { return fmt.Sprintf("delete allocation %q", c.ID) }

func (c Sync) String() string {
	return fmt.Sprintf("sync %d nodes and %d allocations as of index %d", len(c.Nodes), len(c.Allocations), c.AsOf)
}

func (c SetPolicy) String() string {
	return fmt.Sprintf("policy: settle %v, fence after %v, force-detach after %v",
		cmp.Or(c.SettleTime, DefaultSettleTime), c.FenceAfter, c.ForceDetachAfter)
}

func (c RaiseFormat) String() string { return fmt.Sprintf("raise the format to level %d", c.Level) }

func (d Decision) describe() string { return fmt.Sprintf(", by %q: %q", d.By, d.Why) }

func describeIfAny(d *Decision) string {
	if d == nil {
		return ""
	}
	return d.describe()
}

func when(condition bool, text string) string {
	if condition {
		return text
	}
	return ""
}
