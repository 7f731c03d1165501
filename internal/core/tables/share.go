package tables

import (
	"hash/maphash"
	"maps"
	"slices"
	"sync/atomic"

	"github.com/volclaim/volclaim/structs"
)

// Thousands of rows have the same namespace, capabilities or topologies, and a small
// map takes over 300 bytes. Stored rows never change, so equal values can be one.

// recent remembers values that were stored lately. It is safe for concurrent use.
type recent[T any] [512]atomic.Pointer[T]

// share returns a remembered value that is equal to v, or else remembers v.
func (r *recent[T]) share(v T, hash uint64, equal func(a, b T) bool) T {
	slot := &r[hash%uint64(len(r))]
	if known := slot.Load(); known != nil && equal(*known, v) {
		return *known
	}
	slot.Store(new(v))
	return v
}

var (
	recentNames        recent[string]
	recentMaps         recent[map[string]string]
	recentCapabilities recent[[]structs.Capability]
	recentTopologies   recent[[]structs.Topology]

	shareSeed = maphash.MakeSeed()
)

// ShareName returns a string that is equal to name, which many rows may have.
func ShareName[S ~string](name S) S {
	return S(recentNames.share(string(name), maphash.String(shareSeed, string(name)), func(a, b string) bool { return a == b }))
}

// ShareMap returns a map that is equal to m. Neither may be changed afterwards.
func ShareMap(m map[string]string) map[string]string {
	if len(m) == 0 {
		return m
	}
	return recentMaps.share(m, hashMap(m), maps.Equal)
}

// ShareVolume replaces the parts of a new specification that other volumes have too.
func ShareVolume(v *structs.Volume) {
	v.Namespace, v.Plugin, v.FSType = ShareName(v.Namespace), ShareName(v.Plugin), ShareName(v.FSType)
	v.SecretRef, v.Context = ShareName(v.SecretRef), ShareMap(v.Context)
	if len(v.Capabilities) > 0 {
		hash := hashList(v.Capabilities, func(c structs.Capability) uint64 { return maphash.Comparable(shareSeed, c) })
		v.Capabilities = recentCapabilities.share(slices.Clip(v.Capabilities), hash, slices.Equal)
	}
	if len(v.Topologies) > 0 {
		v.Topologies = recentTopologies.share(slices.Clip(v.Topologies), hashList(v.Topologies, hashMap), sameTopologies)
	}
}

// sameTopologies tells a nil topology from an empty one, as a snapshot does.
func sameTopologies(a, b []structs.Topology) bool {
	return slices.EqualFunc(a, b, func(a, b structs.Topology) bool { return maps.Equal(a, b) && (a == nil) == (b == nil) })
}

func hashMap[M ~map[string]string](m M) (hash uint64) {
	for key, value := range m {
		hash += maphash.Comparable(shareSeed, [2]string{key, value})
	}
	return hash
}

func hashList[E any](list []E, hashOf func(E) uint64) (hash uint64) {
	for _, element := range list {
		hash = 31*hash + hashOf(element)
	}
	return hash
}
