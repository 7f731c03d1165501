package scenario

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/volclaim/volclaim/internal/sim/rig"
	"github.com/volclaim/volclaim/internal/sim/storagesim"
	"github.com/volclaim/volclaim/structs"
)

var expectations = map[string]form{
	"claim":      {args: "ALLOCATION VOLUME STATE", build: expectClaim},
	"volume":     {args: "VOLUME", options: "live= past= mode= gone", build: expectVolume},
	"attached":   {args: "VOLUME MACHINES", build: expectAttached},
	"mounts":     {args: "VOLUME COUNT", build: expectMounts},
	"calls":      {args: "CALL", options: "volume= node= count= min= max=", build: expectCalls},
	"entries":    {options: "count= min= max=", build: expectEntries},
	"verdict":    {options: "node=! volumes=! mode= read-only index= replaces= class= is=!", foresees: true, build: expectVerdict},
	"labeled":    {args: "LABELS VOLUMES", build: expectLabeled},
	"blocked":    {args: "ALLOCATION VOLUME", options: "by=!", build: expectBlocked},
	"explain":    {args: "VOLUME", options: "contains=!", build: expectExplain},
	"plugin":     {args: "PLUGIN", options: "controllers= nodes= gone", build: expectPlugin},
	"flags":      {args: "ALLOCATION VOLUME FLAGS", build: expectFlags},
	"size":       {args: "VOLUME SIZE", build: expectSize},
	"parameters": {args: "VOLUME PAIRS", build: expectParameters},
	"disks":      expectCount((*rig.Rig).ExpectDisks),
	"snapshots":  expectCount((*rig.Rig).ExpectSnapshots),
	"replay":     {build: func(*args) action { return (*rig.Rig).CheckReplay }},
	"settled":    {build: func(*args) action { return (*rig.Rig).CheckSettled }},
}

func expectClaim(a *args) action {
	want := oneOf(a, "state", a.words[2], []structs.ClaimState{
		structs.ClaimWaiting, structs.ClaimStarting, structs.ClaimMounted, structs.ClaimPast, structs.ClaimGone,
	})
	return func(r *rig.Rig) error { return r.ExpectClaim(a.words[0], rig.Key(a.words[1]), want) }
}

func expectBlocked(a *args) action {
	want := oneOf(a, "obstacle", a.text("by"), []structs.Obstacle{
		structs.ObstacleClaim, structs.ObstacleNodeDown, structs.ObstaclePluginUnhealthy, structs.ObstacleControllerUnhealthy,
		structs.ObstacleCallFailing, structs.ObstacleSettling, structs.ObstacleVolumeLimit, structs.ObstacleLeftover,
		structs.ObstacleCallPending, structs.ObstacleMachineReplaced, structs.ObstacleStrayAttachment, structs.ObstacleMaintenance,
		structs.ObstacleProvisioning, structs.ObstacleEarlierDisk, structs.ObstacleMountProblem, structs.ObstacleReportedMount,
		structs.ObstacleHomeUnknown,
	})
	return func(r *rig.Rig) error { return r.ExpectBlocked(a.words[0], rig.Key(a.words[1]), want) }
}

func expectAttached(a *args) action {
	want := a.listOrNone("the machines", a.words[1])
	return func(r *rig.Rig) error { return r.ExpectAttached(rig.Key(a.words[0]), want) }
}

func expectVerdict(a *args) action {
	p, stop := a.placement("")
	want := oneOf(a, "verdict", a.text("is"), append([]structs.Reason{"ready", "waiting"}, reasons...))
	return func(r *rig.Rig) error { return r.ExpectVerdict(p, stop, string(want)) }
}

// existence checks that something is there, or with the flag "gone", is not.
func (a *args) existence() func(exists bool) error {
	if a.has("gone") && len(a.options) > 1 {
		a.fail("gone goes with no other option")
	}
	return func(exists bool) error {
		switch {
		case exists && a.has("gone"):
			return errors.New("wanted it gone, found it registered")
		case !exists && !a.has("gone"):
			return errors.New("wanted it registered, found it gone")
		}
		return nil
	}
}

// exactly checks a number against an option, if that is given.
func (a *args) exactly(name string) func(found int) error {
	want := a.count(name)
	return func(found int) error {
		if a.has(name) && found != want {
			return fmt.Errorf("wanted %s=%d, found %d", name, want, found)
		}
		return nil
	}
}

