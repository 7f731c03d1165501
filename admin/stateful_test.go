package admin

import (
	"fmt"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/internal/admin/api"
	"github.com/volclaim/volclaim/internal/sim/storagesim"
	"github.com/volclaim/volclaim/structs"
)

// withSnapshots creates each volume, and takes the snapshot "VOLUME-monday" of it.
func (f *fixture) withSnapshots(volumes ...string) {
	for _, id := range volumes {
		f.apply(structs.CreateVolume{Volume: structs.Volume{ID: id, Plugin: "disks"}, Bytes: 1 << 30})
		time.Sleep(time.Second)
		f.apply(structs.CreateSnapshot{Snapshot: structs.SnapshotKey{ID: id + "-monday"}, Volume: structs.VolumeKey{ID: id}})
		time.Sleep(time.Second)
	}
}

func TestEveryListFilters(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		f.withSnapshots("db", "logs")
		f.mount("n1", "web", "mail")
		f.apply(structs.SetLabels{Allocation: "web-1", Set: structs.Labels{"version": "2"}})
		for list, names := range map[string][2]string{
			"allocations?label=version=2": {"web-1", "mail-1"}, "allocations?name=ai": {"mail-1", "web-1"},
			"snapshots?volume=db": {"db-monday", "logs-monday"}, "snapshots?name=ogs": {"logs-monday", "db-monday"},
			"claims?namespace=default&name=web": {"web-1", "mail-1"}, "claims?namespace=prod": {"", "web-1"}, "nodes?name=2": {"i-n2", "i-n1"},
		} {
			for _, address := range []string{list, "v1/" + list} {
				w := f.get(address)
				assert.Equal(t, http.StatusOK, w.Code, address)
				assert.Contains(t, w.Body.String(), names[0], address)
				assert.NotContains(t, w.Body.String(), names[1], address)
			}
		}
		page := f.get("volumes?namespace=prod")
		for _, list := range []string{"Claims", "Classes", "Allocations", "Snapshots"} {
			address := link(t, page, list)
			require.Contains(t, address, "namespace=prod")
			page = f.get(address)
		}

		for i := range 30 {
			f.addNodes(fmt.Sprint("m", i))
		}
		first := read[api.List[structs.NodeView]](f, "v1/nodes?name=7&limit=2")
		rest := read[api.List[structs.NodeView]](f, "v1/nodes?name=7&limit=2&page="+first.Next)
		require.Equal(t, []string{"m17", "m27", "m7", ""}, []string{first.Items[0].ID, first.Items[1].ID, rest.Items[0].ID, rest.Next})
	})
}

func TestARollbackIsPreviewedAndJudged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		f.withSnapshots("db", "logs")
		rollback := func(snapshot string) string {
			return request(t, "a bad write", 0, structs.RollBackVolume{Volume: structs.VolumeKey{ID: "db"}, Snapshot: structs.SnapshotKey{ID: snapshot}})
		}
		require.Empty(t, decode[api.Preview](t, f.post("v1/preview", rollback("db-monday")), http.StatusOK).Warnings)
		require.Len(t, decode[api.Preview](t, f.post("v1/preview", rollback("logs-monday")), http.StatusOK).Warnings, 1)

		f.storage.Fail(storagesim.Fault{Tally: storagesim.Tally{Call: structs.CallCreate}})
		decode[structs.Result](t, f.post("v1/commands", rollback("db-monday")), http.StatusOK)
		time.Sleep(time.Minute)
		v := read[api.Item[api.Volume]](f, "v1/volume?id=db").Item
		require.Equal(t, api.Stuck, v.Verdict)
		require.Equal(t, structs.ObstacleCallFailing, v.RollbackBlocker.Obstacle)
		require.Contains(t, f.get("volume?id=db").Body.String(), "Root cause: call-failing")
	})
}

func TestALeftoverNeedsAttentionOnlyIfItsCleanupFails(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		f.strand("n1", "db")
		decode[structs.Result](t, f.post("v1/commands", request(t, "it is off", 0, structs.FenceNode{ID: "n1"})), http.StatusOK)
		f.waitMounted("db-2")
		require.Equal(t, api.Fine, read[api.Status](f, "v1/status").Verdict)

		f.storage.Fail(storagesim.Fault{Tally: storagesim.Tally{Call: structs.CallUnmount}})
		f.storage.NodeReady("n1", "i-n1")
		f.apply(structs.SetNodeStatus{ID: "n1", AsOf: read[api.Status](f, "v1/status").Index})
		time.Sleep(time.Minute)
		status := read[api.Status](f, "v1/status")
		require.Equal(t, api.Attention, status.Verdict)
		require.Equal(t, api.ConcernCleanupFailing, status.Attention[0].Kind)
		require.Equal(t, api.Attention, read[api.Item[api.Volume]](f, "v1/volume?id=db").Item.Verdict)
	})
}

func TestABackupWithNoLeaderSaysSo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newIdleFixture(t)
		f.cutOff.Store(true)
		w := f.submit("backup", nil)
		require.GreaterOrEqual(t, w.Code, http.StatusBadRequest)
		require.Contains(t, w.Body.String(), "No backup was taken")
	})
}
