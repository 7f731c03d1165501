package queue

import (
	"container/list"
	"slices"
	"sync"
)

// Gate names something that only so many keys may use at once.
type Gate struct {
	Kind, Side, Plugin, Name string
	Width                    int
}

// Route is a set of gates that a key passes together, or not at all.
type Route []Gate

// Priority says where in a line a key stands.
type Priority uint8

// Keys of one priority are served in the order of their arrival.
const (
	Normal Priority = iota
	Low             // behind all normal keys, even those that come later
)

// Gates keeps keys in line for gates, with no goroutine blocked. The zero value
// is ready to use.
type Gates[K comparable] struct {
	mu     sync.Mutex
	lines  map[Gate]*line // only those with a key inside or waiting
	places map[K][]place
	opened []Gate // those that may have both room and a waiting key
}

type line struct {
	inside  int
	waiting [Low + 1]list.List // of keys, by priority
}

func (l *line) first() *list.Element {
	if normal := l.waiting[Normal].Front(); normal != nil {
		return normal
	}
	return l.waiting[Low].Front()
}

// place is where a key stands in one line.
type place struct {
	gate     Gate
	priority Priority
	element  *list.Element
}

// Enter takes the first route that has room at all its gates, and returns it. If
// none has, k stands in line at the first full gate of each, until Next returns
// it. A key that asks again keeps its places in the lines that it still needs.
func (g *Gates[K]) Enter(k K, priority Priority, routes ...Route) (Route, bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.lines == nil {
		g.lines, g.places = map[Gate]*line{}, map[K][]place{}
	}
	var full []Gate
	for _, route := range routes {
		i := slices.IndexFunc(route, g.full)
		if i < 0 {
			g.stepOut(k)
			g.pass(route)
			return route, true
		}
		if !slices.Contains(full, route[i]) {
			full = append(full, route[i])
		}
	}

	var places []place
	for _, p := range g.places[k] {
		if i := slices.Index(full, p.gate); i >= 0 && p.priority == priority {
			places, full = append(places, p), slices.Delete(full, i, i+1)
		} else {
			g.remove(p)
		}
	}
	for _, gate := range full {
		places = append(places, place{gate, priority, g.lines[gate].waiting[priority].PushBack(k)})
	}
	g.places[k] = places
	return nil, false
}

func (g *Gates[K]) full(gate Gate) bool {
	l := g.lines[gate]
	return l != nil && l.inside >= gate.Width
}

func (g *Gates[K]) pass(route Route) {
	for _, gate := range route {
		if g.lines[gate] == nil {
			g.lines[gate] = new(line)
		}
		g.lines[gate].inside++
	}
}

// Leave gives back the route that Enter returned.
func (g *Gates[K]) Leave(route Route) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, gate := range route {
		l := g.lines[gate]
		l.inside--
		if l.first() != nil {
			g.opened = append(g.opened, gate)
		}
		g.dropIfUnused(gate)
	}
}

// Cancel takes k out of all lines.
func (g *Gates[K]) Cancel(k K) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.stepOut(k)
}

// Next returns the first key in line at a gate that has room, and takes it out
// of all lines. The room is not kept for it, so if it has no use for it any
// more, the next call returns the key behind.
func (g *Gates[K]) Next() (k K, ok bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for ; len(g.opened) > 0; g.opened = g.opened[1:] {
		gate := g.opened[0]
		if l := g.lines[gate]; l != nil && l.first() != nil && !g.full(gate) {
			k = l.first().Value.(K)
			g.stepOut(k)
			return k, true
		}
	}
	return k, false
}

// Waiting counts the keys in line.
func (g *Gates[K]) Waiting() int {
	g.mu.Lock()
	defer g.mu.Unlock()
	return len(g.places)
}

func (g *Gates[K]) stepOut(k K) {
	for _, p := range g.places[k] {
		g.remove(p)
	}
	delete(g.places, k)
}

func (g *Gates[K]) remove(p place) {
	g.lines[p.gate].waiting[p.priority].Remove(p.element)
	g.dropIfUnused(p.gate)
}

func (g *Gates[K]) dropIfUnused(gate Gate) {
	if l := g.lines[gate]; l.inside == 0 && l.first() == nil {
		delete(g.lines, gate)
	}
}
