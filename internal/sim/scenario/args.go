package scenario

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/volclaim/volclaim/internal/sim/rig"
	"github.com/volclaim/volclaim/internal/sim/storagesim"
	"github.com/volclaim/volclaim/structs"
)

// maxDuration keeps the fake clock far from the end of its range.
const maxDuration = 100 * 365 * 24 * time.Hour

// args holds the words after a statement's name. Its readers keep the first
// error and return zero values, so a statement reads as a plain list of them.
type args struct {
	label   string // the statement, and where it stands
	words   []string
	options map[string][]string
	err     error
}

func (a *args) fail(format string, values ...any) {
	if a.err == nil {
		a.err = fmt.Errorf(format, values...)
	}
}

// read splits the words into those that come first and the options.
func (a *args) read(f form) {
	var names []string
	specs := map[string]string{}
	for spec := range strings.FieldsSeq(f.options) {
		name := strings.TrimRight(spec, "=!*")
		names, specs[name] = append(names, name), spec
	}
	first := strings.Fields(f.args)
	for i, name := range first {
		if i == len(a.words) {
			a.fail("%s is missing", name)
			return
		}
		if option, _, ok := strings.Cut(a.words[i], "="); ok && specs[strings.ToLower(option)] != "" {
			a.fail("%s is missing before %.80q", name, a.words[i])
		}
	}

	a.options = map[string][]string{}
	for rest := a.words[len(first):]; len(rest) > 0; rest = rest[1:] {
		word, value, hasValue := strings.Cut(rest[0], "=")
		name := strings.ToLower(word)
		if name == "contains" { // free text, to the end of the line
			value, rest = strings.Join(append([]string{value}, rest[1:]...), " "), rest[:1]
		}
		switch spec := specs[name]; {
		case spec == "":
			a.fail("%w", unknown("option", word, names))
		case strings.Contains(spec, "=") && value == "":
			a.fail("%s needs a value, as in %s=…, with no space around the sign", name, name)
		case !strings.Contains(spec, "=") && hasValue:
			a.fail("%s takes no value", name)
		case a.has(name) && !strings.HasSuffix(spec, "*"):
			a.fail("%s is given twice", name)
		}
		a.options[name] = append(a.options[name], value)
	}
	for _, name := range names {
		if strings.HasSuffix(specs[name], "!") && !a.has(name) {
			a.fail("%s= is missing", name)
		}
	}
}

func (a *args) has(name string) bool { return len(a.options[name]) > 0 }

func (a *args) text(name string) string {
	if !a.has(name) {
		return ""
	}
	return a.options[name][0]
}

func (a *args) list(name, value string) []string {
	if value == "" {
		return nil
	}
	items := strings.Split(value, ",")
	if slices.Contains(items, "") {
		a.fail("%s has an empty item in %.80q", name, value)
	}
	return items
}

// listOrNone returns an empty list, not nil, for "none".
func (a *args) listOrNone(name, value string) []string {
	if strings.EqualFold(value, "none") {
		return []string{}
	}
	return a.list(name, value)
}

func (a *args) number(name, value string) int {
	if value == "" {
		return 0
	}
	n, err := strconv.ParseUint(value, 10, 31)
	if err != nil {
		a.fail("%s must be a whole number, zero or more, not %.80q", name, value)
	}
	return int(n)
}

func (a *args) count(name string) int { return a.number(name, a.text(name)) }

// size reads a number of GiB, and returns bytes.
func (a *args) size(value string) int64 {
	return int64(a.number("a size in GiB", value)) * storagesim.GiB
}

func (a *args) duration(name, value string) time.Duration {
	if value == "" {
		return 0
	}
	d, err := time.ParseDuration(strings.ToLower(value))
	if err != nil || d < 0 || d > maxDuration {
		a.fail("%s must be a duration such as 90s or 1h30m, up to %v, not %.80q", name, maxDuration, value)
	}
	return d
}

// yes reads an option that is yes unless it says no.
func (a *args) yes(name string) bool {
	if !a.has(name) {
		return true
	}
	value := oneOf(a, "value of "+name, a.text(name), []string{"yes", "no", "true", "false", "on", "off"})
	return value == "yes" || value == "true" || value == "on"
}

func (a *args) topology(value string) structs.Topology { return a.pairs("topology", value) }

