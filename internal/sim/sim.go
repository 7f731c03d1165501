// Package sim plays seeded random histories against the real FSM, store, watcher
// and scheduler. A history is a scenario, so whatever it finds can be played
// again with "volclaim run".
//
// Every statement is followed by storage's own checks and the store's
// invariants. Then the faults are healed, time passes, and all must have
// come to rest with no help beyond the duties of a host.
package sim

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"

	"github.com/volclaim/volclaim/internal/sim/rig"
	"github.com/volclaim/volclaim/internal/sim/scenario"
	"github.com/volclaim/volclaim/structs"
)

// History is one run.
type History struct {
	// Script is all that was played, as the lines of a scenario file.
	Script []string

	// Err is the failure of its last line, or nil.
	Err error

	// Calls and Entries count the work that it caused.
	Calls, Entries int

	seed   uint64
	plan   plan
	random []string // the steps of the script that shrinking may cut
	rig    *rig.Rig
}

// Options narrow the histories that seeds give. The zero value allows all.
type Options struct {
	// Level is the format level throughout. With zero, the seed chooses the oldest
	// that runs, the newest, or one that is raised in mid-history.
	Level int

	// Without lists themes to leave out. A history with [Restores] has no single log.
	Without []Theme
}

// plan is what a seed decides before the first line.
type plan struct {
	first, last int // format levels
	themes      []Theme

	// operated says that an operator ends the history's waits with remedies,
	// before the faults are healed.
	operated bool
}

func newPlan(seed uint64, options Options) plan {
	random := rand.New(rand.NewPCG(seed, 1))
	const old, newest = rig.OldestLevel, structs.FormatLevel
	levels := [...][2]int{{old, old}, {old, newest}, {newest, newest}}[min(random.IntN(8), 2)]
	p := plan{first: cmp.Or(options.Level, levels[0]), last: cmp.Or(options.Level, levels[1]), themes: []Theme{Claims}}
	for _, theme := range optionalThemes {
		if random.IntN(5) < 2 && !slices.Contains(options.Without, theme) {
			p.themes = append(p.themes, theme)
		}
	}
	p.operated = slices.Contains(p.themes, Operators) && random.IntN(2) == 0
	return p
}

// Run plays the history of a seed.
func Run(seed uint64) *History { return RunWith(seed, Options{}) }

// RunWith plays the history of a seed, within some options.
func RunWith(seed uint64, options Options) *History {
	h := begin(seed, newPlan(seed, options))
	defer h.finish()
	for step := range newGenerator(seed, h.plan, h.rig).steps {
		if !h.step(step) {
			break
		}
	}
	return h
}

func begin(seed uint64, plan plan) *History {
	h := &History{seed: seed, plan: plan, rig: rig.New(rig.Config{})}
	if plan.first != structs.FormatLevel {
		h.playf("format %d", plan.first)
	}
	return h
}

// step plays lines that belong together, and reports whether all is well so far.
func (h *History) step(lines string) bool {
	h.random = append(h.random, lines)
	for line := range strings.SplitSeq(lines, "\n") {
		h.play(line)
	}
	return h.Err == nil
}

// play plays a line, unless one has failed. A refusal is part of the history.
func (h *History) play(line string) {
	if h.Err != nil {
		return
	}
	statement, err := scenario.ParseLine(line)
	if err == nil {
		err = statement.Play(h.rig)
	}
	if _, unknown := errors.AsType[*rig.UnknownNameError](err); unknown {
		return // nothing was played
	}
	if refusal, ok := errors.AsType[*structs.Refusal](err); ok {
		line, err = line+" => "+string(refusal.Reason), nil
	}
	h.Script, h.Err = append(h.Script, line), err
}

func (h *History) playf(format string, args ...any) { h.play(fmt.Sprintf(format, args...)) }

// particulars matches what differs between two failures of one kind.
var particulars = regexp.MustCompile(`"[^"]*"|[0-9][0-9a-f]*|[0-9a-f]{16,}`)

// kind returns the beginning of the failure's message, without names and numbers.
func (h *History) kind() string {
	if h.Err == nil {
		return ""
	}
	text := particulars.ReplaceAllString(h.Err.Error(), "")
	return text[:min(len(text), 40)]
}

// Shrink returns a history that fails in the same way, and from which no one step
// can be left out. To fail in any way would not do: a cut can break a host's duty.
func (h *History) Shrink() *History {
	if h.plan.first != h.plan.last {
		oneLevel := h.plan
		oneLevel.first = oneLevel.last
		simpler := h.replay(oneLevel, slices.DeleteFunc(slices.Clone(h.random), func(step string) bool { return step == raise }))
		if simpler.kind() == h.kind() {
			h = simpler
		}
	}
	for size := max(len(h.random)/2, 1); size > 0; {
		cut := false
		for at := 0; at < len(h.random); {
			// The raising of the level stays, as later steps may be unsafe without it.
			end := min(at+size, len(h.random))
			if slices.Contains(h.random[at:end], raise) {
				at += size
				continue
			}
			shorter := h.replay(h.plan, slices.Concat(h.random[:at], h.random[end:]))
			if shorter.kind() == h.kind() {
				h, cut = shorter, true
			} else {
				at += size
			}
		}
		if size > 1 || !cut {
			size /= 2
		}
	}
	return h
}

// replay plays other steps to the end, under h's seed.
func (h *History) replay(plan plan, steps []string) *History {
	other := begin(h.seed, plan)
	defer other.finish()
	for _, step := range steps {
		if !other.step(step) {
			break
		}
	}
	return other
}

// Log returns the entries that the history committed. Unless it has restored a
// backup, those are all, and the first has index 1.
func (h *History) Log() [][]byte { return h.rig.Log() }

// String returns the history as a scenario file.
func (h *History) String() string {
	var b strings.Builder
	fmt.Fprintf(&b, "# From seed %d.\n", h.seed)
	if h.Err != nil {
		fmt.Fprintf(&b, "# The last line fails: %s\n", strings.ReplaceAll(h.Err.Error(), "\n", "\n# "))
	}
	return b.String() + strings.Join(h.Script, "\n") + "\n"
}
