package tables

import (
	"context"
	"hash/fnv"
	"math"
	"sync"

	"github.com/volclaim/volclaim/structs"
)

// Topic is something whose change a reader can wait for. Topics are hashed
// into a fixed number, so a reader may wake for nothing, but is never missed.
type Topic uint16

const topics = 1 << 12

// The topics that are not hashed.
const (
	AnyTopic   Topic = iota // every entry
	FleetTopic              // any node or plugin
	hashedTopics
)

func hashTopic(kind byte, a, b string) Topic {
	h := fnv.New32a()
	_, _ = h.Write(newKey().class(kind).str(a).str(b)) // a hash never fails
	return hashedTopics + Topic(h.Sum32()%uint32(topics-hashedTopics))
}

// VolumeTopic covers a volume and its claims.
func VolumeTopic(k structs.VolumeKey) Topic { return hashTopic('v', k.Namespace, k.ID) }

// DiskTopic covers a disk's sites.
func DiskTopic(d Disk) Topic { return hashTopic('d', d.Plugin, d.ExternalID) }

// AllocationTopic covers an allocation and its claims.
func AllocationTopic(id string) Topic { return hashTopic('a', id, "") }

// Wake tells the watcher what to look at again.
type Wake struct {
	Sites []SiteKey

	// Epoch says that the term may have changed, or the store has halted.
	Epoch bool

	// Replaced says that the state was restored from a snapshot.
	Replaced bool
}

// Notifier announces the changes of one store. The zero value is ready to use.
type Notifier struct {
	mu        sync.Mutex
	version   uint64
	replaced  uint64         // the version at which everything last changed
	changed   [topics]uint64 // the version at which each topic last changed
	watches   map[Topic]map[*watch]struct{}
	listeners map[*func(Wake)]struct{}
}

type watch struct {
	topics []Topic
	fired  chan struct{}
	stop   func() bool
}

// Publish stamps t as the newest state, calls show to make it visible, and
// wakes those whom the changes concern. A Replaced wake concerns everyone.
func (h *Notifier) Publish(t *Tables, changes []Change, wake Wake, show func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.version++
	t.Notifier, t.version = h, h.version
	show()

	h.touch(AnyTopic)
	for _, c := range changes {
		h.announce(c)
	}
	if wake.Replaced {
		h.replaced = max(h.replaced, h.version)
		for topic := range h.watches {
			h.touch(topic)
		}
	}
	for listen := range h.listeners {
		(*listen)(wake)
	}
}

// WakeAll fires every watch although nothing has changed, since whoever serves the
// readers is closing. If the store ends with it, later watches fire at once too.
func (h *Notifier) WakeAll(final bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if final {
		h.replaced = math.MaxUint64
	}
	for topic := range h.watches {
		h.touch(topic)
	}
}

func (h *Notifier) announce(c Change) {
	switch w := c.(type) {
	case *Write[Node], *Write[Plugin]:
		h.touch(FleetTopic)
	case *Write[Volume]:
		h.touch(VolumeTopic(w.Row().Spec.Key()))
	case *Write[Allocation]:
		h.touch(AllocationTopic(w.Row().Spec.ID))
	case *Write[Site]:
		h.touch(DiskTopic(w.Row().Key().Disk()))
	case *Write[Claim]:
		h.touch(VolumeTopic(w.Row().Key.Volume))
		h.touch(AllocationTopic(w.Row().Key.Allocation))
	}
}

func (h *Notifier) touch(topic Topic) {
	h.changed[topic] = h.version
	for w := range h.watches[topic] {
		w.stop()
		h.forget(w)
		close(w.fired)
	}
}

func (h *Notifier) forget(w *watch) {
	for _, topic := range w.topics {
		if delete(h.watches[topic], w); len(h.watches[topic]) == 0 {
			delete(h.watches, topic)
		}
	}
}

// Listen calls f after each change until stop is called. f must not block.
func (h *Notifier) Listen(f func(Wake)) (stop func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.listeners == nil {
		h.listeners = map[*func(Wake)]struct{}{}
	}
	h.listeners[&f] = struct{}{}
	return func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		delete(h.listeners, &f)
	}
}

// Watch returns a channel that is closed once one of the topics has changed
// since t, which may be at once. When ctx ends, the watch is dropped and the
// channel stays open. It costs no goroutine.
func (t *Tables) Watch(ctx context.Context, topics ...Topic) <-chan struct{} {
	w := &watch{topics: topics, fired: make(chan struct{})}
	h := t.Notifier
	if h == nil {
		return w.fired
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, topic := range topics {
		if max(h.changed[topic], h.replaced) > t.version {
			close(w.fired)
			return w.fired
		}
	}
	if h.watches == nil {
		h.watches = map[Topic]map[*watch]struct{}{}
	}
	for _, topic := range topics {
		if h.watches[topic] == nil {
			h.watches[topic] = map[*watch]struct{}{}
		}
		h.watches[topic][w] = struct{}{}
	}
	w.stop = context.AfterFunc(ctx, func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		h.forget(w)
	})
	return w.fired
}
