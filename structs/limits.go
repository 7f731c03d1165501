package structs

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"unicode/utf8"
)

// Input beyond these limits is refused as [ReasonInvalid]. Every string must
// also be UTF-8 and free of NUL.
const (
	MaxIDBytes         = 1024     // any ID or name, external ones included
	MaxTextBytes       = 4096     // a path, a secret reference, the reason for a decision
	MaxMapEntries      = 256      // a context, a topology, mount flags, a volume's list of topologies
	MaxMapBytes        = 64 << 10 // the strings of one context or topology, or all mount flags
	MaxPlacementClaims = 256      // volumes of one placement
	MaxPlanSize        = 20_000   // stops, placements and claims of one plan, added up
	MaxReportedMounts  = 16_384   // mounts of one report
	MaxSpecBytes       = 16 << 10 // the spec of one allocation
	MaxSyncSize        = 500_000  // nodes and allocations of one sync, added up
)

// maxFaults keeps the refusal of a huge command readable.
const maxFaults = 100

// faults gathers what is wrong with a command, so that one error names it all.
type faults struct {
	list    []string
	omitted int

	// anyMalformed says that one of them was reported by malformed.
	anyMalformed bool

	// Within a list, faults are reported as those of element in[at].
	in string
	at int
}

// malformed reports a fault that would make the state unusable, and that therefore
// halts a server which finds it in the log.
//
// Invariant: no check of a released command begins to use it. Otherwise an entry
// that an older release wrote could halt a newer one. New checks use add.
func (f *faults) malformed(field, problem string) {
	f.anyMalformed = true
	f.add(field, problem)
}

// add reports a fault that keeps a command from being proposed.
func (f *faults) add(field, problem string) {
	if len(f.list) == maxFaults {
		f.omitted++
		return
	}
	if f.in != "" {
		field = strings.TrimSuffix(fmt.Sprintf("%s[%d].%s", f.in, f.at, field), ".")
	}
	f.list = append(f.list, field+" "+problem)
}

// each checks the n elements of the list called name.
func (f *faults) each(name string, n int, check func(i int)) {
	in, at := f.in, f.at
	if in != "" {
		name = fmt.Sprintf("%s[%d].%s", in, at, name)
	}
	for i := range n {
		f.in, f.at = name, i
		check(i)
	}
	f.in, f.at = in, at
}

func (f *faults) err(command string) error {
	if len(f.list) == 0 {
		return nil
	}
	message := "invalid " + command + ": " + strings.Join(f.list, "; ")
	if f.omitted > 0 {
		message += fmt.Sprintf("; and %d more", f.omitted)
	}
	return &Refusal{Reason: ReasonInvalid, Message: message, Faults: f.list, Malformed: f.anyMalformed}
}

// within reports whether a size keeps to its limit.
func (f *faults) within(field string, size, limit int, unit string) bool {
	if size > limit {
		f.add(field, fmt.Sprintf("has %d %s, over the limit of %d", size, unit, limit))
	}
	return size <= limit
}

// text never repeats s in a fault: it may be huge, or a mount flag.
func (f *faults) text(field, s string, limit int) {
	if !f.within(field, len(s), limit, "bytes") {
		return
	}
	if !utf8.ValidString(s) {
		f.malformed(field, "is not valid UTF-8")
	}
	if strings.IndexByte(s, 0) >= 0 {
		f.malformed(field, "contains a NUL")
	}
}

func (f *faults) optionalID(field, s string) { f.text(field, s, MaxIDBytes) }

func (f *faults) id(field, s string) {
	if s == "" {
		f.malformed(field, "is empty")
	}
	f.optionalID(field, s)
}

// namespace has no slash, so that "namespace/id" reads in one way only.
func (f *faults) namespace(field, s string) {
	f.optionalID(field, s)
	if strings.Contains(s, "/") {
		f.add(field, `contains a "/"`)
	}
}

func (f *faults) optionalPath(field, s string) {
	f.text(field, s, MaxTextBytes)
	if s != "" && (!path.IsAbs(s) || slices.Contains(strings.Split(s, "/"), "..")) {
		f.add(field, `must be an absolute path without ".."`)
	}
}

func (f *faults) notNegative(field string, n int64) {
	if n < 0 {
		f.malformed(field, "is negative")
	}
}

func (f *faults) texts(field string, all []string) {
	size := 0
	for _, s := range all {
		size += len(s)
	}
	if f.within(field, size, MaxMapBytes, "bytes") {
		f.text(field, strings.Join(all, " "), MaxMapBytes+len(all))
	}
}

func (f *faults) stringMap(field string, m map[string]string) {
	if len(m) == 0 || !f.within(field, len(m), MaxMapEntries, "entries") {
		return
	}
	if _, ok := m[""]; ok {
		f.add(field, "has an empty key")
	}
	f.texts(field, slices.AppendSeq(slices.Collect(maps.Keys(m)), maps.Values(m)))
}

func (f *faults) topologies(all []Topology) {
	if f.within("Topologies", len(all), MaxMapEntries, "entries") {
		f.each("Topologies", len(all), func(i int) { f.topology("", all[i]) })
	}
}

func (f *faults) topology(field string, t Topology) {
	f.stringMap(field, t)
	if len(t) < 2 || len(t) > MaxMapEntries {
		return
	}
	folded := make(map[string]bool, len(t))
	for key := range t {
		folded[strings.ToLower(key)] = true
	}
	if len(folded) < len(t) {
		f.add(field, "has keys that differ only in case")
	}
}

// unique reports a second use of id within a list.
func (f *faults) unique(field, id string, seen map[string]bool) {
	if seen[id] {
		f.malformed(field, fmt.Sprintf("repeats %.64q", id))
	}
	seen[id] = true
}
