package nomad

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/cmd/volclaim/internal/nomad/nomadtest"
	"github.com/volclaim/volclaim/structs"
)

type fields = nomadtest.Fields

// fixture is a cluster in which allocation a1 writes to volume db on node n1. A
// record that is set to nil is left out.
type fixture struct{ node, allocation, plugin, volume, claim fields }

func healthy() *fixture {
	instance := fields{"Healthy": true, "NodeInfo": fields{"ID": "vm-1", "MaxVolumes": int64(1<<63 - 1)}}
	claim := fields{
		"AllocationID": "a1", "NodeID": "n1", "ExternalNodeID": "", "Mode": 1, "State": 0,
		"AccessMode": "single-node-writer", "AttachmentMode": "file-system",
	}
	return &fixture{
		node:       fields{"ID": "n1", "Status": "ready", "SecretID": "hunter2", "CSINodePlugins": fields{"disks": instance}},
		allocation: fields{"ID": "a1", "JobID": "db", "NodeID": "n1", "DesiredStatus": "run", "ClientStatus": "running"},
		plugin: fields{
			"ID": "disks", "ControllerRequired": true,
			"Controllers": fields{"n2": fields{"Healthy": true, "NodeInfo": nil}}, "Nodes": fields{"n1": instance},
		},
		claim: claim,
		volume: fields{
			"ID": "db", "Namespace": "prod", "PluginID": "disks", "ExternalID": "disk-1", "ControllerRequired": true,
			"AccessMode": "single-node-writer", "AttachmentMode": "file-system",
			"RequestedCapabilities": []fields{{"AccessMode": "single-node-writer"}},
			"WriteAllocs":           fields{"a1": nil}, "WriteClaims": fields{"a1": claim}, "ReadClaims": nil, "PastClaims": fields{},
			"Secrets": fields{"token": "hunter2"}, "MountOptions": fields{"MountFlags": []string{"hunter2"}}, "Context": fields{"k": "hunter2"},
		},
	}
}

// release records the claim as past, in a state.
func (f *fixture) release(state int) {
	f.volume["PastClaims"] = fields{"a1": fields{"AllocationID": "a1", "NodeID": "n1", "Mode": 1, "State": state, "AccessMode": ""}}
}

func (f *fixture) records() []nomadtest.Record {
	all := []nomadtest.Record{
		{Type: nomadtest.Volume, Value: f.volume}, // the order does not matter
		{Type: nomadtest.Node, Value: f.node},
		{Type: nomadtest.Node, Value: fields{"ID": "n2", "Status": "ready"}},
		{Type: 64, Value: fields{"Key": []any{1.5, float32(2), -40000, uint64(1 << 63), true, []byte("hunter2"), map[int]int{1: 2}}}},
		{Type: nomadtest.Allocation, Value: f.allocation},
		{Type: nomadtest.Plugin, Value: f.plugin},
	}
	return slices.DeleteFunc(all, func(r nomadtest.Record) bool { return r.Value.(fields) == nil })
}

func read(t *testing.T, records ...nomadtest.Record) *Snapshot {
	snap, err := Read(t.Context(), bytes.NewReader(nomadtest.Snapshot(t, records...)))
	require.NoError(t, err)
	return snap
}

// summary gives the claims of a volume, then its findings.
func summary(v Volume) string {
	var words []string
	for _, c := range v.Claims() {
		words = append(words, c.Allocation+"@"+c.Node, string(c.State), string(c.Step))
		if c.Leaving {
			words = append(words, "leaving")
		}
		if c.ReadOnly {
			words = append(words, "read")
		}
		if c.Blocker != nil {
			words = append(words, "waits:"+string(c.Blocker.Obstacle))
		}
	}
	for _, f := range v.Findings {
		words = append(words, "!"+string(f.Kind))
	}
	return strings.Join(strings.Fields(strings.Join(words, " ")), " ")
}

