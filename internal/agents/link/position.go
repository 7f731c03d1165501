package link

// Position is a point in the history of a cluster's state. An agent keeps the latest
// that it was told of, and so can show that the state has since gone back in time.
type Position struct {
	// Index is that of the log, and EpochIndex is where the leader of that time began.
	Index      uint64 `json:"index"`
	EpochIndex uint64 `json:"epoch_index"`

	// Serial is the last number that the store has handed out, and RestoreIndex
	// is where it last entered maintenance for a restore.
	Serial       uint64 `json:"serial"`
	RestoreIndex uint64 `json:"restore_index,omitempty"`

	// LostIndex is how far an earlier, lost history had come. The state may lose that knowledge too.
	LostIndex uint64 `json:"lost_index,omitempty"`
}

// Follows reports whether a state can have come from earlier to p without losing anything unawares.
func (p Position) Follows(earlier Position) bool {
	switch {
	case p.Serial < earlier.Serial:
		return false
	case p.RestoreIndex != earlier.RestoreIndex:
		return true // it knows that it was restored, perhaps into a shorter log
	case p.EpochIndex == earlier.EpochIndex:
		return p.Index >= earlier.Index
	default:
		// However far the new leader has come, it began after all that the old one did.
		return p.EpochIndex > earlier.Index
	}
}
