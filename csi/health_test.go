package csi_test

import (
	"testing"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/internal/test/csitest"
)

func TestVolumeHealth(t *testing.T) {
	// A plugin of an older specification sends field 2, which has a flag and a message.
	condition := func(encoded string) *spec.NodeGetVolumeStatsResponse {
		answer := new(spec.NodeGetVolumeStatsResponse)
		answer.ProtoReflect().SetUnknown([]byte(encoded))
		return answer
	}
	degraded := &spec.NodeGetVolumeHealthResponse{VolumeHealth: &spec.VolumeHealth{HealthStatuses: []*spec.VolumeHealth_VolumeHealthEntry{
		{Status: spec.VolumeHealthErrorType_DEGRADED, Reason: "PathLost", Message: "1 of 2 is down"},
	}}}
	const health, oldCondition = spec.NodeServiceCapability_RPC_GET_VOLUME_HEALTH, 4
	for name, test := range map[string]struct {
		capability spec.NodeServiceCapability_RPC_Type
		answer     any
		want       string
	}{
		"no way to say":       {spec.NodeServiceCapability_RPC_GET_VOLUME_STATS, condition("\x12\x02\x08\x01"), ""},
		"healthy":             {health, new(spec.NodeGetVolumeHealthResponse), ""},
		"degraded":            {health, degraded, "DEGRADED: PathLost 1 of 2 is down"},
		"normal, of old":      {oldCondition, condition("\x12\x04\x12\x02ok"), ""},
		"abnormal, of old":    {oldCondition, condition("\x12\x07\x08\x01\x12\x03bad"), "ABNORMAL: bad"},
		"outside Kubernetes":  {oldCondition, condition("\x12\x1c\x08\x01\x12\x18The volume isn't mounted"), ""},
		"no condition at all": {oldCondition, condition(""), ""},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, csitest.Features{})
			f.plugin.On("NodeGetCapabilities", csitest.NodeCapabilities(test.capability))
			f.plugin.On("NodeGetVolumeHealth", csitest.Answer(test.answer))
			f.plugin.On("NodeGetVolumeStats", csitest.Answer(test.answer))
			problem, err := dial(t, f.config).VolumeHealth(t.Context(), f.node)
			require.NoError(t, err)
			assert.Equal(t, test.want, problem)
		})
	}
}
