package query

import (
	"cmp"
	"slices"
	"time"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/structs"
)

// VolumeUsage is a volume and its latest reading.
type VolumeUsage struct {
	Volume structs.VolumeKey
	structs.Usage
}

// Fullest returns up to limit volumes that have a reading, the fullest first, and counts all that are nearly full.
func Fullest(snap tables.Carrier, now time.Time, limit int) (fullest []VolumeUsage, nearlyFull int) {
	t := tables.Of(snap)
	t.Readings.Each(now, func(d tables.Disk, u structs.Usage) {
		if v := t.VolumeOfDisk(d); v != nil {
			fullest = append(fullest, VolumeUsage{v.Spec.Key(), u})
			if u.Fullness() >= structs.NearlyFull {
				nearlyFull++
			}
		}
	})
	// The names break ties, so that the same volumes are chosen each time.
	slices.SortFunc(fullest, func(a, b VolumeUsage) int {
		if c := cmp.Compare(b.Fullness(), a.Fullness()); c != 0 {
			return c
		}
		return cmp.Or(cmp.Compare(a.Volume.Namespace, b.Volume.Namespace), cmp.Compare(a.Volume.ID, b.Volume.ID))
	})
	return fullest[:min(limit, len(fullest))], nearlyFull
}
