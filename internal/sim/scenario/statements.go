package scenario

import (
	"slices"
	"strings"
	"time"

	"github.com/volclaim/volclaim/internal/sim/rig"
	"github.com/volclaim/volclaim/internal/sim/storagesim"
	"github.com/volclaim/volclaim/structs"
)

var statements = map[string]form{
	"plugin": {args: "PLUGIN", options: "attach= stage=", commits: true, introduces: true, build: plugin},
	"node":   {args: "NODE", options: "plugins= topology= max-volumes= external-id=", commits: true, introduces: true, build: node},
	"volume": {args: "VOLUME", options: "plugin= modes= topology= external-id=", commits: true, introduces: true, build: volume},
	"place":  {args: "ALLOCATION", options: "node=! volumes=! mode= read-only job= index= replaces=", commits: true, introduces: true, build: place},
	"adopt":  {args: "ALLOCATION", options: "node=! volumes=! mode= read-only job= index=", commits: true, introduces: true, build: adopt},

	"stop":      onAllocation(func(a *structs.Allocation) { a.Stop = true }),
	"exit":      onAllocation(func(a *structs.Allocation) { a.Status = structs.AllocationComplete }),
	"lose":      onAllocation(func(a *structs.Allocation) { a.Status = structs.AllocationLost }),
	"touch":     onAllocation(func(*structs.Allocation) {}),
	"unpublish": {args: "ALLOCATION VOLUME", options: "unmounted", commits: true, build: unpublish},
	"gc": {args: "ALLOCATION", commits: true, build: func(a *args) action {
		return func(r *rig.Rig) error { return r.DeleteAllocation(a.words[0]) }
	}},

	"node-down":  onNode(func(n *structs.Node) { n.Down = true }),
	"node-up":    onNode(func(n *structs.Node) { n.Down = false }),
	"node-drain": onNode(func(n *structs.Node) { n.Draining = true }),
	"node-fence": command("NODE", "", func(a *args) structs.Command { return structs.FenceNode{ID: a.words[0]} }),
	"node-gc": {args: "NODE", options: "unconfirmed", commits: true, build: func(a *args) action {
		return func(r *rig.Rig) error { return r.DeleteNode(a.words[0], !a.has("unconfirmed")) }
	}},
	"node-reboot": {args: "NODE", commits: true, build: func(a *args) action {
		return func(r *rig.Rig) error { return r.Reboot(a.words[0]) }
	}},

	"plugin-down": onInstance(func(r *rig.Rig, plugin, node string) error { return r.SetHealth(plugin, node, false) }),
	"plugin-up":   onInstance(func(r *rig.Rig, plugin, node string) error { return r.SetHealth(plugin, node, true) }),
	"plugin-stop": onInstance((*rig.Rig).StopPlugin),
	"plugin-gc":   command("", "", func(*args) structs.Command { return structs.CollectPlugins{} }),

	"pause":      command("VOLUME", "", func(a *args) structs.Command { return structs.Pause(VolumeKey(a.words[0])) }),
	"resume":     command("VOLUME", "", func(a *args) structs.Command { return structs.Resume(VolumeKey(a.words[0])) }),
	"deregister": command("VOLUME", "force", deregister),
	"force-release": {args: "VOLUME", options: "node= detached", commits: true, build: func(a *args) action {
		c := structs.ForceRelease{Volume: VolumeKey(a.words[0]), Node: a.text("node"), Detached: a.has("detached")}
		return func(r *rig.Rig) error { return r.ForceRelease(c) }
	}},
	"policy": {options: "fence-after= force-detach-after= settle=", commits: true, build: policy},

	"fail":    {args: "CALL", options: "volume= node= times= how= never optional", foresees: true, build: fail},
	"heal":    simply((*rig.Rig).Heal),
	"restart": simply((*rig.Rig).Restart),
	"mark":    simply((*rig.Rig).Mark),
	"failover": {options: "abrupt", build: func(a *args) action {
		return func(r *rig.Rig) error { r.Failover(a.has("abrupt")); return nil }
	}},
	"run":    {build: func(*args) action { return wait(0) }},
	"wait":   {args: "DURATION", build: func(a *args) action { return wait(a.duration("the time", a.words[0])) }},
	"expect": {},
}

var (
	reasons = []structs.Reason{
		structs.ReasonVolumeNotFound, structs.ReasonVolumeUnavailable, structs.ReasonCapabilityUnsupported,
		structs.ReasonModeConflict, structs.ReasonInUse, structs.ReasonNodeUnavailable, structs.ReasonPluginMissing,
		structs.ReasonPluginUnhealthy, structs.ReasonControllerUnhealthy, structs.ReasonTopologyMismatch,
		structs.ReasonVolumeLimit, structs.ReasonDuplicateExternalID, structs.ReasonInvalid, structs.ReasonStale,
	}

	// Calls lists those that can be made to fail.
	Calls = storagesim.Calls
)

func command(first, options string, build func(*args) structs.Command) form {
	return form{args: first, options: options, commits: true, build: func(a *args) action {
		c := build(a)
		return func(r *rig.Rig) error { return r.Do(c) }
	}}
}

func onAllocation(change func(*structs.Allocation)) form {
	return form{args: "ALLOCATION", commits: true, build: func(a *args) action {
		return func(r *rig.Rig) error { return r.UpdateAllocation(a.words[0], change) }
	}}
}

