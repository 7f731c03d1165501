package tables

import (
	"hash/fnv"
	"math"
	"reflect"
	"slices"

	"github.com/volclaim/volclaim/structs"
)

// Topic is something whose change a reader can wait for.
type Topic struct {
	kind byte
	a, b string
}

// The topics that name no record.
var (
	AnyTopic         = Topic{kind: '*'} // every entry
	FleetTopic       = Topic{kind: 'f'} // any node or plugin, but not the use of a node's slots
	EventsTopic      = Topic{kind: 'e'} // a new event of any kind
	ClaimEventsTopic = Topic{kind: 'c'} // a new claim event
)

// VolumeTopic covers a volume and its claims.
func VolumeTopic(k structs.VolumeKey) Topic { return Topic{'v', k.Namespace, k.ID} }

// DiskTopic covers a disk's sites.
func DiskTopic(d Disk) Topic { return Topic{'d', d.Plugin, d.ExternalID} }

// AllocationTopic covers an allocation and its claims.
func AllocationTopic(id string) Topic { return Topic{'a', id, ""} }

// ManySlots stands for any need of that many slots or more.
const ManySlots = 9

// slotsTopic covers the use of the slots of any node that has fewer than needed
// free, before the change or after it. Elsewhere there is room either way.
func slotsTopic(needed int) Topic { return Topic{kind: '0' + byte(min(needed, ManySlots))} }

// TopicsOf returns all that may change the state of some volumes, or the verdict
// on a placement that needs them and so many slots of its node.
func (t *Tables) TopicsOf(volumes []structs.VolumeKey, slots int) []Topic {
	topics := []Topic{FleetTopic, slotsTopic(slots)}
	for _, key := range volumes {
		topics = append(topics, VolumeTopic(key.Canonical()))
		if v := t.Volume(key.Canonical()); v != nil {
			topics = append(topics, DiskTopic(v.Disk()))
		}
	}
	return topics
}

// buckets is how many groups of topics a [Notifier] remembers the last change of.
const buckets = 1 << 12

func (t Topic) bucket() uint32 {
	h := fnv.New32a()
	_, _ = h.Write(newKey().class(t.kind).str(t.a).str(t.b)) // a hash never fails
	return h.Sum32() % buckets
}

// announce touches the topics of a change.
func (n *Notifier) announce(c Change) {
	switch w := c.(type) {
	case *Write[Node]:
		n.announceNode(w)
	case *Write[Plugin], *Write[Controller]:
		n.touch(FleetTopic)
	case *Write[Volume]:
		n.touch(VolumeTopic(w.Row().Spec.Key()))
	case *Write[Allocation]:
		n.touch(AllocationTopic(w.Row().Spec.ID))
	case *Write[Site]:
		n.touch(DiskTopic(w.Row().Key().Disk()))
	case *Write[Resource]:
		n.touch(VolumeTopic(w.Row().Key.VolumeKey()))
	case *Write[Finding]:
		n.touch(DiskTopic(w.Row().Disk()))
	case *Write[Claim]:
		n.touch(VolumeTopic(w.Row().Key.Volume))
		n.touch(AllocationTopic(w.Row().Key.Allocation))
	}
}

// announceNode tells the use of slots from other changes. Every claim on a node
// with a volume limit writes that node, and would otherwise wake every reader.
func (n *Notifier) announceNode(w *Write[Node]) {
	// The comparison is dear, so it is made only when it can spare someone.
	if len(n.watches[FleetTopic]) == 0 || !sameButForSlots(w.Old, w.New) {
		n.touch(FleetTopic)
		return
	}
	free := min(w.Old.fewestFreeSlots(), w.New.fewestFreeSlots(), ManySlots-1)
	for needed := max(free, 0) + 1; needed <= ManySlots; needed++ {
		n.touch(slotsTopic(needed))
	}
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
