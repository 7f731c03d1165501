package structs

import (
	"fmt"
	"time"
)

// Usage is how much of a mounted volume is in use. A total is zero if it is not known.
// Usage never enters the log: each server keeps what the nodes tell it, for 3 minutes.
type Usage struct {
	UsedBytes   int64 `json:"used_bytes"`
	TotalBytes  int64 `json:"total_bytes"`
	UsedInodes  int64 `json:"used_inodes,omitempty"`
	TotalInodes int64 `json:"total_inodes,omitempty"`

	// At is when the server was told.
	At time.Time `json:"at,omitzero"`
}

// NearlyFull is the [Usage.Fullness] from which a volume counts as nearly full.
const NearlyFull = 0.9

// UsageReport is a node's reading of one disk.
type UsageReport struct {
	Plugin     string `json:"plugin"`
	ExternalID string `json:"external_id"`
	Usage
}

// Fullness is the share in use of the bytes or of the inodes, whichever is larger.
func (u Usage) Fullness() float64 {
	return max(share(u.UsedBytes, u.TotalBytes), share(u.UsedInodes, u.TotalInodes))
}

func share(used, total int64) float64 {
	if total <= 0 {
		return 0
	}
	return float64(used) / float64(total)
}

func (u Usage) String() string {
	return fmt.Sprintf("%d", u.UsedBytes) + when(u.TotalBytes > 0, fmt.Sprintf(" of %d", u.TotalBytes)) + " bytes" +
		when(u.TotalInodes > 0, fmt.Sprintf(", %d of %d inodes", u.UsedInodes, u.TotalInodes)) + when(u.Fullness() >= NearlyFull, "; nearly full")
}
