package tables

import (
	"context"
	"math"
	"sync"
)

// Wake tells the watcher what to look at again.
type Wake struct {
	Sites     []SiteKey
	Resources []ResourceKey

	// Epoch says that another watcher may have taken over, or the store has halted.
	Epoch bool

	// Replaced says that the state was restored from a snapshot.
	Replaced bool
}

// Notifier announces the changes of one store. The zero value is ready to use.
//
// A write costs nothing for the readers that it does not concern, and runs no
// reader's code.
type Notifier struct {
	ActivitySlot

	mu       sync.Mutex
	version  uint64
	replaced uint64 // the version at which everything last changed

	// changed is the version at which a topic of each bucket last changed. It is
	// asked only when a watch begins, so a reader whose state was out of date by
	// then may wake for nothing, but is never missed.
	changed [buckets]uint64

	watches   map[Topic]map[*watch]struct{}
	signals   map[Topic]chan struct{}
	listeners map[*func(Wake)]struct{}
}

type watch struct {
	topics []Topic
	fired  chan struct{}
	stop   func() bool
}

// Publish stamps t as the newest state, calls show to make it visible, and wakes
// those whom the changes or the further topics concern. A Replaced wake concerns
// everyone.
func (n *Notifier) Publish(t *Tables, changes []Change, further []Topic, wake Wake, show func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.version++
	t.Notifier, t.version = n, n.version
	show()

	n.touch(AnyTopic)
	for _, c := range changes {
		n.announce(c)
	}
	for _, topic := range further {
		n.touch(topic)
	}
	if wake.Replaced {
		n.replaced = max(n.replaced, n.version)
		n.touchAll()
	}
	for listen := range n.listeners {
		(*listen)(wake)
	}
}

// WakeAll fires every watch although nothing has changed, since whoever serves the
// readers is closing. If the store ends with it, later watches fire at once too.
func (n *Notifier) WakeAll(final bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if final {
		n.replaced = math.MaxUint64
	}
	n.touchAll()
}

func (n *Notifier) touchAll() {
	for topic := range n.watches {
		n.touch(topic)
	}
	for topic := range n.signals {
		n.touch(topic)
	}
}

func (n *Notifier) touch(topic Topic) {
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

func (n *Notifier) forget(w *watch) {
	for _, topic := range w.topics {
		delete(n.watches[topic], w)
		if len(n.watches[topic]) == 0 {
			delete(n.watches, topic)
		}
	}
}

// Listen calls f after each change until stop is called. f must not block.
func (n *Notifier) Listen(f func(Wake)) (stop func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.listeners == nil {
		n.listeners = map[*func(Wake)]struct{}{}
	}
	n.listeners[&f] = struct{}{}
	return func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		delete(n.listeners, &f)
	}
}

func (n *Notifier) changedSince(version uint64, topic Topic) bool {
	return max(n.changed[topic.bucket()], n.replaced) > version
}

// Watch returns a channel that is closed once one of the topics has changed
// since t, which may be at once. When ctx ends, the watch is dropped and the
// channel stays open. It costs no goroutine.
func (t *Tables) Watch(ctx context.Context, topics ...Topic) <-chan struct{} {
	w := &watch{topics: topics, fired: make(chan struct{})}
	n := t.Notifier
	if n == nil {
		return w.fired
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, topic := range topics {
		if n.changedSince(t.version, topic) {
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

// Signal is [Tables.Watch] for a topic that names no record, on tables that a
// store has published. All who wait for it share one channel, so the write that
// wakes them costs the same however many they are. The channel is closed just
// after that write, not within it.
func (t *Tables) Signal(topic Topic) <-chan struct{} {
	n := t.Notifier
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.changedSince(t.version, topic) {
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
