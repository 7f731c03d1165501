package structs

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Labels are a host's own notes on a volume, a snapshot or an allocation. They go with the
// record, and mean nothing to volclaim. Neither a key nor a value has a comma, and a key is
// not empty and has no "=".
type Labels map[string]string

// The limits on labels.
const (
	MaxLabels     = 64  // of one record
	MaxLabelBytes = 256 // a key, or a value
)

// String returns "key=value,key=value", sorted by key.
func (l Labels) String() string {
	var pairs []string
	for _, key := range slices.Sorted(maps.Keys(l)) {
		pairs = append(pairs, key+"="+l[key])
	}
	return strings.Join(pairs, ",")
}

// Selector picks records by their labels. It is a list with commas, and all of its terms must
// hold: "key=value" for a label with that value, and "key" for one with any. Empty picks all.
type Selector string

// Matches reports whether s picks a record that has those labels.
func (s Selector) Matches(l Labels) bool {
	if s == "" {
		return true
	}
	for term := range strings.SplitSeq(string(s), ",") {
		key, wanted, exact := strings.Cut(term, "=")
		if value, has := l[key]; !has || exact && value != wanted {
			return false
		}
	}
	return true
}

// Validate refuses a selector with a term that no label could match. Its error is a [*Refusal].
func (s Selector) Validate() error {
	var f faults
	terms := strings.Split(string(s), ",")
	if s != "" && f.within("it", len(terms), MaxLabels, "terms") {
		f.each("term", len(terms), func(i int) {
			key, value, _ := strings.Cut(terms[i], "=")
			f.label(key, value)
		})
	}
	return f.err("selector of labels")
}

// SetLabels changes some labels of a record, and leaves its others as they are. To label a
// record from its start, apply this together with the command that adds it. It needs format level 3.
type SetLabels struct {
	// Exactly one of these names the record.
	Volume     VolumeKey   `json:"volume,omitzero" cbor:"1,keyasint,omitempty"`
	Snapshot   SnapshotKey `json:"snapshot,omitzero" cbor:"2,keyasint,omitempty"`
	Allocation string      `json:"allocation,omitempty" cbor:"3,keyasint,omitempty"`

	Set    Labels   `json:"set,omitempty" cbor:"4,keyasint,omitempty"`
	Remove []string `json:"remove,omitempty" cbor:"5,keyasint,omitempty"`
}

func (c SetLabels) String() string {
	record := fmt.Sprintf("allocation %q", c.Allocation)
	if c.Volume.ID != "" {
		record = fmt.Sprintf("volume %q", c.Volume)
	}
	if c.Snapshot.ID != "" {
		record = fmt.Sprintf("snapshot %q", c.Snapshot)
	}
	return "label " + record + when(len(c.Set) > 0, fmt.Sprintf(" with %q", c.Set)) + when(len(c.Remove) > 0, fmt.Sprintf(" without %q", c.Remove))
}

// Validate implements [Command].
func (c SetLabels) Validate() error {
	var f faults
	named := 0
	if c.Volume != (VolumeKey{}) {
		named++
		f.volumeKey(c.Volume)
	}
	if c.Snapshot != (SnapshotKey{}) {
		named++
		f.snapshotKey(c.Snapshot)
	}
	if c.Allocation != "" {
		named++
		f.id("Allocation", c.Allocation)
	}
	if named != 1 {
		f.malformed("Volume, Snapshot or Allocation", "must be given, and only one of them")
	}
	if f.within("Set", len(c.Set), MaxLabels, "labels") {
		keys := slices.Sorted(maps.Keys(c.Set))
		f.each("Set", len(keys), func(i int) { f.label(keys[i], c.Set[keys[i]]) })
	}
	if f.within("Remove", len(c.Remove), MaxLabels, "keys") {
		f.each("Remove", len(c.Remove), func(i int) {
			f.label(c.Remove[i], "")
			if _, set := c.Set[c.Remove[i]]; set {
				f.add("key", "is also in Set")
			}
		})
	}
	return f.err("labels")
}

func (f *faults) label(key, value string) {
	f.text("key", key, MaxLabelBytes)
	f.text("value", value, MaxLabelBytes)
	if key == "" || strings.ContainsAny(key, "=,") || key != strings.TrimSpace(key) {
		f.add("key", `is empty, has a "=" or a comma, or begins or ends with a space`)
	}
	if strings.Contains(value, ",") {
		f.add("value", "has a comma")
	}
}