func expectVolume(a *args) action {
	exists, live, past := a.existence(), a.exactly("live"), a.exactly("past")
	var mode structs.AccessMode
	if strings.EqualFold(a.text("mode"), "none") {
		mode = "none"
	} else if a.has("mode") {
		mode = a.mode(a.text("mode"))
	}
	return func(r *rig.Rig) error {
		v, ok := r.Snapshot().Volume(rig.Key(a.words[0]))
		var wrongMode error
		if found := cmp.Or(v.Capability.Mode, "none"); mode != "" && mode != found {
			wrongMode = fmt.Errorf("wanted mode=%s, found %s", mode, found)
		}
		return cmp.Or(exists(ok), live(len(v.ReadClaims)+len(v.WriteClaims)), past(len(v.PastClaims)), wrongMode)
	}
}

func expectPlugin(a *args) action {
	exists, controllers, nodes := a.existence(), a.exactly("controllers"), a.exactly("nodes")
	return func(r *rig.Rig) error {
		p, ok := r.Snapshot().Plugin(a.words[0])
		return cmp.Or(exists(ok), controllers(p.HealthyControllers), nodes(p.HealthyNodes))
	}
}

func expectMounts(a *args) action {
	want := a.number("the count", a.words[1])
	return func(r *rig.Rig) error { return r.ExpectMounts(rig.Key(a.words[0]), want) }
}

func expectFlags(a *args) action {
	want := a.listOrNone("the flags", a.words[2])
	return func(r *rig.Rig) error { return r.ExpectFlags(a.words[0], rig.Key(a.words[1]), want) }
}

func expectSize(a *args) action {
	want := a.size(a.words[1])
	return func(r *rig.Rig) error { return r.ExpectSize(rig.Key(a.words[0]), want) }
}

func expectParameters(a *args) action {
	want := a.pairs("the parameters", strings.Join(a.listOrNone("the parameters", a.words[1]), ","))
	return func(r *rig.Rig) error { return r.ExpectParameters(rig.Key(a.words[0]), want) }
}

func expectCount(check func(*rig.Rig, int) error) form {
	return form{args: "COUNT", build: func(a *args) action {
		want := a.number("the count", a.words[0])
		return func(r *rig.Rig) error { return check(r, want) }
	}}
}

// bounds checks a number against count=, or min= and max=.
func (a *args) bounds(what string) func(found int) error {
	low, high, want := a.count("min"), math.MaxInt, "at least "+a.text("min")
	switch {
	case a.has("count") == (a.has("min") || a.has("max")):
		a.fail("give count=, or else min=, max= or both")
	case a.has("count"):
		low, high, want = a.count("count"), a.count("count"), a.text("count")
	case a.has("max"):
		high = a.count("max")
		want = fmt.Sprintf("%d to %d", low, high)
	}
	if low > high {
		a.fail("min is more than max")
	}
	return func(found int) error {
		if found < low || found > high {
			return fmt.Errorf("wanted %s %s, found %d", want, what, found)
		}
		return nil
	}
}

func expectCalls(a *args) action {
	tally, check := a.tally(oneOf(a, "call", a.words[0], append(slices.Clip(storagesim.Calls), "any"))), a.bounds("calls")
	if tally.Call == "any" {
		tally.Call = ""
	}
	return func(r *rig.Rig) error { return check(r.Storage.Calls(tally)) }
}

func expectEntries(a *args) action {
	check := a.bounds("entries")
	return func(r *rig.Rig) error { return check(r.Entries()) }
}

func expectExplain(a *args) action {
	want := a.text("contains")
	if len(want) > 2 && strings.Count(want, `"`) == 2 && want[0] == '"' && want[len(want)-1] == '"' {
		want = want[1 : len(want)-1]
	}
	return func(r *rig.Rig) error {
		v, ok := r.Snapshot().Volume(rig.Key(a.words[0]))
		if !ok {
			return errors.New("wanted an explanation, found the volume gone")
		}
		if text := v.String(); !strings.Contains(text, want) {
			return fmt.Errorf("wanted %q in the explanation, found:\n%s", want, strings.TrimSpace(text))
		}
		return nil
	}
}
