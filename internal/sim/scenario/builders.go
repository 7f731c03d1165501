package scenario

import (
	"slices"
	"strings"
	"time"

	"github.com/volclaim/volclaim/internal/sim/rig"
	"github.com/volclaim/volclaim/internal/sim/storagesim"
	"github.com/volclaim/volclaim/structs"
)

func plugin(a *args) action {
	expand := "online"
	if a.has("expand") {
		expand = oneOf(a, "value of expand", a.text("expand"), []string{"online", "offline", "no", "false"})
	}
	expands := expand == "online" || expand == "offline"
	p := structs.Plugin{ID: a.words[0], Attach: a.yes("attach"), Stage: a.yes("stage"), ReadOnlyAttach: true}
	p.Features = structs.PluginFeatures{
		Create: true, Clone: true, Snapshot: true, Expand: expands, NodeExpand: expands, ExpandOffline: expand == "offline",
	}
	behavior := storagesim.Behavior{
		TracksCalls: a.has("track") && a.yes("track"), SnapshotTime: a.duration("snapshot-time", a.text("snapshot-time")),
		Local: a.has("local"), Capacity: a.size(a.text("capacity")), Largest: a.size(a.text("largest")), Shrinks: a.has("shrinks"),
		Lax: !a.yes("exclusive"),
	}
	modifies := a.yes("modify")
	return func(r *rig.Rig) error {
		p := p
		p.Features.Modify = modifies && r.Snapshot().FormatLevel() >= 3
		if err := structs.UpsertPlugin(p).Validate(); err != nil {
			return err
		}
		r.Storage.SetPlugin(p)
		r.Storage.SetBehavior(p.ID, behavior)
		return r.AddPlugin(p, p.Attach)
	}
}

func node(a *args) action {
	n := rig.Node{
		ID: a.words[0], Plugins: a.listOrNone("plugins", a.text("plugins")), ExternalNodeID: a.text("external-id"),
		Topology: a.topology(a.text("topology")), MaxVolumes: a.count("max-volumes"),
	}
	if a.has("rebooted") {
		return func(r *rig.Rig) error { return r.AddRebootedNode(n) }
	}
	return func(r *rig.Rig) error { return r.AddNode(n) }
}

// volume reads what volume and create have in common.
func (a *args) volume() structs.Volume {
	key := rig.Key(a.words[0])
	v := structs.Volume{
		Namespace: key.Namespace, ID: key.ID, Plugin: a.text("plugin"), ExternalID: a.text("external-id"),
		MountFlags: a.list("flags", a.text("flags")), SecretRef: a.text("secret"),
	}
	for _, mode := range a.list("modes", a.text("modes")) {
		v.Capabilities = append(v.Capabilities, structs.Capability{Mode: a.mode(mode)})
	}
	for _, topology := range a.options["topology"] {
		v.Topologies = append(v.Topologies, a.topology(topology))
	}
	return v
}

func volume(a *args) action {
	v := a.volume()
	return func(r *rig.Rig) error { return r.AddVolume(v) }
}

func create(a *args) action {
	c := structs.CreateVolume{Volume: a.volume(), Bytes: a.size(a.text("size")), OnFirstClaim: a.has("on-first-claim"), Class: a.text("class")}
	c.Parameters, c.MutableParameters = a.parameters("parameters"), a.parameters("set")
	switch {
	case a.has("from") && a.has("snapshot"):
		a.fail("give from= or snapshot=, not both")
	case a.has("from"):
		c.FromVolume = rig.Key(a.text("from"))
	case a.has("snapshot"):
		c.FromSnapshot = structs.SnapshotKey(rig.Key(a.text("snapshot")))
	case !a.has("size") && !a.has("class"):
		c.Bytes = storagesim.GiB
	}
	return func(r *rig.Rig) error { return r.CreateVolume(c) }
}

func sync(a *args) action {
	nodes, allocations := a.list("without-nodes", a.text("without-nodes")), a.list("without-allocations", a.text("without-allocations"))
	return func(r *rig.Rig) error { return r.Sync(nodes, allocations) }
}

func maintenance(a *args) action {
	if oneOf(a, "setting", a.words[0], []string{"on", "off"}) == "on" {
		return func(r *rig.Rig) error { return r.Do(structs.StartMaintenance{}) }
	}
	return (*rig.Rig).EndMaintenance
}

func place(a *args) action {
	p, stop := a.placement(a.words[0])
	return func(r *rig.Rig) error { return r.Place(p, stop...) }
}

func adopt(a *args) action {
	p, _ := a.placement(a.words[0])
	return func(r *rig.Rig) error { return r.Adopt(p) }
}

func deregister(r *rig.Rig, a *args) error {
	if a.has("force") {
		return r.Do(structs.Deregister{Volume: rig.Key(a.words[0]), Force: new(structs.Decision)})
	}
	return r.Do(structs.Deregister{Volume: rig.Key(a.words[0]), Decision: r.OptionalDecision()})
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
		t.Volume = rig.Key(a.text("volume"))
	}
	return t
}

func fail(a *args) action {
	call, times := oneOf(a, "call", a.words[0], append(slices.Clip(storagesim.Calls), "commit")), a.count("times")
	if a.has("times") && times == 0 {
		a.fail("times must be one or more")
	}
	intent := rig.Intent{Label: a.label, Never: a.has("never"), Optional: a.has("optional")}
	if intent.Never && intent.Optional {
		a.fail("give never or optional, not both")
	}
	if call == "commit" {
		if a.has("volume") || a.has("node") || a.has("flags") || a.has("secret") {
			a.fail("a commit has no volume or node, and no flags or secret")
		}
		f := rig.LogFault{Times: times}
		f.How, f.Delay = how(a, []rig.Mishap{rig.Dropped, rig.Unacknowledged}, []rig.Mishap{rig.Delayed, rig.Twice})
		return func(r *rig.Rig) error { r.FailLog(f, intent); return nil }
	}
	f := storagesim.Fault{Tally: a.tally(call), Flags: a.list("flags", a.text("flags")), Secret: a.text("secret"), Times: times}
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

func clockStep(a *args) action {
	size, back := strings.CutPrefix(a.words[0], "-")
	d := a.duration("the step", size)
	if back {
		d = -d
	}
	return func(r *rig.Rig) error { return r.StepClock(d) }
}
