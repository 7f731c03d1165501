package extract

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/volclaim/volclaim/internal/sim/scenario"
	"github.com/volclaim/volclaim/structs"
)

// spellable matches the names that mean nothing else in a scenario file, or in a
// Go string literal around one.
var spellable = regexp.MustCompile(`^[\pL\pN][\pL\pN_.:@+\[\]-]{0,99}$`)

// names gives the scenario's name for each name of the log. Every text that reaches a
// scenario passes through here, or is a constant.
type names struct {
	anonymize bool
	given     map[name]string
	taken     map[name]bool
	originals map[name]string // the reverse of given
	made      map[string]int  // by kind
}

type name struct{ kind, text string }

func newNames(anonymize bool) *names {
	return &names{anonymize: anonymize, given: map[name]string{}, taken: map[name]bool{}, originals: map[name]string{}, made: map[string]int{}}
}

func (n *names) of(kind, text string) string {
	if given, ok := n.given[name{kind, text}]; ok {
		return given
	}
	given := text
	if n.anonymize || !spellable.MatchString(text) || strings.EqualFold(text, "none") || n.taken[name{kind, text}] {
		given = n.invent(kind)
	}
	n.given[name{kind, text}], n.taken[name{kind, given}] = given, true
	n.originals[name{kind, given}] = text
	return given
}

// original undoes of. It is false for a name that was invented.
func (n *names) original(kind, given string) (string, bool) {
	text, ok := n.originals[name{kind, given}]
	return text, ok
}

// invent returns a name that stands for nothing else.
func (n *names) invent(kind string) string {
	for {
		n.made[kind]++
		fresh := name{kind, fmt.Sprint(kind, "-", n.made[kind])}
		if !n.taken[fresh] {
			n.taken[fresh] = true
			return fresh.text
		}
	}
}

func (n *names) allocation(id string) string { return n.of("allocation", id) }
func (n *names) node(id string) string       { return n.of("node", id) }
func (n *names) machine(id string) string    { return n.of("machine", id) }
func (n *names) disk(id string) string       { return n.of("disk", id) }
func (n *names) plugin(id string) string     { return n.of("plugin", id) }

func (n *names) volume(key structs.VolumeKey) string {
	key = key.Canonical()
	if key.Namespace == structs.DefaultNamespace {
		return n.of("volume", key.ID)
	}
	return n.of("namespace", key.Namespace) + "/" + n.of("volume", key.ID)
}

func (n *names) snapshot(key structs.SnapshotKey) string {
	return n.of("snapshot", strings.TrimPrefix(key.String(), structs.DefaultNamespace+"/"))
}

// volumeKey returns what the simulated cluster calls a volume.
func (n *names) volumeKey(key structs.VolumeKey) structs.VolumeKey {
	return scenario.VolumeKey(n.volume(key))
}
