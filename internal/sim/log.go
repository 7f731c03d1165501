package sim

// Log returns the entries that the history committed. The first has index 1.
func (h *History) Log() [][]byte { return h.rig.Log() }
