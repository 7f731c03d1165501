package structs

import (
	"fmt"
	"strings"
	"time"
)

// String explains the volume to a person, over several lines: each claim and
// leftover, what it waits for, and the remedy. User text is quoted.
func (v VolumeView) String() string {
	var b strings.Builder
	fmt.Fprintf(&b, "volume %q: %s, ", v.Volume.Key(), v.Status)
	claims := v.Claims()
	if len(claims) == 0 {
		b.WriteString("no claims\n")
	} else {
		fmt.Fprintf(&b, "in use as %s\n", v.Capability)
	}
	if len(v.Labels) > 0 {
		fmt.Fprintf(&b, "  labels: %q\n", v.Labels)
	}
	if r := v.Rollback; r != nil {
		fmt.Fprintf(&b, "  rollback: %q swaps disks with %q once that is made, and its own claims are released\n", r.Volume, r.KeepAs)
	}
	if p := v.Provisioning; p != nil {
		fmt.Fprintf(&b, "  disk: %s\n", p)
		p.Blocker.report(&b)
	}
	if v.Usage != nil {
		fmt.Fprintf(&b, "  usage: %s\n", v.Usage)
	}
	for _, c := range claims {
		fmt.Fprintf(&b, "  %s\n", c)
		c.Blocker.report(&b)
	}
	for _, l := range v.Leftovers {
		fmt.Fprintf(&b, "  leftover on machine %q, made under node %q\n", l.ExternalNodeID, l.Node)
		l.Blocker.report(&b)
	}
	for _, f := range v.Findings {
		fmt.Fprintf(&b, "  %s: %s\n    remedy: %s\n", f.Kind, f.Message, f.Remedy)
	}
	return b.String()
}

// String gives the sizes and the next step in one line, without the blocker.
func (p ProvisioningView) String() string {
	size := "size unknown"
	if p.Bytes > 0 {
		size = fmt.Sprintf("%d bytes", p.Bytes)
	}
	return size + when(p.WantedBytes > p.Bytes, fmt.Sprintf(", %d bytes wanted", p.WantedBytes)) +
		when(len(p.MutableParameters) > 0, "; parameters "+quotedPairs(p.MutableParameters)) +
		when(len(p.WantedParameters) > 0, "; to be set: "+quotedPairs(p.WantedParameters)) +
		when(p.AwaitsClaim, "; it is made on its first claim") + when(p.Step != "", "; next step: "+string(p.Step))
}

// String explains the snapshot to a person, as [VolumeView.String] does a volume.
func (s SnapshotView) String() string {
	var b strings.Builder
	source := when(s.FromVolume.ID != "", fmt.Sprintf(" of %svolume %q", when(s.SourceGone, "the deleted "), s.FromVolume))
	fmt.Fprintf(&b, "snapshot %q%s: %s, %s\n", s.Snapshot, source, s.Status, s.ProvisioningView)
	s.Blocker.report(&b)
	return b.String()
}

// String describes the claim in one line, without its blocker.
func (c ClaimView) String() string {
	access := "write"
	if c.ReadOnly {
		access = "read"
	}
	return fmt.Sprintf("%s claim of allocation %q", access, c.Allocation) +
		when(c.Job != "", fmt.Sprintf(" (job %q)", c.Job)) +
		when(c.Owner != nil, fmt.Sprintf(" for user %v", c.Owner)) +
		fmt.Sprintf(" on node %q: %s", c.Node, c.State) + when(c.Leaving, " and leaving") +
		when(!c.Since.IsZero(), " since "+c.Since.Format(time.RFC3339)) +
		when(c.Cause != "", ", as "+c.Cause) + when(c.Step != "", "; next step: "+string(c.Step))
}

func (b *Blocker) report(w *strings.Builder) {
	for ; b != nil; b = b.Behind {
		fmt.Fprintf(w, "    waits for %s: %s\n", b.Obstacle, b.Message)
		if b.Behind == nil {
			fmt.Fprintf(w, "    remedy: %s\n", b.Remedy)
		}
	}
}
