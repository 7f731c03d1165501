package agenttest

import (
	"testing"
	"time"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim"
	"github.com/volclaim/volclaim/internal/test/csitest"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

func TestEveryServerShowsUsageThatNeverEntersTheLog(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 3, calm)
	n1 := c.newMachine("n1", machineKind{})
	n1.plugin.On("NodeGetCapabilities", csitest.NodeCapabilities(
		spec.NodeServiceCapability_RPC_STAGE_UNSTAGE_VOLUME, spec.NodeServiceCapability_RPC_GET_VOLUME_STATS))
	n1.startAgent()
	n1.awaitReady()
	c.addVolume(structs.Volume{ID: "db"})
	c.addVolume(structs.Volume{ID: "elsewhere"})
	c.apply(placement("a1", "n1", "db"))
	n1.mounted("a1")
	index := c.read().Index()

	n1.plugin.On("NodeGetVolumeStats", csitest.Answer(&spec.NodeGetVolumeStatsResponse{Usage: []*spec.VolumeUsage{
		{Unit: spec.VolumeUsage_BYTES, Total: 4000, Used: 1000}, {Unit: spec.VolumeUsage_INODES, Total: 100, Available: 5},
	}}))
	for _, s := range c.servers.Range {
		engine := s.(*server).Engine
		require.NoError(t, engine.ReportUsage("n1", structs.UsageReport{Plugin: csitest.Name, ExternalID: "elsewhere", Usage: structs.Usage{UsedBytes: 1}}))
		var snap *state.Snapshot
		var view structs.VolumeView
		c.eventually("a reading", func() bool {
			snap, _ = engine.Read(t.Context(), volclaim.ReadOptions{Local: true})
			view, _ = snap.Volume(key("db"))
			return view.Usage != nil && view.Usage.TotalBytes == 4000
		})
		assert.Equal(t, &structs.Usage{UsedBytes: 1000, TotalBytes: 4000, UsedInodes: 95, TotalInodes: 100, At: view.Usage.At}, view.Usage)
		view, _ = snap.Volume(key("elsewhere"))
		assert.Nil(t, view.Usage, "a node speaks only of its own volumes")
		view, _ = snap.At(time.Now().Add(4 * time.Minute)).Volume(key("db"))
		assert.Nil(t, view.Usage)
	}
	assert.Equal(t, index, c.read().Index())
}
