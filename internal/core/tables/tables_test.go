package tables

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/structs"
)

func volume(id, disk string) *Volume {
	return &Volume{Spec: &structs.Volume{Namespace: "ns", ID: id, Plugin: "p", ExternalID: disk}}
}

// Random writes, in which disks pass from volume to volume, are held against a map.
func TestReadsSeeThroughTheBufferAcrossFlushesAndRollbacks(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	committed, model := New(), map[string]*Volume{}
	check := func(in *Tables, model map[string]*Volume) {
		want := slices.Collect(maps.Values(model))
		slices.SortFunc(want, func(a, b *Volume) int { return strings.Compare(a.Spec.ID, b.Spec.ID) })
		require.Equal(t, want, in.VolumesOfNamespace("ns").List())
		slices.SortFunc(want, func(a, b *Volume) int { return strings.Compare(a.Spec.ExternalID, b.Spec.ExternalID) })
		require.Equal(t, want, in.VolumesOfPlugin("p").List())
		for _, v := range want {
			require.Same(t, v, in.VolumeOfDisk(v.Disk()))
		}
	}
	for range 30 {
		tx, before := committed.Begin(), maps.Clone(model)
		save, saved := tx.Save(), maps.Clone(model)
		for i := range random.IntN(1500) {
			id := fmt.Sprint("v", random.IntN(12))
			old, fresh := tx.Volume(structs.VolumeKey{Namespace: "ns", ID: id}), volume(id, fmt.Sprint("d", random.IntN(12)))
			require.Equal(t, model[id], old)
			switch roll := random.IntN(100); {
			case roll == 0:
				tx.Rollback(save)
				model = maps.Clone(saved)
			case roll < 5:
				save, saved = tx.Save(), maps.Clone(model)
			case old != nil && roll < 50:
				model[id] = volume(id, old.Spec.ExternalID)
				tx.PutVolume(old, model[id])
			case old != nil:
				delete(model, id)
				tx.PutVolume(old, nil)
			case tx.VolumeOfDisk(fresh.Disk()) == nil:
				model[id] = fresh
				tx.PutVolume(nil, fresh)
			}
			if i%50 == 0 {
				check(&tx.Tables, model)
			}
		}
		next := tx.Commit()
		check(committed, before)
		check(next, model)
		committed = next
	}
}

func TestKeysMatchWholeFields(t *testing.T) {
	tx := New().Begin()
	for i, key := range []structs.VolumeKey{{Namespace: "a", ID: "bc"}, {Namespace: "ab", ID: "c"}} {
		tx.PutVolume(nil, &Volume{Spec: &structs.Volume{Namespace: key.Namespace, ID: key.ID, ExternalID: fmt.Sprint(i)}})
	}
	in := tx.Commit()
	assert.Len(t, in.Volumes().List(), 2)
	assert.Len(t, in.VolumesOfNamespace("a").List(), 1)
	assert.Nil(t, in.Volume(structs.VolumeKey{Namespace: "a", ID: "b"}))
}

func TestAKeyThatOneRowGivesUpStaysWithTheRowThatTakesIt(t *testing.T) {
	for _, machines := range [][2]string{{"a", "b"}, {"b", "a"}} {
		node, volume := NodeRef{ID: "n", Incarnation: 1}, &structs.Volume{ID: "v", Plugin: "p", ExternalID: "d"}
		first := &Site{Node: node, Volume: volume, ExternalNodeID: machines[0]}
		tx := New().Begin()
		tx.PutSite(nil, first)

		tx = tx.Commit().Begin()
		moved, second := first.Clone(), &Site{Node: node, Volume: volume, ExternalNodeID: machines[1]}
		moved.Node.Incarnation = 2
		tx.PutSite(first, moved)
		tx.PutSite(nil, second)
		require.Same(t, second, tx.Commit().SiteOnNode(node, first.Key().Disk()))
	}
}

func TestAnInstanceIsWithinEachOfItsSegmentsHoweverManyItHas(t *testing.T) {
	topology := structs.Topology{}
	for i := range 8 {
		topology[fmt.Sprint("key", i)] = fmt.Sprint("value", i)
		n := &Node{Instances: []Instance{{Spec: structs.NodePlugin{Plugin: "p", Topology: topology}}}}
		n.derive()
		instance := n.Instance("p")
		assert.True(t, instance.Within(Segments(topology)))
		for key := range topology {
			assert.False(t, instance.Within(Segments(structs.Topology{key: "other"})))
		}
		assert.False(t, instance.Within(Segments(structs.Topology{"absent": ""})))
	}
}

// A change that Same overlooks is never stored.
func TestSameNoticesEveryFieldOfASiteThatCanChange(t *testing.T) {
	fixed := []string{"ID", "ExternalNodeID", "ReadOnly", "PublishContext", "SnapshotMounts"}
	for field := range reflect.TypeFor[Site]().Fields() {
		var changed Site
		value := reflect.ValueOf(&changed).Elem().FieldByIndex(field.Index)
		for value.Kind() == reflect.Struct {
			value = value.Field(0)
		}
		switch kind := value.Kind(); {
		case slices.Contains(fixed, field.Name):
			continue
		case field.Name == "LeftoverMounts":
			changed.LeftoverMounts = changed.LeftoverMounts.With(LeftMount{})
		case kind == reflect.Bool:
			value.SetBool(true)
		case kind == reflect.Pointer:
			value.Set(reflect.New(value.Type().Elem()))
		case kind == reflect.Slice:
			value.Set(reflect.MakeSlice(value.Type(), 1, 1))
		default:
			value.Set(reflect.ValueOf(1).Convert(value.Type()))
		}
		assert.False(t, new(Site).Same(&changed), field.Name)
	}
}
