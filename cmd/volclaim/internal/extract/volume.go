package extract

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/internal/sim/storagesim"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

// register brings in a volume and its plugin, or brings them up to date. What only
// admission looks at is left out, since a script has only claims that were admitted.
func (s *script) register(snap *state.Snapshot, key structs.VolumeKey) {
	v := tables.Of(snap).Volume(key)
	if v == nil || v.Rollback != nil && v.Rollback.KeepAs == key && slices.Contains(s.volumes, v.Rollback.Volume) { // the rollback adds it
		return
	}
	s.plugin(snap, v.Spec.Plugin)
	simulated := tables.Of(s.rig.Snapshot()).Volume(s.names.volumeKey(key))
	modes := modesOf(v.Spec)
	if simulated != nil && modesOf(simulated.Spec) == modes {
		return
	}
	common := fmt.Sprintf("%s plugin=%s%s", s.names.volume(key), s.names.plugin(v.Spec.Plugin),
		when(modes != string(structs.SingleNodeWriter), " modes="+modes))

	// A disk that has been made is as good as one that was registered.
	r := tables.Of(snap).Resource(tables.VolumeResource(key))
	switch {
	case r != nil && r.Request != nil && !r.Ready:
		s.say("create %s%s%s", common, when(r.AwaitsClaim, " on-first-claim"), s.source(snap, r))
	case simulated != nil:
		s.say("volume %s", common)
	case len(s.snapshots) > 0 && tables.Of(s.end).Volume(key) != nil && tables.Of(s.end).Volume(key).Rollback != nil:
		// But to go back to a snapshot that is still being taken, it needs a size.
		s.say("create %s", common)
		s.say("run")
	default:
		s.say("volume %s external-id=%s", common, s.names.disk(v.Spec.ExternalID))
	}
}

// source returns the option for what a disk is copied from, if that is part of the incident.
func (s *script) source(snap *state.Snapshot, r *tables.Resource) string {
	source := tables.Of(snap).Resource(r.Source)
	switch {
	case !r.Source.Snapshot && slices.Contains(s.volumes, r.Source.VolumeKey()):
		return " from=" + s.names.volume(r.Source.VolumeKey())
	case r.Source.Snapshot && source != nil && slices.Contains(s.volumes, source.Source.VolumeKey()):
		return " snapshot=" + s.snapshot(source)
	}
	return ""
}

// snapshot brings in a snapshot of one of the volumes, and returns its name.
func (s *script) snapshot(r *tables.Resource) string {
	name := s.names.snapshot(r.Key.SnapshotKey())
	if _, taken := s.rig.Snapshot().VolumeSnapshot(structs.SnapshotKey{ID: name}); !taken {
		s.say("snapshot %s volume=%s", name, s.names.volume(r.Source.VolumeKey()))
	}
	return name
}

func modesOf(v *structs.Volume) string {
	var modes []string
	for _, c := range v.Capabilities {
		if !slices.Contains(modes, string(c.Mode)) {
			modes = append(modes, string(c.Mode))
		}
	}
	return strings.Join(modes, ",")
}

// mirrorDisks asks for what is being done to the volumes: copies, rollbacks, expansions, modifications and removals.
func (s *script) mirrorDisks(snap *state.Snapshot) {
	for _, r := range s.snapshotsUnderWay(snap) {
		s.snapshot(r)
	}
	s.mirrorRollbacks(snap)
	for _, key := range s.volumes {
		volume := s.names.volume(key)
		want, exists := snap.Volume(key)
		got, _ := s.rig.Snapshot().Volume(s.names.volumeKey(key))
		if wanted := unreachedSize(want); wanted > 0 && unreachedSize(got) == 0 {
			size := (wanted + storagesim.GiB - 1) / storagesim.GiB
			if got.Provisioning != nil {
				size = max(size, got.Provisioning.Bytes/storagesim.GiB+1)
			}
			s.say("expand %s size=%d", volume, size)
		}
		switch {
		case modifying(want) && !modifying(got): // the parameters are the user's own, and are left out
			s.say("modify %s set=revision:%d", volume, s.rig.Snapshot().Index())
		case modifying(got) && !modifying(want) && got.Provisioning.Blocker != nil:
			s.say("modify %s cancel", volume)
		}
		switch {
		case got.Status == "" || got.Status == want.Status:
		case want.Status == structs.VolumeDeleting:
			s.say("delete %s%s", volume, when(got.Provisioning == nil || got.Provisioning.Name == "", " registered"))
		case !exists || want.Status == structs.VolumeDeregistering:
			s.say("deregister %s", volume)
		}
	}
}

func modifying(v structs.VolumeView) bool {
	return v.Provisioning != nil && len(v.Provisioning.WantedParameters) > 0
}

// mirrorRollbacks begins those that are under way. A snapshot that is ready is as good as one that was registered.
func (s *script) mirrorRollbacks(snap *state.Snapshot) {
	t := tables.Of(snap)
	for _, key := range s.volumes {
		v, simulated := t.Volume(key), tables.Of(s.rig.Snapshot()).Volume(s.names.volumeKey(key))
		if v == nil || v.Rollback == nil || v.Rollback.Volume != key || simulated == nil || simulated.Rollback != nil || !slices.Contains(s.volumes, v.Rollback.KeepAs) {
			continue
		}
		name := s.names.snapshot(t.Resource(tables.VolumeResource(v.Rollback.KeepAs)).Source.SnapshotKey())
		if _, taken := s.rig.Snapshot().VolumeSnapshot(structs.SnapshotKey{ID: name}); !taken {
			s.say("register-snapshot %s plugin=%s size=1", name, s.names.plugin(v.Spec.Plugin))
		}
		s.say("rollback %s snapshot=%s keep-as=%s", s.names.volume(key), name, s.names.volume(v.Rollback.KeepAs))
	}
}

// unreachedSize returns the size that a volume is being expanded to, or zero.
func unreachedSize(v structs.VolumeView) int64 {
	if p := v.Provisioning; p != nil && (p.Step == structs.CallExpand || p.Step == structs.CallNodeExpand && p.Blocker != nil) {
		return max(p.WantedBytes, p.Bytes)
	}
	return 0
}

// snapshotsUnderWay returns the snapshots that are being taken of the volumes.
func (in *incident) snapshotsUnderWay(snap *state.Snapshot) (underWay []*tables.Resource) {
	for _, key := range in.snapshots {
		if r := tables.Of(snap).Resource(key); r != nil && !r.Ready {
			underWay = append(underWay, r)
		}
	}
	return underWay
}

// mirrorStrays attaches behind the records' back what the audit has found so, and waits
// for the simulated audit to find it too.
func (s *script) mirrorStrays(snap *state.Snapshot) {
	const audits = 25 * time.Minute // two have to agree
	for _, key := range s.volumes {
		want, got := straysOf(snap, key), straysOf(s.rig.Snapshot(), s.names.volumeKey(key))
		switch {
		case len(want) > 0 && len(got) == 0:
			node := s.names.invent("outsider")
			s.say("node %s", node)
			s.say("storage-attach %s node=%s", s.names.volume(key), node)
			s.stopAt(snap)
			s.say("%s", waitFor(audits))
		case len(want) == 0 && len(got) > 0:
			s.say("detach-stray %s node=%s", s.names.volume(key), got[0].Node)
		}
	}
}

func straysOf(snap *state.Snapshot, key structs.VolumeKey) []structs.Finding {
	view, _ := snap.Volume(key)
	return slices.DeleteFunc(view.Findings, func(f structs.Finding) bool { return f.Kind != structs.FindingStrayAttachment })
}
