package scenario

import (
	"strings"

	"github.com/volclaim/volclaim/internal/sim/rig"
	"github.com/volclaim/volclaim/structs"
)

// These build the statements for labels, classes, renames and rollbacks.

func class(a *args) action {
	v := a.volume()
	c := structs.Class{Parameters: a.parameters("parameters"),
		Name: a.words[0], Plugin: v.Plugin, Bytes: a.size(a.text("size")),
		Capabilities: v.Capabilities, Topologies: v.Topologies, MountFlags: v.MountFlags, SecretRef: v.SecretRef,
	}
	return func(r *rig.Rig) error { return r.AddClass(c) }
}

func label(a *args) action {
	c := structs.SetLabels{Set: structs.Labels(a.topology(a.text("set"))), Remove: a.list("remove", a.text("remove"))}
	switch {
	case a.has("volume") && !a.has("snapshot") && !a.has("allocation"):
		c.Volume = rig.Key(a.text("volume"))
	case a.has("snapshot") && !a.has("volume") && !a.has("allocation"):
		c.Snapshot = structs.SnapshotKey(rig.Key(a.text("snapshot")))
	case !a.has("allocation") || a.has("volume") || a.has("snapshot"):
		a.fail("give one of volume=, snapshot= and allocation=")
	}
	return func(r *rig.Rig) error {
		if a.has("allocation") {
			c.Allocation = r.AllocationID(a.text("allocation"))
		}
		return r.Do(c)
	}
}

func expectLabeled(a *args) action {
	selector := structs.Selector(strings.ReplaceAll(a.words[0], ":", "="))
	want := a.listOrNone("volumes", a.words[1])
	return func(r *rig.Rig) error { return r.ExpectLabeled(selector, want) }
}

func rollback(a *args) structs.Command {
	c := structs.RollBackVolume{Volume: rig.Key(a.words[0]), Snapshot: structs.SnapshotKey(rig.Key(a.text("snapshot")))}
	if a.has("keep-as") {
		c.KeepAs = rig.Key(a.text("keep-as"))
	}
	return c
}

func registerSnapshot(a *args) action {
	c := structs.RegisterSnapshot{
		Snapshot: structs.SnapshotKey(rig.Key(a.words[0])), Plugin: a.text("plugin"), ExternalID: a.text("external-id"), Bytes: a.size(a.text("size")),
	}
	if a.has("volume") {
		c.Volume = rig.Key(a.text("volume"))
	}
	return func(r *rig.Rig) error { return r.RegisterSnapshot(c) }
}
