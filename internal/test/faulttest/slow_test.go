package faulttest

import (
	"flag"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim"
	"github.com/volclaim/volclaim/internal/sim/storagesim"
	"github.com/volclaim/volclaim/structs"
)

var largest = flag.Bool("largest", false, "have TestSlowLinks send the largest write and the largest sync too, which takes minutes")

// bulkyVolumes returns a write of about that many megabytes.
func bulkyVolumes(megabytes int) (commands []structs.Command) {
	for i := range 20 * megabytes {
		id := fmt.Sprint("bulky-", i)
		commands = append(commands, structs.Register{ID: id, Plugin: "disk", ExternalID: id, Context: map[string]string{"padding": strings.Repeat("x", 50_000)}})
	}
	return commands
}

func largestSync() []structs.Command {
	sync := structs.Sync{AsOf: 1}
	for _, id := range nodes {
		sync.Nodes = append(sync.Nodes, structs.Node{ID: id})
	}
	for i := range structs.MaxSyncSize - len(nodes) {
		sync.Allocations = append(sync.Allocations, structs.Allocation{ID: fmt.Sprintf("%036d", i), Node: nodes[i%len(nodes)]})
	}
	return []structs.Command{sync}
}

func TestSlowLinksCarryLargeWrites(t *testing.T) {
	t.Parallel()
	writes := map[string][]structs.Command{"12 MB": bulkyVolumes(12)}
	if *largest {
		writes["62 MB"], writes["a sync of 500,000 records"] = bulkyVolumes(62), largestSync()
	}
	for name, commands := range writes {
		t.Run(name, func(t *testing.T) {
			storage := storagesim.New(storagesim.Config{})
			c := newCluster(t, 3, func(cfg *volclaim.ServerConfig) {
				driver{storage, prompt}.install(cfg)
				cfg.ElectionTimeout = 25 * election // so that load alone does not depose s0
			})
			c.apply("s0", fleet(time.Minute, structs.SingleNodeWriter, "db")...)
			c.throttle(1_000_000)
			_, err := c.server("s0").Apply(within(t, 10*time.Minute), commands...)
			require.NoError(t, err)
			c.apply("s1", place("a", "n1", "db"))
			c.waitMounted("s2", "a")
			c.agreed()
		})
	}
}
