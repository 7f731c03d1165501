package rig

// Log returns every entry that was committed, oldest first.
func (r *Rig) Log() [][]byte {
	log := make([][]byte, len(r.entries))
	for i, entry := range r.entries {
		log[i] = entry.Data
	}
	return log
}
