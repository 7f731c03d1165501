package api

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/volclaim/volclaim/structs"
)

// The functions in this file word answers for a person, alike on the page and in a terminal.

// Headline gives the verdict in a few words.
func (s Status) Headline() string {
	switch {
	case s.Verdict == Unknown:
		return "This server cannot tell"
	case s.Stuck > 1 && s.Unexamined > 0:
		return "At least " + Count(s.Stuck, "claim") + " are stuck"
	case s.Stuck == 1:
		return "1 claim is stuck"
	case s.Stuck > 1:
		return Count(s.Stuck, "claim") + " are stuck"
	case s.Verdict == Stuck:
		return "Provisioning is stuck"
	case len(s.Attention) == 1 && s.DriftCount == 0:
		return s.Attention[0].Title
	case len(s.Attention)+s.DriftCount > 1:
		return Count(len(s.Attention)+s.DriftCount, "thing") + " need attention"
	case s.DriftCount == 1:
		return "1 finding needs attention"
	case s.Unexamined > 0:
		return "The oldest claims are not stuck"
	}
	return "Nothing is stuck"
}

// Count returns "1 claim" or "1,200 claims".
func Count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return Number(n) + " " + noun
}

// Number returns a count with its digits in groups of three.
func Number(n int) string {
	if n < 1000 {
		return strconv.Itoa(n)
	}
	return fmt.Sprintf("%s,%03d", Number(n/1000), n%1000)
}

// Age says how long before the answer's time something was, spelt as in a blocker's message.
func (a AsOf) Age(since time.Time) string {
	return max(0, a.Time.Sub(since)).Round(time.Second).String()
}

// Fullness returns the share of a volume that is in use, as a percentage, or "" if that is not known.
func Fullness(u *structs.Usage) string {
	if u == nil || u.TotalBytes == 0 && u.TotalInodes == 0 {
		return ""
	}
	return fmt.Sprintf("%d%%", int(100*u.Fullness()+1e-9)) // rounded down, so that 100% is full
}

// Usage says in a few words how much of a volume is in use.
func Usage(u *structs.Usage) string {
	text := cmp.Or(Size(u.UsedBytes), "0 B")
	if u.TotalBytes > 0 {
		text += " of " + Size(u.TotalBytes)
	}
	if u.TotalInodes > 0 {
		text += fmt.Sprintf(", %s of %s inodes", Number(int(u.UsedInodes)), Number(int(u.TotalInodes)))
	}
	if full := Fullness(u); full != "" {
		text += "; " + full + " full"
	}
	return text
}

// Size returns a number of bytes in the largest binary unit that fits, or "" for zero.
func Size(bytes int64) string {
	if bytes == 0 {
		return ""
	}
	size, units := float64(bytes), []string{"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"}
	for size >= 1023.95 { // or it would be rounded to "1024"
		size, units = size/1024, units[1:]
	}
	return strings.TrimSuffix(fmt.Sprintf("%.1f", size), ".0") + " " + units[0]
}

// Happened says what an event reports, less the volume that it is about.
func Happened(event structs.Event) string {
	switch {
	case event.Volume != nil && event.Volume.Change == structs.ChangeRenamed:
		return fmt.Sprintf("volume has the disk that was %q", event.Volume.From)
	case event.Volume != nil:
		return strings.TrimSuffix(fmt.Sprintf("volume %s, %s", event.Volume.Change, Size(event.Volume.Bytes)), ", ")
	case event.Snapshot != nil:
		return fmt.Sprintf("snapshot %q %s", event.Snapshot.ID, event.Snapshot.Change)
	case event.Claim != nil:
		state := string(event.Claim.State)
		if event.Claim.Leaving {
			state += " and leaving"
		}
		return fmt.Sprintf("claim of %q on node %q is %s", event.Claim.Claim.Allocation, event.Claim.Node, state)
	}
	return "something that this release does not know"
}

// Target names the volumes and the snapshot of an action, or returns "".
func Target(a structs.ForcedAction) string {
	switch {
	case a.Action == structs.ActionRollBack:
		return fmt.Sprintf("%s to %s, keeping %s", a.Volume, a.Snapshot, a.Other)
	case a.Other.ID != "":
		return fmt.Sprintf("%s to %s", a.Volume, a.Other)
	case a.Snapshot.ID != "":
		return a.Snapshot.String()
	case a.Volume.ID != "":
		return a.Volume.String()
	}
	return ""
}

// KeyOf reads "NAMESPACE/ID", or an ID in a namespace that may be empty for the default. An ID that has a "/" needs its namespace.
func KeyOf(name, namespace string) structs.VolumeKey {
	if own, id, qualified := strings.Cut(name, "/"); qualified {
		namespace, name = own, id
	}
	return structs.VolumeKey{Namespace: namespace, ID: name}.Canonical()
}