func TestExplain(t *testing.T) {
	noClaims := func(f *fixture) { f.volume["WriteAllocs"], f.volume["WriteClaims"] = nil, nil }
	unknownMachine := func(version string) func(*fixture) {
		return func(f *fixture) {
			f.plugin["Nodes"], f.node["CSINodePlugins"], f.node["Attributes"] = nil, nil, fields{"nomad.version": version, "os": "linux"}
			f.release(1)
		}
	}
	for name, c := range map[string]struct {
		change func(*fixture)
		want   string
	}{
		"healthy":                      {func(*fixture) {}, "a1@n1 mounted"},
		"pending":                      {func(f *fixture) { f.allocation["ClientStatus"] = "pending" }, "a1@n1 starting"},
		"evicted":                      {func(f *fixture) { f.allocation["DesiredStatus"] = "evict" }, "a1@n1 mounted leaving"},
		"disconnected":                 {func(f *fixture) { f.node["Status"], f.allocation["ClientStatus"] = "disconnected", "unknown" }, "a1@n1 mounted"},
		"stopped while down":           {func(f *fixture) { f.node["Status"], f.allocation["DesiredStatus"] = "down", "stop" }, "a1@n1 mounted leaving !unmount-skipped"},
		"stopped while disconnected":   {func(f *fixture) { f.node["Status"], f.allocation["DesiredStatus"] = "disconnected", "stop" }, "a1@n1 mounted leaving waits:node-down"},
		"collected while disconnected": {func(f *fixture) { f.node["Status"], f.allocation = "disconnected", nil }, "a1@n1 past unmount waits:node-down"},
		"collected while down":         {func(f *fixture) { f.node["Status"], f.allocation = "down", nil }, "a1@n1 past detach !unmount-skipped"},
		"ended, not yet seen":          {func(f *fixture) { f.allocation["ClientStatus"] = "failed" }, "a1@n1 past unmount"},
		"collected":                    {func(f *fixture) { f.allocation = nil }, "a1@n1 past unmount"},
		"given up, with a blank mode":  {func(f *fixture) { f.plugin["Nodes"] = nil; f.release(4) }, "a1@n1 past detach"},
		"given up, with its mode":      {func(f *fixture) { f.claim["State"], f.volume["PastClaims"] = 4, fields{"a1": f.claim} }, "a1@n1 past unmount"},
		"detached":                     {func(f *fixture) { f.release(2) }, "a1@n1 past"},
		"only past":                    {func(f *fixture) { noClaims(f); f.release(1) }, "a1@n1 past detach"},
		"node down": {
			func(f *fixture) { f.allocation, f.node["Status"], f.plugin["Nodes"] = nil, "down", nil; f.release(1) },
			"a1@n1 past detach !unmount-skipped",
		},
		"node plugin stopped": {func(f *fixture) { f.allocation, f.plugin["Nodes"] = nil, nil }, "a1@n1 past unmount waits:plugin-unhealthy"},
		"no controller":       {func(f *fixture) { f.plugin["Controllers"] = nil; f.release(1) }, "a1@n1 past detach waits:controller-unhealthy"},
		"no controller needed": {func(f *fixture) {
			f.plugin["Controllers"], f.plugin["ControllerRequired"], f.volume["ControllerRequired"] = nil, false, false
			f.release(1)
		}, "a1@n1 past"},
		"a controller that is required, and does not attach": {func(f *fixture) {
			f.plugin["Controllers"] = fields{"n2": fields{"ControllerInfo": fields{"SupportsAttachDetach": false}}}
			f.release(1)
		}, "a1@n1 past"},
		"a controller that attaches, and is not required": {func(f *fixture) {
			f.plugin["Controllers"] = fields{"n2": fields{"ControllerInfo": fields{"SupportsAttachDetach": true}}}
			f.plugin["ControllerRequired"], f.volume["ControllerRequired"] = false, false
			f.release(1)
		}, "a1@n1 past detach waits:controller-unhealthy"},
		"1.9: machine unknown":  {unknownMachine("1.9.7"), "a1@n1 past detach waits:external-node-id-missing !external-node-id-missing"},
		"1.10: machine unknown": {unknownMachine("1.10.0+ent"), "a1@n1 past detach !external-node-id-missing"},
		"plugin gone":           {func(f *fixture) { f.plugin = nil; f.release(1) }, "a1@n1 past detach waits:plugin-missing !plugin-missing"},
		"node collected": {
			func(f *fixture) { f.allocation, f.node, f.plugin["Nodes"] = nil, nil, nil },
			"a1@n1 past detach waits:external-node-id-missing !node-missing !external-node-id-missing",
		},
		"node collected, machine known": {
			func(f *fixture) { f.node, f.plugin["Nodes"], f.claim["ExternalNodeID"] = nil, nil, "vm-1" },
			"a1@n1 past detach !node-missing",
		},
		"stale access mode":     {func(f *fixture) { f.volume["AccessMode"] = "multi-node-multi-writer" }, "a1@n1 mounted !stale-mode"},
		"stale attachment mode": {func(f *fixture) { f.volume["AttachmentMode"] = "block-device" }, "a1@n1 mounted !stale-mode"},
		"a mode with no claim":  {noClaims, "!stale-mode"},
		"idle":                  {func(f *fixture) { noClaims(f); f.volume["AccessMode"] = "" }, ""},
		"a reader": {func(f *fixture) {
			noClaims(f)
			f.claim["Mode"], f.volume["ReadClaims"] = 0, fields{"a1": f.claim}
		}, "a1@n1 mounted read"},
		"a marker for collection": {func(f *fixture) { f.volume["PastClaims"] = fields{"": fields{"Mode": 2}} }, "a1@n1 mounted"},
		"a nil claim":             {func(f *fixture) { f.volume["WriteClaims"] = fields{"a1": nil} }, "a1@n1 mounted"},
		"two writers, against the mode": {
			func(f *fixture) { f.volume["WriteClaims"] = fields{"a1": f.claim, "a2": f.claim} }, "a2@n1 past unmount a1@n1 mounted",
		},
		"1.0: claims have no modes": {func(f *fixture) { f.claim["AccessMode"], f.claim["AttachmentMode"] = "", "" }, "a1@n1 mounted"},
		"1.0: the mode is fixed":    {func(f *fixture) { noClaims(f); delete(f.volume, "RequestedCapabilities") }, ""},
		"0.11: only IDs":            {func(f *fixture) { delete(f.volume, "WriteClaims") }, "a1@n1 mounted"},
		"0.11: collected":           {func(f *fixture) { delete(f.volume, "WriteClaims"); f.allocation = nil }, "a1@ past detach waits:external-node-id-missing !node-missing"},
	} {
		t.Run(name, func(t *testing.T) {
			f := healthy()
			c.change(f)
			snap := read(t, f.records()...)
			require.Len(t, snap.Volumes, 1)
			assert.Equal(t, c.want, summary(snap.Volumes[0]))
			assert.NotContains(t, fmt.Sprintf("%#v", snap), "hunter2")
			assert.Empty(t, snap.Volumes[0].Volume.MountFlags)
			for _, claim := range snap.Volumes[0].Claims() {
				assert.Equal(t, structs.SingleNodeWriter, claim.Capability.Mode)
				if claim.Blocker != nil {
					assert.Empty(t, claim.Blocker.Remedy)
				}
			}
		})
	}
}

