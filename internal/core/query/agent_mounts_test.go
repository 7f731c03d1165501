package query_test

import (
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/internal/core/query"
	"github.com/volclaim/volclaim/structs"
	"github.com/volclaim/volclaim/volclaimtest"
)

func TestAReportedMountIsLostUnlessAnOperatorsWordCoversIt(t *testing.T) {
	const release = "force-release db node=n1 detached\nrun\n"
	for name, tt := range map[string]struct {
		steps string
		lost  bool
	}{
		"no word":                  {"run\n", true},
		"released as detached":     {release, false},
		"the volume is used since": {release + "place a2 node=n2 volumes=db\nrun\nexit a2\nrun\n", true},
		"the node is back since":   {release + "node-down n1\nnode-up n1\n", true},
	} {
		t.Run(name, func(t *testing.T) {
			c := volclaimtest.New(t, volclaimtest.Config{})
			c.Play("plugin ebs\nnode n1\nnode n2\nvolume db\nplace a1 node=n1 volumes=db\nrun\n")
			mount := slices.Collect(maps.Values(query.NodeMounts(c.Snapshot(), "n1")))[0].Request
			volume, _ := c.Snapshot().Volume(mount.Volume)
			c.Play("lose a1\n" + tt.steps)

			_, err := c.Apply(structs.ReportMounts{Node: "n1", AsOf: c.Snapshot().Index(), Mounts: []structs.ReportedMount{{
				Allocation: "a1", Volume: volume.Volume, ExternalNodeID: mount.ExternalNodeID,
				Capability: mount.Capability, TargetPath: mount.TargetPath, StagingPath: mount.StagingPath,
			}}})
			require.NoError(t, err)
			assert.Equal(t, tt.lost, query.MountIsLost(c.Snapshot(), mount))
		})
	}
}
