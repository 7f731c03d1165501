package structs

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func faultsOf(t *testing.T, c Command) []string {
	t.Helper()
	err := c.Validate()
	require.ErrorIs(t, err, ReasonInvalid, "%T", c)
	refusal, _ := errors.AsType[*Refusal](err)
	return refusal.Faults
}

func TestAllFaultsAreNamedAtOnce(t *testing.T) {
	faults := faultsOf(t, Register{
		Namespace: "a\x00b", Plugin: "\xff", ExternalID: strings.Repeat("x", MaxIDBytes+1),
		Capabilities: []Capability{{Mode: SingleNodeWriter}, {Mode: "rw"}},
		Topologies:   []Topology{{"zone": "a", "Zone": "b"}},
		MountFlags:   MountFlags{"password=hunter2\x00"},
		Context:      map[string]string{"": strings.Repeat("x", MaxMapBytes+1)},
	})
	assert.Equal(t, []string{
		"volume Namespace contains a NUL",
		"volume ID is empty",
		"Plugin is not valid UTF-8",
		"ExternalID has 1025 bytes, over the limit of 1024",
		fmt.Sprintf(`Capabilities[1].Mode "rw" is not one of %v`, AccessModes()),
		"Topologies[0] has keys that differ only in case",
		"MountFlags contains a NUL",
		"Context has an empty key",
		"Context has 65537 bytes, over the limit of 65536",
	}, faults)
}

func TestFaultsSayWhereInAPlan(t *testing.T) {
	a := Allocation{ID: "a", Node: "n"}
	faults := faultsOf(t, Plan{Stop: []string{"", "a"}, Place: []Placement{
		{Allocation: a, Volumes: []VolumeRequest{{ID: "v[0]"}, {ID: "v", PerAllocation: true}}},
		{Allocation: Allocation{ID: "b", Status: AllocationLost, Index: -1}},
	}})
	assert.Equal(t, []string{
		"Stop[0] is empty",
		`Place[0].Volumes[1].ID repeats "default/v[0]"`,
		`Place[0].ID repeats "a"`,
		"Place[1].Node is empty",
		"Place[1].Index is negative",
		"Place[1].Allocation is stopped or ended already",
	}, faults)
}

func TestHugeInputGivesAShortError(t *testing.T) {
	assert.Len(t, faultsOf(t, Plan{Stop: make([]string, MaxPlanSize+1)}), 1)
	assert.Len(t, faultsOf(t, Plan{Stop: make([]string, MaxPlanSize)}), maxFaults)
	assert.Len(t, faultsOf(t, Sync{AsOf: 1, Nodes: make([]Node, MaxSyncSize+1)}), 1)
}

func TestNoCommandTakesItsZeroValueByMistake(t *testing.T) {
	for _, c := range []Command{
		Claim{}, Adopt{}, Unpublish{}, Register{}, Pause{}, Resume{}, Deregister{}, ForceRelease{}, UpsertNode{},
		FenceNode{}, DeleteNode{}, UpsertPlugin{}, UpsertNodePlugin{}, DeleteNodePlugin{}, UpsertController{},
		DeleteController{}, UpsertAllocation{}, DeleteAllocation{}, Sync{}, RaiseFormat{},
		RaiseFormat{Level: FormatLevel + 1}, SetPolicy{SettleTime: -1}, SetPolicy{SettleTime: 180}, Pause{Namespace: "a/b", ID: "c"},
		SetPolicy{FenceAfter: maxPolicyTime + 1},
		Deregister{Volume: VolumeKey{ID: "v"}, Force: &Decision{AsOf: 1}},
		UpsertAllocation{ID: "a", Node: "n", Status: "done"},
		UpsertNodePlugin{Plugin: "p", Node: "n", ExternalNodeID: "x", MountRoot: "relative"},
		Adopt{Allocation: "a", Volume: VolumeRequest{ID: "v"}, TargetPath: "/mnt/../etc"},
	} {
		assert.NotEmpty(t, faultsOf(t, c))
	}
}

func TestCloudSizedIDsPass(t *testing.T) {
	assert.NoError(t, Register{ID: "../データ", Plugin: "disk.csi", ExternalID: strings.Repeat("/resourceGroups", 40)}.Validate())
}

func TestMountFlagsAreNotPrinted(t *testing.T) {
	flags := MountFlags{"password=hunter2"}
	var out bytes.Buffer
	fmt.Fprintf(&out, "%v %+v %#v %q", Register{MountFlags: flags}, Volume{MountFlags: flags}, NodeRequest{Attachment: Attachment{MountFlags: flags}}, flags)
	slog.New(slog.NewJSONHandler(&out, nil)).Info("", "flags", flags,
		"spec", Volume{MountFlags: flags}, "command", Register{MountFlags: flags}, "view", VolumeView{Volume: Volume{MountFlags: flags}},
		"node", NodeRequest{Attachment: Attachment{MountFlags: flags}}, "controller", ControllerRequest{Attachment: Attachment{MountFlags: flags}})
	assert.NotContains(t, out.String(), "hunter2")
	assert.Contains(t, out.String(), "[1 redacted]")
}
