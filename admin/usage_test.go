package admin

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/structs"
)

func TestUsageIsShownInBoundedSeries(t *testing.T) {
	f := newIdleFixture(t)
	f.serve(asAdmin)
	f.apply(structs.UpsertPlugin{ID: "disks"})
	f.addNodes("n1")
	const odd = "a \"b\" \\ é"
	ids := []string{odd}
	for i := range 2 * maxUsageSeries {
		ids = append(ids, fmt.Sprint("v", i))
	}
	for i, id := range ids {
		f.register(id)
		f.apply(place(fmt.Sprint("a", i), "n1", id))
		usage := structs.Usage{UsedBytes: int64(1000 - i), TotalBytes: 1000}
		require.NoError(t, f.guest.ReportUsage("n1", structs.UsageReport{Plugin: "disks", ExternalID: "vol-" + id, Usage: usage}))
	}

	metrics := f.get("metrics").Body.String()
	assert.Contains(t, metrics, "\nvolclaim_nearly_full_volumes 101\n")
	assert.Equal(t, maxUsageSeries, strings.Count(metrics, "\nvolclaim_volume_used_ratio{"))
	assert.Contains(t, metrics, `volclaim_volume_used_ratio{namespace="default",volume="a \"b\" \\ é"} 1`+"\n")
	assert.Contains(t, metrics, `volclaim_volume_used_bytes{namespace="default",volume="v98"} 901`+"\n")
	assert.Contains(t, f.get("v1/volume?id=v199").Body.String(), "used_bytes")
	assert.Contains(t, f.get("volume?namespace=default&id=v199").Body.String(), "80% full")
}
