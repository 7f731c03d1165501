package replay_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/fsm/replay"
	"github.com/volclaim/volclaim/structs"
	"github.com/volclaim/volclaim/volclaimtest"
)

// The package's overview and docs/replay.md quote this test.
func TestIncident(t *testing.T) {
	snap, err := replay.Load(t.Context(), "testdata/incident", replay.Config{})
	require.NoError(t, err)
	c := volclaimtest.New(t, volclaimtest.Config{State: snap})
	c.FenceNode("n1")
	c.Wait(5 * time.Minute)
	c.ExpectClaim("db-2", "db", structs.ClaimMounted)
}

// The watcher can take over wherever a log ends, even between an intent and its result.
func TestEveryStateCanBeRunOn(t *testing.T) {
	for _, step := range steps(t, open(t, goldenDir, replay.Config{})) {
		c := volclaimtest.New(t, volclaimtest.Config{State: step.State})
		for _, id := range []string{"n1", "n3", "n4"} {
			if n, ok := step.State.Node(id); ok && n.Status == structs.NodeDown {
				c.NodeUp(id)
			}
		}
		c.Wait(10 * time.Minute)
		for id, volume := range map[string]string{"db-1": "db", "db-2": "db", "web-2": "assets"} {
			if _, ok := step.State.Allocation(id); ok {
				c.ExpectClaim(id, volume, structs.ClaimMounted)
			}
		}
	}
}
