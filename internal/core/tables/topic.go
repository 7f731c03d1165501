package tables

import (
	"context"
	"math"
	"reflect"
	"slices"

	"github.com/volclaim/volclaim/internal/core/db"
	"github.com/volclaim/volclaim/internal/core/notify"
	"github.com/volclaim/volclaim/structs"
)

// Wake tells the watcher what to look at again.
type Wake struct {
	Sites     []SiteKey
	Resources []ResourceKey

	// Fences are nodes that something may no longer keep from being fenced.
	Fences []string

	// Plugins have a controller that is new, or has come back.
	Plugins []string

	// Epoch says that another watcher may have taken over, or the store has halted.
	Epoch bool

	// Replaced says that the state was restored from a snapshot.
	Replaced bool
}

// Notifier is what the versions of one store's tables share, in this process only.
// The zero value is ready to use.
type Notifier struct {
	notify.Notifier[Wake]
	ActivitySlot
}

// Topic is something whose change a reader can wait for.
type Topic = notify.Topic

// The topics that name no record.
var (
	AnyTopic    = Topic{Kind: '*'} // every entry
	FleetTopic  = Topic{Kind: 'f'} // any node or plugin, but not the use of a node's slots
	EventsTopic = Topic{Kind: 'e'} // a new event of any kind
)

// VolumeTopic covers a volume and its claims.
func VolumeTopic(k structs.VolumeKey) Topic { return Topic{Kind: 'v', A: k.Namespace, B: k.ID} }

// diskTopic covers a disk's sites and findings.
func diskTopic(d Disk) Topic { return Topic{Kind: 'd', A: d.Plugin, B: d.ExternalID} }

// AllocationTopic covers an allocation and its claims.
func AllocationTopic(id string) Topic { return Topic{Kind: 'a', A: id} }

// NodeAllocationsTopic covers the allocations on a node, but not their claims.
func NodeAllocationsTopic(node string) Topic { return Topic{Kind: 'n', A: node} }

// ManySlots stands for any need of that many slots or more.
const ManySlots = 9

// slotsTopic covers the use of the slots of any node that has fewer than needed
// free, before the change or after it. Elsewhere there is room either way.
func slotsTopic(needed int) Topic { return Topic{Kind: '0' + byte(min(needed, ManySlots))} }

// TopicsOf returns all that may change the state of some volumes, or the verdict
// on a placement that needs them and so many slots of its node.
func (t *Tables) TopicsOf(volumes []structs.VolumeKey, slots int) []Topic {
	topics := []Topic{FleetTopic, slotsTopic(slots)}
	for _, key := range volumes {
		topics = append(topics, VolumeTopic(key.Canonical()))
		if v := t.Volume(key.Canonical()); v != nil {
			topics = append(topics, diskTopic(v.Disk()))
		}
	}
	return topics
}

// Watch is [notify.Notifier.Watch] for changes since t. On tables that no store has
// published, the channel stays open.
func (t *Tables) Watch(ctx context.Context, topics ...Topic) <-chan struct{} {
	if t.Notifier == nil {
		return make(chan struct{})
	}
	return t.Notifier.Watch(ctx, t.version, topics...)
}

// Signal is [notify.Notifier.Signal] for changes since t, which a store must have published.
func (t *Tables) Signal(topic Topic) <-chan struct{} { return t.Notifier.Signal(t.version, topic) }

// Announce stamps t as the newest state, calls show to make it visible, and wakes those
// whom the changes or the further topics concern. A Replaced wake concerns everyone.
func (n *Notifier) Announce(t *Tables, changes []db.Change, further []Topic, wake Wake, show func()) {
	topics := append(make([]Topic, 0, 2+len(further)+2*len(changes)), AnyTopic)
	topics = append(topics, further...)
	if wake.Replaced {
		topics = append(topics, notify.Everything)
	}
	for _, c := range changes {
		topics = n.appendTopics(topics, c)
	}
	n.Publish(func(version uint64) {
		t.Notifier, t.version = n, version
		show()
	}, topics, wake)
}

// appendTopics adds the topics of a change.
func (n *Notifier) appendTopics(topics []Topic, c db.Change) []Topic {
	switch w := c.(type) {
	case *db.Write[Node]:
		return n.appendNodeTopics(topics, w)
	case *db.Write[Plugin], *db.Write[Controller], *db.Write[Capacity], *db.Write[structs.Class]:
		return append(topics, FleetTopic)
	case *db.Write[Volume]:
		return append(topics, VolumeTopic(w.Row().Spec.Key()))
	case *db.Write[Allocation]:
		return append(topics, AllocationTopic(w.Row().Spec.ID), NodeAllocationsTopic(w.Row().Spec.Node))
	case *db.Write[Site]:
		return append(topics, diskTopic(w.Row().Key().Disk()))
	case *db.Write[Resource]:
		return append(topics, VolumeTopic(w.Row().Key.VolumeKey()))
	case *db.Write[Labeled]:
		return append(topics, VolumeTopic(w.Row().Key.Resource.VolumeKey()))
	case *db.Write[Finding]:
		return append(topics, diskTopic(w.Row().Disk()))
	case *db.Write[Claim]:
		return append(topics, VolumeTopic(w.Row().Key.Volume), AllocationTopic(w.Row().Key.Allocation))
	}
	return topics
}

// appendNodeTopics tells the use of slots from other changes. Every claim on a node
// with a volume limit writes that node, and would otherwise wake every reader.
func (n *Notifier) appendNodeTopics(topics []Topic, w *db.Write[Node]) []Topic {
	// The comparison is dear, so it is made only when it can spare someone.
	if !n.Watched(FleetTopic) || !sameButForSlots(w.Old, w.New) {
		return append(topics, FleetTopic)
	}
	free := min(w.Old.fewestFreeSlots(), w.New.fewestFreeSlots(), ManySlots-1)
	for needed := max(free, 0) + 1; needed <= ManySlots; needed++ {
		topics = append(topics, slotsTopic(needed))
	}
	return topics
}

func sameButForSlots(a, b *Node) bool {
	if a == nil || b == nil || len(a.Instances) != len(b.Instances) {
		return false
	}
	recounted := *a
	recounted.Instances = slices.Clone(a.Instances)
	for i, instance := range b.Instances {
		recounted.Instances[i].Held, recounted.Instances[i].Attached = instance.Held, instance.Attached
	}
	recounted.derive()
	return reflect.DeepEqual(&recounted, b)
}

func (n *Node) fewestFreeSlots() int {
	fewest := math.MaxInt
	for i := range n.Instances {
		fewest = min(fewest, n.Instances[i].freeSlots())
	}
	return fewest
}
