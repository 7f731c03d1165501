package admin

import (
	"crypto/sha256"
	"flag"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/internal/admin/api"
	"github.com/volclaim/volclaim/structs"
)

var benchVolumes = flag.Int("volumes", 100_000, "how many volumes BenchmarkPages has")

const volumesPerNode = 20

func uuid(kind string, i int) string {
	h := sha256.Sum256(fmt.Append(nil, kind, i))
	return fmt.Sprintf("%x-%x-%x-%x-%x", h[:4], h[4:6], h[6:8], h[8:10], h[10:16])
}

func (f *fixture) applyEach(n int, commands func(i int) []structs.Command) {
	var all []structs.Command
	for i := range n {
		all = append(all, commands(i)...)
	}
	for chunk := range slices.Chunk(all, 300) {
		f.apply(chunk...)
	}
}

// fill mounts n volumes, on nodes of their own.
func (f *fixture) fill(n int) {
	f.applyEach(n/volumesPerNode, func(i int) []structs.Command {
		id := uuid("node", i)
		return []structs.Command{structs.UpsertNode{ID: id}, structs.UpsertNodePlugin{Plugin: "disks", Node: id, ExternalNodeID: uuid("machine", i), Healthy: true}}
	})
	f.applyEach(n, func(i int) []structs.Command {
		id, allocation := fmt.Sprint("data-", i), uuid("allocation", i)
		return []structs.Command{
			structs.Register{ID: id, Plugin: "disks", ExternalID: uuid("disk", i)},
			structs.UpsertAllocation{ID: allocation, Job: "database", Node: uuid("node", i/volumesPerNode)},
			structs.Adopt{Allocation: allocation, Volume: structs.VolumeRequest{ID: id}, TargetPath: "/mount/" + id, StagingPath: "/stage/" + id},
		}
	})
}

// fail takes the nodes of the first n volumes down, and ends their allocations.
func (f *fixture) fail(n int) {
	f.applyEach(n/volumesPerNode, func(i int) []structs.Command {
		return []structs.Command{structs.UpsertNode{ID: uuid("node", i), Down: true}}
	})
	f.applyEach(n, func(i int) []structs.Command {
		return []structs.Command{structs.UpsertAllocation{ID: uuid("allocation", i), Node: uuid("node", i/volumesPerNode), Status: structs.AllocationLost}}
	})
}

// BenchmarkPages renders each page of a cluster in which every volume is claimed:
// with one claim in a hundred stuck, and then with all of them.
func BenchmarkPages(b *testing.B) {
	f := newIdleFixture(b)
	f.fill(*benchVolumes)
	for _, percent := range []int{1, 100} {
		f.fail(*benchVolumes * percent / 100)
		front, node := f.get("./"), uuid("node", 0)
		for _, page := range []string{
			"overview ./", "cause " + link(b, front, "20 claims"), "decide " + link(b, front, "Fence the node"),
			"volumes volumes", "volumes-of-node volumes?node=" + node, "volume volume?id=data-0",
			"claims claims", "claims-stuck claims?stuck_for=1h", "nodes nodes", "node node?id=" + node,
			"plugins plugins", "plugin plugin?id=disks", "servers servers", "history history",
			"snapshots snapshots", "leftovers leftovers", "drift drift",
			"search-miss search?q=nothing", "search-hit search?q=" + uuid("disk", 7), "metrics metrics",
		} {
			name, address, _ := strings.Cut(page, " ")
			b.Run(fmt.Sprintf("stuck=%d%%/%s", percent, name), func(b *testing.B) {
				for b.Loop() {
					require.Equal(b, http.StatusOK, f.get(address).Code)
				}
				b.ReportMetric(b.Elapsed().Seconds()*1000/float64(b.N), "ms/page")
			})
		}
	}
}

func TestWhatALargeAnswerLeavesOutIsCounted(t *testing.T) {
	f := newIdleFixture(t)
	f.fill(2100)
	f.fail(2100)
	status := read[api.Status](f, "v1/status")
	require.Equal(t, 100, status.Unexamined)
	require.Equal(t, "At least 2,000 claims are stuck", status.Headline())
	require.Contains(t, f.get("./").Body.String(), "Another 100 are")

	preview := decode[api.Preview](t, f.post("v1/preview", request(t, "", 0, structs.FenceNode{ID: uuid("node", 104)})), http.StatusOK)
	require.Equal(t, volumesPerNode, preview.Affected)
}