func TestTheModeComesFromTheClaims(t *testing.T) {
	f := healthy()
	f.volume["AccessMode"] = "multi-node-multi-writer"
	snap := read(t, f.records()...)
	v := snap.Volumes[0]
	assert.Equal(t, uint64(42), snap.Index)
	assert.Equal(t, structs.Volume{Namespace: "prod", ID: "db", Plugin: "disks", ExternalID: "disk-1"}, v.Volume)
	assert.Equal(t, structs.SingleNodeWriter, v.Capability.Mode)
	assert.Equal(t, structs.MultiNodeMultiWriter, v.StoredMode)
	assert.Equal(t, "vm-1", v.WriteClaims[0].ExternalNodeID)
	assert.Equal(t, "db", v.WriteClaims[0].Job)
}

func TestAVolumeWithNoExternalIDGoesByItsOwn(t *testing.T) {
	f := healthy()
	f.volume["ExternalID"] = ""
	assert.Equal(t, "db", read(t, f.records()...).Volumes[0].Volume.ExternalID)
}

// Our store would refuse these, as one disk under several names.
func TestVolumesStayApart(t *testing.T) {
	var records []nomadtest.Record
	for i, key := range []structs.VolumeKey{{Namespace: "a", ID: "b"}, {Namespace: "a", ID: "b\x00c"}, {Namespace: "a\x00b", ID: "c"}, {ID: "b"}} {
		records = append(records, nomadtest.Record{Type: nomadtest.Volume, Value: fields{
			"Namespace": key.Namespace, "ID": key.ID, "PluginID": "disks", "ExternalID": "disk-1", "ReadAllocs": fields{fmt.Sprint("a", i): nil},
		}})
	}
	volumes := read(t, records...).Volumes
	require.Len(t, volumes, 4)
	for i, v := range volumes {
		require.Len(t, v.PastClaims, 1)
		assert.Equal(t, fmt.Sprint("a", i), v.PastClaims[0].Allocation)
	}
}