func (a *args) pairs(name, value string) map[string]string {
	pairs := map[string]string{}
	for _, pair := range a.list(name, value) {
		key, value, ok := strings.Cut(pair, ":")
		if _, twice := pairs[key]; !ok || key == "" || twice {
			a.fail("%s must be key:value pairs with distinct keys, and has %.80q", name, pair)
		}
		pairs[key] = value
	}
	return pairs
}

// parameters reads an option of key:value pairs, and returns nil without it.
func (a *args) parameters(name string) map[string]string {
	if !a.has(name) {
		return nil
	}
	return a.pairs(name, a.text(name))
}

// kubernetesModes has the access modes of Kubernetes, by what they allow there.
var kubernetesModes = map[string]structs.AccessMode{
	"readwriteoncepod": structs.SingleNodeSingleWriter, "rwop": structs.SingleNodeSingleWriter,
	"readwriteonce": structs.SingleNodeMultiWriter, "rwo": structs.SingleNodeMultiWriter,
	"readonlymany": structs.MultiNodeReaderOnly, "rox": structs.MultiNodeReaderOnly,
	"readwritemany": structs.MultiNodeMultiWriter, "rwx": structs.MultiNodeMultiWriter,
}

// AccessMode respells a mode of CSI or Kubernetes as volclaim's. It does not check that there is such a mode.
func AccessMode(word string) structs.AccessMode {
	word = strings.ToLower(word)
	if mode, ok := kubernetesModes[word]; ok {
		return mode
	}
	return structs.AccessMode(strings.ReplaceAll(word, "_", "-"))
}

func (a *args) mode(value string) structs.AccessMode {
	return oneOf(a, "access mode", string(AccessMode(value)), structs.AccessModes())
}

func oneOf[S ~string](a *args, what, word string, valid []S) S {
	if found := S(strings.ToLower(word)); slices.Contains(valid, found) {
		return found
	}
	names := make([]string, len(valid))
	for i, v := range valid {
		names[i] = string(v)
	}
	a.fail("%w", unknown(what, word, names))
	return ""
}

// VolumeKey reads "ID" or "namespace/ID".
func VolumeKey(name string) structs.VolumeKey { return rig.Key(name) }

var (
	wordKinds = map[string]rig.Kind{
		"ALLOCATION": rig.KindAllocation, "VOLUME": rig.KindVolume, "NODE": rig.KindNode, "PLUGIN": rig.KindPlugin,
		"SNAPSHOT": rig.KindSnapshot,
	}
	optionKinds = map[string]rig.Kind{
		"node": rig.KindNode, "volume": rig.KindVolume, "from": rig.KindVolume, "snapshot": rig.KindSnapshot,
	}
	listKinds = map[string]rig.Kind{
		"replaces": rig.KindAllocation, "without-allocations": rig.KindAllocation, "without-nodes": rig.KindNode,
	}
)

// names returns the things that a statement takes to be known.
func (a *args) names(f form) []name {
	var names []name
	for i, word := range strings.Fields(f.args) {
		if kind := wordKinds[word]; kind != "" && (i > 0 || !f.introduces) {
			names = append(names, name{kind, a.words[i]})
		}
	}
	for _, option := range slices.Sorted(maps.Keys(a.options)) {
		if kind := optionKinds[option]; kind != "" && !f.foresees {
			names = append(names, name{kind, a.text(option)})
		}
		if kind := listKinds[option]; kind != "" {
			for _, item := range a.list(option, a.text(option)) {
				names = append(names, name{kind, item})
			}
		}
	}
	return names
}

// placement reads what place, adopt and verdicts have in common.
func (a *args) placement(name string) (p structs.Placement, stop []string) {
	p.Allocation = rig.NewAllocation(name, a.text("node"))
	p.Allocation.Job, p.Allocation.Index = a.text("job"), a.count("index")
	for _, volume := range a.list("volumes", a.text("volumes")) {
		key := rig.Key(volume)
		r := structs.VolumeRequest{Namespace: key.Namespace, ID: key.ID, PerAllocation: a.has("index"), ReadOnly: a.has("read-only"), Class: a.text("class")}
		if a.has("mode") {
			r.Capability.Mode = a.mode(a.text("mode"))
		}
		p.Volumes = append(p.Volumes, r)
	}
	return p, a.list("replaces", a.text("replaces"))
}
