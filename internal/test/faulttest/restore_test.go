package faulttest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim"
	"github.com/volclaim/volclaim/internal/sim/storagesim"
	"github.com/volclaim/volclaim/structs"
)

var operator = structs.Decision{By: "operator", Why: "a test"}

func (c *cluster) backup(id string) []byte {
	var stream bytes.Buffer
	require.NoError(c.t, c.server(id).Backup(within(c.t, patience), &stream))
	return stream.Bytes()
}

// restoreOnLeader restores a backup on whichever of the servers leads.
func (c *cluster) restoreOnLeader(ids []string, backup []byte) {
	c.t.Helper()
	ctx := within(c.t, patience)
	for turn := 0; ; turn++ {
		err := c.server(ids[turn%len(ids)]).RestoreInMaintenance(ctx, bytes.NewReader(backup), operator)
		if !errors.Is(err, volclaim.ErrNotLeader) {
			require.NoError(c.t, err)
			return
		}
	}
}

// resume ends the maintenance after a restore, when no node has a mount that the records lack.
func (c *cluster) resume(id string) {
	c.t.Helper()
	restored := c.read(id)
	maintenance, _ := restored.Maintenance()
	for _, node := range maintenance.AwaitedNodes {
		c.apply(id, structs.ReportMounts{Node: node, AsOf: restored.Index()})
	}
	c.apply(id, structs.EndMaintenance{Decision: operator})
}

func TestALeaderThatWasCutOffCatchesUpWithARestore(t *testing.T) {
	t.Parallel()
	for name, restart := range map[string]bool{"when the network heals": false, "after a restart": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := newBlindCluster(t, storagesim.New(storagesim.Config{}), prompt)
			c.apply("s0", fleet(election, structs.SingleNodeWriter, "db")...)
			backup := c.backup("s0")
			c.apply("s0", structs.UpsertPlugin{ID: "after-the-backup"})
			c.depose()
			for entries := 0; entries < 30; {
				ctx, cancel := context.WithTimeout(t.Context(), election/10)
				_, err := c.server("s0").Apply(ctx, structs.UpsertPlugin{ID: fmt.Sprint("never-committed-", entries)})
				cancel()
				if errors.Is(err, volclaim.ErrUnknownOutcome) {
					entries++
				}
			}
			c.restoreOnLeader(c.others("s0"), backup)
			if restart {
				c.stop("s0")
				c.start("s0")
			}
			c.split(nil)
			c.resume("s1")
			c.apply("s1", place("a", "n1", "db"))
			c.waitMounted("s0", "a")
			snap := c.agreed()
			require.False(t, slices.ContainsFunc([]string{"after-the-backup", "never-committed-0"}, func(id string) bool {
				_, found := snap.Plugin(id)
				return found
			}))
			require.NoError(t, c.server("s0").Err())
		})
	}
}
