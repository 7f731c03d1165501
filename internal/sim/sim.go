// Package sim plays seeded random histories against the real FSM, store, watcher
// and scheduler. A history is a scenario, so whatever it finds can be played
// again with "volclaim run".
//
// Every statement is followed by storage's own checks and the store's
// invariants. Then the faults are healed, time passes, and all must have
// settled with no operator's help.
package sim

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/volclaim/volclaim/internal/sim/rig"
	"github.com/volclaim/volclaim/internal/sim/scenario"
	"github.com/volclaim/volclaim/internal/sim/storagesim"
	"github.com/volclaim/volclaim/state"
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
	random []string // the part of the script that shrinking may cut
	rig    *rig.Rig
}

// Run plays the history of a seed.
func Run(seed uint64) *History {
	h := begin(seed)
	defer h.finish()
	g := newGenerator(seed, h.rig)
	for line := range g.lines {
		if h.random = append(h.random, line); !h.play(line) {
			break
		}
	}
	return h
}

func begin(seed uint64) *History { return &History{seed: seed, rig: rig.New(rig.Config{})} }

// play reports whether all is well so far. A refusal is part of the history.
func (h *History) play(line string) bool {
	if h.Err != nil {
		return false
	}
	statement, err := scenario.ParseLine(line)
	if err == nil {
		err = statement.Play(h.rig)
	}
	if _, unknown := errors.AsType[*rig.UnknownNameError](err); unknown {
		return true // nothing was played
	}
	if refusal, ok := errors.AsType[*structs.Refusal](err); ok {
		line, err = line+" => "+string(refusal.Reason), nil
	}
	h.Script, h.Err = append(h.Script, line), err
	return err == nil
}

func (h *History) playf(format string, args ...any) { h.play(fmt.Sprintf(format, args...)) }

// finish does what any host does in the end, and no more: it mends its plugins,
// gets each silent node back or fences it, and lets stopped allocations end.
func (h *History) finish() {
	defer h.rig.Close()
	h.play("heal")
	snap := h.rig.Snapshot()
	nodes, _ := snap.Nodes(state.Paging{})
	plugins, _ := snap.Plugins(state.Paging{})
	for _, p := range plugins.Items {
		if p.Plugin.Attach && p.HealthyControllers == 0 {
			h.playf("plugin-up %s", p.Plugin.ID)
		}
	}
	for _, n := range nodes.Items {
		for _, p := range plugins.Items {
			if !slices.ContainsFunc(n.Plugins, func(i structs.NodePlugin) bool { return i.Plugin == p.Plugin.ID && i.Healthy }) {
				h.playf("plugin-up %s node=%s", p.Plugin.ID, n.ID)
			}
		}
		switch heads := h.seed>>(n.ID[len(n.ID)-1]%8)&1 == 0; {
		case n.Status != structs.NodeReady && heads:
			h.playf("node-up %s", n.ID)
		case n.Status == structs.NodeDown:
			h.playf("node-fence %s", n.ID)
		}
	}
	h.end(func(c structs.ClaimView) bool { return c.Leaving })
	h.Calls, h.Entries = h.rig.Storage.Calls(storagesim.Tally{}), h.rig.Entries()
	for _, line := range []string{"mark", "wait 1h", "expect entries count=0", "expect calls any count=0"} {
		h.play(line)
	}
	h.end(func(structs.ClaimView) bool { return true })
	h.play("expect replay")
}

// end ends the allocations of some claims, and demands that all settles.
func (h *History) end(which func(structs.ClaimView) bool) {
	claims, _ := h.rig.Snapshot().Claims(state.ClaimQuery{})
	for _, c := range claims.Items {
		if a, _ := h.rig.Snapshot().Allocation(c.Allocation); which(c) && c.State != structs.ClaimPast && !a.Status.Ended() {
			h.playf("exit %s", c.Allocation)
		}
	}
	h.play("wait 30m")
	h.play("expect settled")
}

// Shrink returns a failing history from which no one line can be left out.
func (h *History) Shrink() *History {
	for size := max(len(h.random)/2, 1); size > 0; {
		cut := false
		for at := 0; at < len(h.random); {
			shorter := begin(h.seed)
			shorter.random = slices.Concat(h.random[:at], h.random[min(at+size, len(h.random)):])
			for _, line := range shorter.random {
				shorter.play(line)
			}
			if shorter.finish(); shorter.Err != nil {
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

// Log returns the entries that the history committed. The first has index 1.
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
