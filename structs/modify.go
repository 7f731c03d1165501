package structs

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// ModifyVolume changes some of a disk's mutable parameters, such as its speed, and leaves the
// others. It needs format level 3, and a plugin that has the verb.
//
// It adds to a change that is still to be made, unless storage has refused that one for good:
// then it takes its place.
type ModifyVolume struct {
	Volume VolumeKey `json:"volume" cbor:"1,keyasint,omitempty"`

	// Either is given. Set reaches the plugin unchanged. Cancel gives up the change that is
	// still to be made, and does not undo what storage may have done of it.
	Set    map[string]string `json:"set,omitempty" cbor:"2,keyasint,omitempty"`
	Cancel bool              `json:"cancel,omitempty" cbor:"3,keyasint,omitempty"`
}

func (c ModifyVolume) String() string {
	if c.Cancel {
		return fmt.Sprintf("give up the modification of %q", c.Volume)
	}
	return fmt.Sprintf("modify %q of %q", slices.Sorted(maps.Keys(c.Set)), c.Volume)
}

// Validate implements [Command].
func (c ModifyVolume) Validate() error {
	var f faults
	f.volumeKey(c.Volume)
	f.stringMap("Set", c.Set)
	if c.Cancel == (len(c.Set) > 0) {
		f.malformed("Set or Cancel", "must be given, and not both")
	}
	return f.err("modification")
}

func quotedPairs(parameters map[string]string) string {
	var pairs []string
	for _, key := range slices.Sorted(maps.Keys(parameters)) {
		pairs = append(pairs, strconv.Quote(key+"="+parameters[key]))
	}
	return strings.Join(pairs, ", ")
}
