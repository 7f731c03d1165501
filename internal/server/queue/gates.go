package queue

import "sync"

// Gate names something that only so many keys may use at once.
type Gate struct {
	Kind, A, B string
	Width      int
}

// Gates keeps keys in line for gates, with no goroutine blocked. The zero value
// is ready to use.
type Gates[K comparable] struct {
	mu     sync.Mutex
	gates  map[Gate]*line[K]
	parked map[K]Gate
	opened []Gate // those that may have both room and a line
}

type line[K comparable] struct {
	inside  int
	waiting []K
}

// Enter passes all the gates, or none. In that case k stands in line at the
// first full one, until Next returns it.
func (g *Gates[K]) Enter(k K, gates []Gate) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.gates == nil {
		g.gates, g.parked = map[Gate]*line[K]{}, map[K]Gate{}
	}
	for _, gate := range gates {
		if l := g.gates[gate]; l != nil && l.inside >= gate.Width {
			if g.parked[k] != gate {
				g.parked[k], l.waiting = gate, append(l.waiting, k)
			}
			return false
		}
	}
	delete(g.parked, k)
	for _, gate := range gates {
		if g.gates[gate] == nil {
			g.gates[gate] = new(line[K])
		}
		g.gates[gate].inside++
	}
	return true
}

// Leave undoes an Enter that succeeded.
func (g *Gates[K]) Leave(gates []Gate) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, gate := range gates {
		l := g.gates[gate]
		if l.inside--; len(l.waiting) > 0 {
			g.opened = append(g.opened, gate)
		} else if l.inside == 0 {
			delete(g.gates, gate)
		}
	}
}

// Next returns the first key in line at a gate that has room. The room is not
// kept for it, so if it has no use for it any more, the next call returns the
// key behind.
func (g *Gates[K]) Next() (k K, ok bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for ; len(g.opened) > 0; g.opened = g.opened[1:] {
		gate := g.opened[0]
		l := g.gates[gate]
		for l != nil && l.inside < gate.Width && len(l.waiting) > 0 {
			if k, l.waiting = l.waiting[0], l.waiting[1:]; g.parked[k] == gate {
				delete(g.parked, k)
				return k, true
			}
		}
		if l != nil && l.inside == 0 {
			delete(g.gates, gate)
		}
	}
	return k, false
}

// Waiting counts the keys in line.
func (g *Gates[K]) Waiting() int {
	g.mu.Lock()
	defer g.mu.Unlock()
	return len(g.parked)
}
