package scenario

import (
	"time"

	"github.com/volclaim/volclaim/internal/sim/rig"
	"github.com/volclaim/volclaim/internal/sim/storagesim"
	"github.com/volclaim/volclaim/structs"
)

var statements = map[string]form{
	"format": {args: "LEVEL", commits: true, build: func(a *args) action {
		level := a.number("the level", a.words[0])
		if level < rig.OldestLevel {
			a.fail("%w", rig.CheckLevel(level))
		}
		return func(r *rig.Rig) error { return r.SetFormat(level) }
	}},
	"plugin": {args: "PLUGIN", options: "attach= stage= expand= modify= track= exclusive= snapshot-time= local capacity= largest= shrinks", commits: true, introduces: true, build: plugin},
	"node":   {args: "NODE", options: "plugins= topology= max-volumes= external-id= rebooted", commits: true, introduces: true, build: node},
	"volume": {args: "VOLUME", options: "plugin= modes= topology=* external-id= flags= secret=", commits: true, introduces: true, build: volume},
	"place":  {args: "ALLOCATION", options: "node=! volumes=! mode= read-only job= index= replaces= class=", commits: true, introduces: true, build: place},
	"adopt":  {args: "ALLOCATION", options: "node=! volumes=! mode= read-only job= index=", commits: true, introduces: true, build: adopt},
	"sync":   {options: "without-nodes= without-allocations=", commits: true, build: sync},

	"stop":  onAllocation(func(a *structs.Allocation) { a.Stop = true }),
	"exit":  onAllocation(func(a *structs.Allocation) { a.Status = structs.AllocationComplete }),
	"lose":  onAllocation(func(a *structs.Allocation) { a.Status = structs.AllocationLost }),
	"touch": onAllocation(func(*structs.Allocation) {}),
	"gc":    committing("ALLOCATION", "", func(r *rig.Rig, a *args) error { return r.DeleteAllocation(a.words[0]) }),
	"unpublish": committing("ALLOCATION VOLUME", "unmounted", func(r *rig.Rig, a *args) error {
		return r.Unpublish(a.words[0], rig.Key(a.words[1]), a.has("unmounted"))
	}),

	"node-down":  onNode(func(n *structs.Node) { n.Down = true }),
	"node-up":    onNode(func(n *structs.Node) { n.Down = false }),
	"node-drain": onNode(func(n *structs.Node) { n.Draining = true }),
	"node-fence": decision(committing("NODE", "", func(r *rig.Rig, a *args) error { return r.FenceNode(a.words[0]) })),
	"node-gc":    decision(committing("NODE", "unconfirmed", func(r *rig.Rig, a *args) error { return r.DeleteNode(a.words[0], !a.has("unconfirmed")) })),
	"node-reboot": committing("NODE", "detached", func(r *rig.Rig, a *args) error {
		if a.has("detached") {
			return r.RebootDetached(a.words[0])
		}
		return r.Reboot(a.words[0])
	}),
	"node-replace": committing("NODE", "external-id=!", func(r *rig.Rig, a *args) error { return r.ReplaceNode(a.words[0], a.text("external-id")) }),

	"plugin-down": onInstance(func(r *rig.Rig, plugin, node string) error { return r.SetHealth(plugin, node, false) }),
	"plugin-up":   onInstance(func(r *rig.Rig, plugin, node string) error { return r.SetHealth(plugin, node, true) }),
	"plugin-stop": onInstance((*rig.Rig).StopPlugin),
	"plugin-gc":   command("", "", func(*args) structs.Command { return structs.CollectPlugins{} }),
	"settle-time": command("PLUGIN DURATION", "", func(a *args) structs.Command {
		return structs.SetSettleTime{Plugin: a.words[0], SettleTime: a.duration("the time", a.words[1])}
	}),
	"call-timeout": command("PLUGIN DURATION", "", func(a *args) structs.Command {
		return structs.SetCallTimeout{Plugin: a.words[0], Timeout: a.duration("the time", a.words[1])}
	}),

	"pause":      command("VOLUME", "", func(a *args) structs.Command { return structs.Pause(rig.Key(a.words[0])) }),
	"resume":     command("VOLUME", "", func(a *args) structs.Command { return structs.Resume(rig.Key(a.words[0])) }),
	"deregister": decision(committing("VOLUME", "force", deregister)),
	"force-release": decision(committing("VOLUME", "node= detached", func(r *rig.Rig, a *args) error {
		return r.ForceRelease(structs.ForceRelease{Volume: rig.Key(a.words[0]), Node: a.text("node"), Detached: a.has("detached")})
	})),
	"repair": command("VOLUME", "node=!", func(a *args) structs.Command {
		return structs.Repair{Volume: rig.Key(a.words[0]), Node: a.text("node")}
	}),
	"allow-create": decision(command("VOLUME", "", func(a *args) structs.Command { return structs.AllowCreate{Volume: rig.Key(a.words[0])} })),
	"detach-stray": decision(command("VOLUME", "node= machine=", func(a *args) structs.Command {
		if a.has("node") == a.has("machine") {
			a.fail("give node= or machine=")
		}
		return structs.DetachStray{Volume: rig.Key(a.words[0]), Node: a.text("node"), ExternalNodeID: a.text("machine")}
	})),
	"remedy": {options: "pick=", build: func(a *args) action {
		n := a.count("pick")
		return func(r *rig.Rig) error { return r.FollowRemedy(n) }
	}},
	"follow-remedies": {build: func(*args) action { return (*rig.Rig).FollowRemedies }},
	"backup":          simply((*rig.Rig).Backup),
	"restore":         {commits: true, build: func(*args) action { return (*rig.Rig).Restore }},
	"look":            simply((*rig.Rig).Look),
	"recover": {options: "at-once", commits: true, build: func(a *args) action {
		return func(r *rig.Rig) error { return r.Recover(a.has("at-once")) }
	}},
	"mount-problem": committing("ALLOCATION VOLUME", "over", func(r *rig.Rig, a *args) error {
		if a.has("over") {
			return r.SetMountProblem(a.words[0], rig.Key(a.words[1]), "")
		}
		return r.SetMountProblem(a.words[0], rig.Key(a.words[1]), "it does not answer")
	}),
	"maintenance": {args: "SETTING", commits: true, build: maintenance},
	"report":      committing("NODE", "", func(r *rig.Rig, a *args) error { return r.ReportMounts(a.words[0]) }),
	"give-up":     decision(drift((*rig.Rig).GiveUpMounts)),
	"policy":      {options: "fence-after= force-detach-after= settle=", commits: true, build: policy},

	"create": {args: "VOLUME", options: "plugin= size= modes= topology=* flags= secret= on-first-claim from= snapshot= class= parameters= set=", commits: true, introduces: true, build: create},
	"delete": decision(command("VOLUME", "registered gone", func(a *args) structs.Command {
		return structs.DeleteVolume{Volume: rig.Key(a.words[0]), Registered: a.has("registered"), Gone: a.has("gone")}
	})),
	"expand": {args: "VOLUME", options: "size=!", commits: true, build: func(a *args) action {
		volume, bytes := rig.Key(a.words[0]), a.size(a.text("size"))
		return func(r *rig.Rig) error { return r.ExpandVolume(volume, bytes) }
	}},
	"modify": command("VOLUME", "set= cancel", func(a *args) structs.Command {
		if a.has("set") == a.has("cancel") {
			a.fail("give set= or cancel")
		}
		return structs.ModifyVolume{Volume: rig.Key(a.words[0]), Set: a.parameters("set"), Cancel: a.has("cancel")}
	}),
	"drop-lost-disks": command("NODE", "", func(a *args) structs.Command { return structs.DropLostDisks{Node: a.words[0]} }),
	"snapshot": {args: "SNAPSHOT", options: "volume=!", commits: true, introduces: true, build: func(a *args) action {
		c := structs.CreateSnapshot{Snapshot: structs.SnapshotKey(rig.Key(a.words[0])), Volume: rig.Key(a.text("volume"))}
		return func(r *rig.Rig) error { return r.Do(c) }
	}},
	"register-snapshot": {args: "SNAPSHOT", options: "plugin= external-id= size= volume=", commits: true, introduces: true, build: registerSnapshot},
	"class":             {args: "CLASS", options: "plugin= size= modes= topology=* flags= secret= parameters=", commits: true, build: class},
	"delete-class":      command("CLASS", "", func(a *args) structs.Command { return structs.DeleteClass{Name: a.words[0]} }),
	"label":             {options: "volume= snapshot= allocation= set= remove=", commits: true, build: label},
	"rollback":          command("VOLUME", "snapshot=! keep-as=", rollback),
	"rename": command("VOLUME NAME", "", func(a *args) structs.Command {
		return structs.RenameVolume{Volume: rig.Key(a.words[0]), To: rig.Key(a.words[1])}
	}),
	"swap": command("VOLUME VOLUME", "", func(a *args) structs.Command {
		return structs.RenameVolume{Volume: rig.Key(a.words[0]), To: rig.Key(a.words[1]), Swap: true}
	}),
	"allow-creates": command("PLUGIN", "", func(a *args) structs.Command { return structs.AllowCreate{Plugin: a.words[0]} }),
	"delete-snapshot": decision(command("SNAPSHOT", "gone", func(a *args) structs.Command {
		return structs.DeleteSnapshot{Snapshot: structs.SnapshotKey(rig.Key(a.words[0])), Gone: a.has("gone")}
	})),

	"storage-attach":  drift((*rig.Rig).StorageAttach),
	"storage-detach":  drift((*rig.Rig).StorageDetach),
	"storage-mount":   drift((*rig.Rig).StorageMount),
	"storage-unmount": drift((*rig.Rig).StorageUnmount),
	"storage-damage":  drift((*rig.Rig).StorageDamage),

	"fail": {args: "CALL", options: "volume= node= flags= secret= times= how= never optional", foresees: true, build: fail},
	"heal": {options: "commit", build: func(a *args) action {
		if a.has("commit") {
			return func(r *rig.Rig) error { r.HealLog(); return nil }
		}
		return func(r *rig.Rig) error { r.Heal(); return nil }
	}},
	"clock-step": {args: "DURATION", build: clockStep},
	"restart":    simply((*rig.Rig).Restart),
	"mark":       simply((*rig.Rig).Mark),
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
		structs.ReasonNoCapacity, structs.ReasonVolumeLimit, structs.ReasonDuplicateExternalID, structs.ReasonInvalid, structs.ReasonStale,
		structs.ReasonFormatLevel, structs.ReasonClassNotFound, structs.ReasonSnapshotNotFound, structs.ReasonUnaccounted, structs.ReasonSizeUnknown,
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

// committing is a statement whose words need no reading beyond the grammar's.
func committing(first, options string, do func(*rig.Rig, *args) error) form {
	return form{args: first, options: options, commits: true, build: func(a *args) action {
		return func(r *rig.Rig) error { return do(r, a) }
	}}
}

// decision gives a statement the option "late", which makes it rest on the last look.
func decision(f form) form {
	build := f.build
	f.options += " late"
	f.build = func(a *args) action {
		do := build(a)
		if !a.has("late") {
			return do
		}
		return func(r *rig.Rig) error { return r.Late(do) }
	}
	return f
}

func drift(do func(r *rig.Rig, volume structs.VolumeKey, node string) error) form {
	return committing("VOLUME", "node=!", func(r *rig.Rig, a *args) error { return do(r, rig.Key(a.words[0]), a.text("node")) })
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
