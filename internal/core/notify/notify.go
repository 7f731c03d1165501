// Package notify wakes the readers of a store when something that they wait for has changed.
package notify

import (
	"context"
	"hash/fnv"
	"math"
	"sync"
)

// Topic is something whose change a reader can wait for.
type Topic struct {
	Kind byte
	A, B string
}

// Everything stands for all topics at once, in [Notifier.Publish].
var Everything = Topic{}

// buckets is how many groups of topics a [Notifier] remembers the last change of.
const buckets = 1 << 12

func (t Topic) bucket() uint32 {
	h := fnv.New32a()
	_, _ = h.Write(append(append(append(make([]byte, 0, 128), t.Kind), t.A...), t.B...)) // a hash never fails
	return h.Sum32() % buckets
}

// Notifier announces the changes of one store. The zero value is ready to use.
//
// A write costs nothing for the readers that it does not concern, and runs no
// reader's code.
type Notifier[News any] struct {
	mu       sync.Mutex
	version  uint64
	replaced uint64 // the version at which everything last changed

	// changed is the version at which a topic of each bucket last changed. It is
	// asked only when a watch begins, so a reader whose state was out of date by
	// then may wake for nothing, but is never missed.
	changed [buckets]uint64

	watches   map[Topic]map[*watch]struct{}
	signals   map[Topic]chan struct{}
	listeners map[*func(News)]struct{}
}

type watch struct {
	topics []Topic
	fired  chan struct{}
	stop   func() bool
}

// Publish begins a new version, and calls show to make it visible. It then wakes those
// who wait for one of the topics, and gives the news to every listener.
func (n *Notifier[News]) Publish(show func(version uint64), topics []Topic, news News) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.version++
	show(n.version)
	for _, topic := range topics {
		if topic == Everything {
			n.replaced = max(n.replaced, n.version)
			n.touchAll()
		} else {
			n.touch(topic)
		}
	}
	for listen := range n.listeners {
		(*listen)(news)
	}
}

// Watched reports whether a watch is waiting for a topic.
func (n *Notifier[News]) Watched(topic Topic) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return len(n.watches[topic]) > 0
}

// WakeAll fires every watch although nothing has changed, since whoever serves the
// readers is closing. If the store ends with it, later watches fire at once too.
func (n *Notifier[News]) WakeAll(final bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if final {
		n.replaced = math.MaxUint64
	}
	n.touchAll()
}

func (n *Notifier[News]) touchAll() {
	for topic := range n.watches {
		n.touch(topic)
	}
	for topic := range n.signals {
		n.touch(topic)
	}
}

func (n *Notifier[News]) touch(topic Topic) {
	n.changed[topic.bucket()] = n.version
	for w := range n.watches[topic] {
		w.stop()
		n.forget(w)
		close(w.fired)
	}
	if signal, ok := n.signals[topic]; ok {
		delete(n.signals, topic)
		go close(signal) // closing takes a step for each reader, and the write does not wait for that
	}
}

func (n *Notifier[News]) forget(w *watch) {
	for _, topic := range w.topics {
		delete(n.watches[topic], w)
		if len(n.watches[topic]) == 0 {
			delete(n.watches, topic)
		}
	}
}

// Listen calls f after each change until stop is called. f must not block.
func (n *Notifier[News]) Listen(f func(News)) (stop func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.listeners == nil {
		n.listeners = map[*func(News)]struct{}{}
	}
	n.listeners[&f] = struct{}{}
	return func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		delete(n.listeners, &f)
	}
}

func (n *Notifier[News]) changedSince(version uint64, topic Topic) bool {
	return max(n.changed[topic.bucket()], n.replaced) > version
}

// Watch returns a channel that is closed once one of the topics has changed
// since a version, which may be at once. When ctx ends, the watch is dropped and the
// channel stays open. It costs no goroutine.
func (n *Notifier[News]) Watch(ctx context.Context, since uint64, topics ...Topic) <-chan struct{} {
	w := &watch{topics: topics, fired: make(chan struct{})}
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, topic := range topics {
		if n.changedSince(since, topic) {
			close(w.fired)
			return w.fired
		}
	}
	if n.watches == nil {
		n.watches = map[Topic]map[*watch]struct{}{}
	}
	for _, topic := range topics {
		if n.watches[topic] == nil {
			n.watches[topic] = map[*watch]struct{}{}
		}
		n.watches[topic][w] = struct{}{}
	}
	w.stop = context.AfterFunc(ctx, func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		n.forget(w)
	})
	return w.fired
}

// Signal is [Notifier.Watch] for one of the few topics that name no record.
// All who wait for it share one channel, so the write that
// wakes them costs the same however many they are. The channel is closed just
// after that write, not within it.
func (n *Notifier[News]) Signal(since uint64, topic Topic) <-chan struct{} {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.changedSince(since, topic) {
		fired := make(chan struct{})
		close(fired)
		return fired
	}
	if n.signals == nil {
		n.signals = map[Topic]chan struct{}{}
	}
	if n.signals[topic] == nil {
		n.signals[topic] = make(chan struct{})
	}
	return n.signals[topic]
}
