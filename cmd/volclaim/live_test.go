package main

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/cmd/volclaim/internal/cli"
	"github.com/volclaim/volclaim/cmd/volclaim/internal/cli/clitest"
	"github.com/volclaim/volclaim/fsm"
	"github.com/volclaim/volclaim/internal/admin/api"
	"github.com/volclaim/volclaim/structs"
)

func TestOperatingTheServedDemo(t *testing.T) {
	clitest.UseServer(t, program.Start(t, "demo", "--serve", "127.0.0.1:0").Await(t, `http://127\.0\.0\.1:\d+`))
	remedy := func(prefix string) []string {
		line := regexp.MustCompile("volclaim " + prefix + ".*").FindString(program.Printed(t, "status"))
		require.NotEmpty(t, line, prefix)
		return clitest.Pasted(t, line)
	}
	backup := filepath.Join(t.TempDir(), "monday")

	t.Run("reading", func(t *testing.T) {
		output, _ := program.Exited(t, cli.Failed, "status", "--check")
		require.Contains(t, output, `STUCK: Node "n3" is down (6 claims on 3 volumes`)
		require.Regexp(t, `(?s)ATTENTION: Node "n3" is down.*"shop/sessions"`, output)
		for line, want := range map[string]string{
			"volume list --node n3": `shop/queue +active +2 +disks +vol-\w+ .* node-down +stuck`, "volume explain shop/queue": `volclaim node fence n3 --as-of=\d+\n`,
			"claim list --stuck-for 1ms": `analytics-2 +n6 +waiting .* call-failing`, "claim explain queue-2": `waits for claim(?s:.*)waits for node-down`,
			"node list": `n3 +down`, "node explain n3": `node "n3": down for .*, 4 claims`, "allocation list --job queue": `queue-2 +shop +queue +n6`,
			"volume list --label backup": `shop/users-db .* 100 GiB +93%`, "class list": `fast +disks +20 GiB`, "allocation list --label version=2": `queue-2`,
			"snapshot list --volume shop/catalog": `shop/catalog-monday`,
			"plugin list":                         `disks +1 of 1 +5 of 6`, "drift": `(?s)volclaim volume detach-stray shop/media.*plugin "disks", \S+ ago: audited`, "cluster members": `s3 .* healthy`,
		} {
			args := strings.Fields(line)
			assert.Regexp(t, want, program.Printed(t, args...))
			assert.NotZero(t, clitest.Parsed[api.AsOf](t, program.Printed(t, append(args, "--json")...)).Index, line)
		}
		output, message := program.Exited(t, cli.Failed, "volume", "explain", "queue", "--json")
		require.Equal(t, api.ReasonNotFound, clitest.Parsed[api.Error](t, output).Reason)
		require.Contains(t, message, `no volume "default/queue"; did you mean "shop/queue"?`)

		require.Regexp(t, `^/\S+/mount/\S+\n$`, program.Printed(t, "claim", "path", "users-db-1", "shop/users-db"))
		program.Exited(t, cli.Failed, "claim", "path", "queue-2")
		program.Exited(t, cli.Failed, "claim", "path", "users-db-1", "shop/queue")

		completed, _ := program.Exited(t, 0, "__complete", "volume", "explain", "shop/q")
		require.Equal(t, "shop/queue\n:4\n", completed)
	})

	t.Run("backup", func(t *testing.T) {
		require.Contains(t, program.Printed(t, "backup", backup), "6 nodes")
		require.Contains(t, program.Printed(t, "explain", backup, "shop/queue"), "node-down")
		_, message := program.Refused(t, "backup", backup)
		require.Contains(t, message, "needs a new file")

		piped, _ := program.Exited(t, 0, "backup", "-")
		_, err := fsm.ReadSnapshot(strings.NewReader(piped))
		require.NoError(t, err)
	})

	t.Run("a dangerous command asks", func(t *testing.T) {
		fence := remedy("node fence")
		for _, input := range []string{"", "\nyes\n", "it is off\ny\n", "it is off\n"} {
			clitest.GiveInput(t, []byte(input))
			_, message := program.Exited(t, cli.Failed, fence...)
			require.Regexp(t, `(?s)affects 7 claims.*"queue-2".*You vouch for this.*nothing was changed`, message)
		}
		program.Refused(t, append(fence, "--yes")...)
		require.Equal(t, 7, clitest.Parsed[api.Preview](t, program.Printed(t, append(fence, "--dry-run", "--json")...)).Affected)
		require.Empty(t, clitest.Parsed[api.List[structs.ForcedAction]](t, program.Printed(t, "forced-actions", "--json")).Items)

		index := clitest.Parsed[api.AsOf](t, program.Printed(t, "status", "--json")).Index
		events := program.Start(t, "events", "shop/queue", fmt.Sprint("--after=", index))
		clitest.GiveInput(t, []byte("it is off\r\nyes\r\n"))
		program.Exited(t, 0, fence...)
		events.Await(t, `claim of "queue-2" on node "n6" is mounted`)
		require.Regexp(t, `fence +- +n3 +on-call +it is off`, program.Printed(t, "forced-actions"))
		require.Contains(t, program.Printed(t, "leftovers"), "volclaim node terminate n3 --incarnation=")
	})

	t.Run("the other remedies work", func(t *testing.T) {
		program.Printed(t, append(remedy("volume force-release shop/analytics"), "--yes", "--why=by hand")...)
		program.Printed(t, append(remedy("volume detach-stray"), "--yes", "--why=unused")...)
		require.EventuallyWithT(t, func(c *assert.CollectT) {
			assert.Contains(c, program.Printed(t, "claim", "explain", "analytics-2"), ": mounted")
			assert.Zero(c, clitest.Parsed[api.Status](t, program.Printed(t, "status", "--json")).DriftCount)
		}, time.Minute, 50*time.Millisecond)
		program.Printed(t, "status", "--check")
	})

	t.Run("provisioning waits for storage", func(t *testing.T) {
		for _, step := range [][2]string{
			{"volume create db --plugin disks --size 1GiB", `volume "default/db" is ready, with 1 GiB`},
			{"volume expand db --size 1.5Gi", "with 1.5 GiB"},
			{"snapshot create monday --volume db", `snapshot "default/monday" is ready`},
			{"volume create copy --plugin disks --from-snapshot monday", "with 1.5 GiB"},
			{"volume create later --plugin disks --on-first-claim", "on its first claim"},
			{"volume expand shop/users-db --size 200GiB", "with 200 GiB"},
			{"snapshot list", "default/monday"},
			{"snapshot delete monday --yes --why old", "is gone"},
			{"volume delete db --yes --why old", "is gone"},
		} {
			require.Contains(t, program.Printed(t, strings.Fields(step[0])...), step[1])
		}
		created := clitest.Parsed[api.Item[api.Volume]](t, program.Printed(t, "volume", "create", "logs", "--plugin=disks", "--json"))
		require.NotEmpty(t, created.Item.ExternalID)
		deleted := program.Printed(t, "volume", "delete", "logs", "--yes", "--why=old", "--json")
		require.Nil(t, clitest.Parsed[api.Item[*api.Volume]](t, deleted).Item)
	})

	t.Run("going back", func(t *testing.T) {
		typed := func(line string) string { return program.Printed(t, strings.Fields(line)...) }
		item := func(line string) api.Volume {
			return clitest.Parsed[api.Item[api.Volume]](t, typed(line+" --json")).Item
		}
		before := item("volume create pg --plugin disks --size 1GiB --label job=pg --label tier=hot")
		require.Equal(t, "old", item("volume register old --plugin disks --external-id vol-old --label tier=hot").ID)
		typed("snapshot create friday --volume pg")
		after := item("volume rollback pg --snapshot friday --keep-as pg-bad --yes --why drill")
		require.Equal(t, before.Labels, after.Labels)
		require.NotEqual(t, before.ExternalID, after.ExternalID)
		require.Equal(t, before.ExternalID, item("volume rename pg-bad pg-kept --yes --why tidy").ExternalID)
		require.Contains(t, typed("forced-actions"), "default/pg to default/friday, keeping default/pg-bad")
		require.Contains(t, typed("volume explain pg"), "labels: job=pg,tier=hot")
		require.Len(t, clitest.Parsed[api.List[api.Volume]](t, typed("volume list --label job=pg --label tier=hot --json")).Items, 1)
	})

	t.Run("restore", func(t *testing.T) {
		whole, err := os.ReadFile(backup)
		require.NoError(t, err)
		_, message := program.Refused(t, "restore", clitest.File(t, whole[:len(whole)/2]), "--yes", "--why=drill")
		require.Contains(t, message, "not a whole backup")
		program.Printed(t, "restore", backup, "--yes", "--why=drill")
		require.Equal(t, "drill", clitest.Parsed[api.Status](t, program.Printed(t, "status", "--json")).Maintenance.Why)
		require.NotContains(t, program.Printed(t, "volume", "list"), "default/copy")
	})

	t.Run("servers", func(t *testing.T) {
		members := func() []api.Member {
			return clitest.Parsed[api.List[api.Member]](t, program.Printed(t, "cluster", "members", "--json")).Items
		}
		program.Printed(t, "cluster", "transfer", "s2")
		require.True(t, members()[1].Leader)
		output, _ := program.Exited(t, cli.Failed, "cluster", "remove", "s9", "--yes", "--why=a typo", "--json")
		require.Equal(t, api.ReasonNotFound, clitest.Parsed[api.Error](t, output).Reason)
		program.Printed(t, "cluster", "remove", "s3", "--dry-run")
		clitest.GiveInput(t, nil)
		program.Exited(t, cli.Failed, "cluster", "remove", "s3")
		require.Len(t, members(), 3)
		program.Printed(t, "cluster", "remove", "s3", "--yes", "--why=its disk has failed")
		require.Len(t, members(), 2)
	})
}
