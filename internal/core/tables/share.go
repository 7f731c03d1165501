package tables

import (
	"hash/fnv"
	"maps"
	"slices"
	"sync/atomic"

	"github.com/volclaim/volclaim/structs"
)

// Thousands of rows have the same namespace, capabilities or topologies, and a small
// map takes over 300 bytes. Stored rows never change, so equal values can be one.

// recent remembers values that were stored lately. It is safe for concurrent use.
type recent[T any] [4096]atomic.Pointer[T]

// maxShared is the size of the largest value that is remembered. One may outlive all its
// rows, so this bounds what is held for nothing to a few megabytes of each kind.
const maxShared = 1 << 10

// fingerprint is the hash of a value, and about how many bytes the value takes.
type fingerprint struct {
	hash  uint64
	bytes int
}

// share returns a remembered value that is equal to v, or else remembers v.
func (r *recent[T]) share(v T, f fingerprint, equal func(a, b T) bool) T {
	if f.bytes == 0 || f.bytes > maxShared {
		return v
	}
	slot := &r[f.hash%uint64(len(r))]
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
)

// shareName returns a string that is equal to name, which many rows may have.
func shareName[S ~string](name S) S {
	return S(recentNames.share(string(name), fingerprintName(name), func(a, b string) bool { return a == b }))
}

// ShareMap returns a map that is equal to m. Neither may be changed afterwards.
func ShareMap(m map[string]string) map[string]string {
	return recentMaps.share(m, fingerprintMap(m), maps.Equal)
}

// ShareVolume replaces the parts of a new specification that other volumes have too.
func ShareVolume(v *structs.Volume) {
	v.Namespace, v.Plugin, v.FSType = shareName(v.Namespace), shareName(v.Plugin), shareName(v.FSType)
	v.SecretRef, v.Context = shareName(v.SecretRef), ShareMap(v.Context)
	v.Capabilities = recentCapabilities.share(slices.Clip(v.Capabilities), fingerprintList(v.Capabilities, fingerprintCapability), slices.Equal)
	v.Topologies = recentTopologies.share(slices.Clip(v.Topologies), fingerprintList(v.Topologies, fingerprintMap), sameTopologies)
}

// ShareAllocation replaces the names in a new allocation that others have too.
func ShareAllocation(a *structs.Allocation) {
	a.Namespace, a.Job, a.Node, a.Status = shareName(a.Namespace), shareName(a.Job), shareName(a.Node), shareName(a.Status)
}

// sameTopologies tells a nil topology from an empty one, as a snapshot does.
func sameTopologies(a, b []structs.Topology) bool {
	return slices.EqualFunc(a, b, func(a, b structs.Topology) bool { return maps.Equal(a, b) && (a == nil) == (b == nil) })
}

// elementBytes is about what an element of a map or a list takes, beside its text.
const elementBytes = 64

func fingerprintName[S ~string](name S) fingerprint {
	hash := fnv.New64a()
	hash.Write([]byte(name))
	return fingerprint{hash.Sum64(), len(name)}
}

func fingerprintCapability(c structs.Capability) fingerprint {
	f := fingerprintName(c.Mode)
	if c.Block {
		f.hash++
	}
	return f
}

func fingerprintMap[M ~map[string]string](m M) (f fingerprint) {
	for key, value := range m {
		f.hash += fingerprintName(key).hash * fingerprintName(value).hash
		f.bytes += elementBytes + len(key) + len(value)
	}
	return f
}

func fingerprintList[E any](list []E, fingerprintOf func(E) fingerprint) (f fingerprint) {
	for _, element := range list {
		next := fingerprintOf(element)
		f.hash = 31*f.hash + next.hash
		f.bytes += elementBytes + next.bytes
	}
	return f
}
