//go:build linux

package main

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/internal/admin/api"
	"github.com/volclaim/volclaim/structs"
)

// idleDatabase waits for queries, and leaves the name of its socket on its volume.
const idleDatabase = `
set -e
PATH=$(pg_config --bindir):$PATH
[ -s socket ] || { rm -rf db; initdb -N -A trust -U app -D db >/dev/null; }
echo @orchestrator-$$ >socket
exec postgres -D db -h '' -k @orchestrator-$$`

func TestPostgreSQLGoesBackToASnapshot(t *testing.T) {
	c := newCluster(t, startReferenceDriver(t), "s1")
	c.startServer("s1")
	c.startWorker("n1")
	scale := func(replicas int) {
		j := onReferenceDriver
		j.Replicas = replicas
		j.Args, _ = json.Marshal([]string{"sh", "-c", idleDatabase})
		text, err := json.Marshal(j)
		require.NoError(t, err)
		c.write("job.json", text)
		c.eventually(fmt.Sprint(replicas, " replicas have their volumes"), func() bool {
			return len(list[api.Claim](c, "claims?state=mounted")) == replicas && len(list[api.Claim](c, "claims")) == replicas
		})
	}
	volumes := func(query string) []api.Volume { return list[api.Volume](c, "volumes?"+query) }

	scale(1)
	c.query("data[0]", "create table prices as select 10 as price")
	scale(3)
	require.Len(t, volumes("label=job=app"), 3)
	c.query("data[2]", "create table prices as select 12 as price")
	c.query("data[2]", "checkpoint")
	c.post("commands", `{"commands": [{"type": "CreateSnapshot", "command": {"snapshot": {"id": "monday"}, "volume": {"id": "data[2]"}}}]}`)
	c.eventually("the snapshot is taken", func() bool {
		taken := list[structs.SnapshotView](c, "snapshots")
		return len(taken) == 1 && taken[0].Status == structs.SnapshotReady
	})
	require.Equal(t, "0", c.query("data[2]", "update prices set price = 0 returning price"))

	// The replica is placed again at once, and waits for the rollback.
	spoilt := volumes("name=2")[0].ExternalID
	scale(2)
	c.post("commands", `{"why": "a bad write", "commands": [{"type": "RollBackVolume", "command": `+
		`{"volume": {"id": "data[2]"}, "snapshot": {"id": "monday"}, "keep_as": {"id": "data[3]"}}}]}`)
	scale(3)
	require.Equal(t, "12", c.query("data[2]", "select price from prices"))
	require.Equal(t, "10", c.query("data[0]", "select price from prices"))

	// The disk from before was kept under the name of a fourth replica's volume.
	scale(4)
	require.Equal(t, spoilt, volumes("name=3")[0].ExternalID)
	require.Equal(t, "0", c.query("data[3]", "select price from prices"))
	scale(0)
}

// query waits until the database on a volume answers, and returns the result of a statement.
func (c *cluster) query(volume, statement string) string {
	var dir string
	psql := func(statement string) ([]byte, error) {
		socket, _ := os.ReadFile(filepath.Join(dir, "socket"))
		if len(socket) == 0 {
			return nil, os.ErrNotExist
		}
		return exec.CommandContext(c.t.Context(), "psql", "-qAtX", "-h", strings.TrimSpace(string(socket)), "-U", "app", "-c", statement, "postgres").CombinedOutput()
	}
	c.eventually("the database on "+volume+" answers", func() bool {
		for _, claim := range list[api.Claim](c, "claims?state=mounted") {
			if claim.Volume.ID == volume {
				dir = claim.TargetPath
				_, err := psql("select")
				return err == nil
			}
		}
		return false
	})
	data, err := os.Stat(filepath.Join(dir, "db", "postmaster.pid"))
	require.NoError(c.t, err)
	require.Equal(c.t, onReferenceDriver.Owner.UID, data.Sys().(*syscall.Stat_t).Uid)
	out, err := psql(statement)
	require.NoError(c.t, err, "%s", out)
	return strings.TrimSpace(string(out))
}