func onNode(change func(*structs.Node)) form {
	return form{args: "NODE", commits: true, build: func(a *args) action {
		return func(r *rig.Rig) error { return r.UpdateNode(a.words[0], change) }
	}}
}

func onInstance(do func(r *rig.Rig, plugin, node string) error) form {
	return form{args: "PLUGIN", options: "node=", commits: true, build: func(a *args) action {
		return func(r *rig.Rig) error { return do(r, a.words[0], a.text("node")) }
	}}
}

func simply(do func(*rig.Rig)) form {
	return form{build: func(*args) action { return func(r *rig.Rig) error { do(r); return nil } }}
}

func wait(d time.Duration) action {
	return func(r *rig.Rig) error {
		if err := r.Wait(d); err != nil {
			return err
		}
		return r.CheckRested()
	}
}

func plugin(a *args) action {
	p := structs.Plugin{ID: a.words[0], Attach: a.yes("attach"), Stage: a.yes("stage"), ReadOnlyAttach: true}
	return func(r *rig.Rig) error { return r.AddPlugin(p) }
}

func node(a *args) action {
	n := rig.Node{
		ID: a.words[0], Plugins: a.listOrNone("plugins", a.text("plugins")), ExternalNodeID: a.text("external-id"),
		Topology: a.topology(a.text("topology")), MaxVolumes: a.count("max-volumes"),
	}
	return func(r *rig.Rig) error { return r.AddNode(n) }
}

func volume(a *args) action {
	key := VolumeKey(a.words[0])
	v := structs.Volume{Namespace: key.Namespace, ID: key.ID, Plugin: a.text("plugin"), ExternalID: a.text("external-id")}
	for _, mode := range a.list("modes", a.text("modes")) {
		v.Capabilities = append(v.Capabilities, structs.Capability{Mode: a.mode(mode)})
	}
	for _, topology := range a.options["topology"] {
		v.Topologies = append(v.Topologies, a.topology(topology))
	}
	return func(r *rig.Rig) error { return r.AddVolume(v) }
}

func place(a *args) action {
	p, stop := a.placement(a.words[0])
	return func(r *rig.Rig) error { return r.Place(p, stop...) }
}

func adopt(a *args) action {
	p, _ := a.placement(a.words[0])
	return func(r *rig.Rig) error { return r.Adopt(p) }
}

func unpublish(a *args) action {
	return func(r *rig.Rig) error {
		c := r.Claim(a.words[0], VolumeKey(a.words[1]))
		if c.State == structs.ClaimGone {
			return nil
		}
		return r.Do(structs.Unpublish{Claim: c.ClaimKey, Unmounted: a.has("unmounted")})
	}
}

func deregister(a *args) structs.Command {
	c := structs.Deregister{Volume: VolumeKey(a.words[0])}
	if a.has("force") {
		c.Force = new(structs.Decision)
	}
	return c
}

// policy changes the times that it names. With none, it restores the defaults.
func policy(a *args) action {
	read := func(name string) func(*time.Duration) {
		d := a.duration(name, a.text(name))
		return func(field *time.Duration) {
			if a.has(name) || len(a.options) == 0 {
				*field = d
			}
		}
	}
	fence, detach, settle := read("fence-after"), read("force-detach-after"), read("settle")
	return func(r *rig.Rig) error {
		p := r.Snapshot().Policy()
		fence(&p.FenceAfter)
		detach(&p.ForceDetachAfter)
		settle(&p.SettleTime)
		return r.Do(structs.SetPolicy(p))
	}
}

func (a *args) tally(call structs.Call) storagesim.Tally {
	t := storagesim.Tally{Call: call, Node: a.text("node")}
	if a.has("volume") {
		t.Volume = VolumeKey(a.text("volume"))
	}
	return t
}

func fail(a *args) action {
	call, times := oneOf(a, "call", a.words[0], append(slices.Clip(Calls), "commit")), a.count("times")
	if a.has("times") && times == 0 {
		a.fail("times must be one or more")
	}
	intent := rig.Intent{Label: a.label, Never: a.has("never"), Optional: a.has("optional")}
	if intent.Never && intent.Optional {
		a.fail("give never or optional, not both")
	}
	if call == "commit" {
		if a.has("volume") || a.has("node") {
			a.fail("a commit has no volume or node")
		}
		f := rig.LogFault{Times: times}
		f.How, f.Delay = how(a, []rig.Mishap{rig.Dropped, rig.Unacknowledged}, []rig.Mishap{rig.Delayed, rig.Twice})
		return func(r *rig.Rig) error { r.FailLog(f, intent); return nil }
	}
	f := storagesim.Fault{Tally: a.tally(call), Times: times}
	f.How, f.Delay = how(a, storagesim.PlainWays, storagesim.TimedWays)
	return func(r *rig.Rig) error { return r.Fail(f, intent) }
}

// how reads the option of that name. The first plain way is the default.
func how[S ~string](a *args, plain, timed []S) (S, time.Duration) {
	if !a.has("how") {
		return plain[0], 0
	}
	word, delay, _ := strings.Cut(a.text("how"), ":")
	way := oneOf(a, "fault", word, slices.Concat(plain, timed))
	if slices.Contains(timed, way) && delay == "" {
		a.fail("%s needs a delay, as in %s:90s", way, way)
	} else if slices.Contains(plain, way) && delay != "" {
		a.fail("%s takes no delay", way)
	}
	return way, a.duration("the delay", delay)
}
