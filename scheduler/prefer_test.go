package scheduler_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/scheduler"
	"github.com/volclaim/volclaim/volclaimtest"
)

func TestRankUsesWhatTheRecordsKnow(t *testing.T) {
	const zones = "node n1 topology=zone:a\nnode n2 topology=zone:b\n"
	failing := func(how string) string {
		return "plugin p\n" + zones + "volume db\nvolume other\nfail " + how + " node=n1\nplace a1 node=n1 volumes=other\nwait 3m\n"
	}
	for name, statements := range map[string]string{
		"attaches keep failing": failing("attach"),
		"attaches hang":         failing("attach how=hang"),
		"stages keep failing":   failing("stage"),
		"mounts keep failing":   failing("mount"),
		"the source is there":   "plugin p\n" + zones + "create source topology=zone:b\nrun\ncreate db from=source on-first-claim\n",
		"there is more room":    "plugin p capacity=10\n" + zones + "create other size=5 topology=zone:a\ncreate db on-first-claim\nwait 2m\n",
		"a create was refused": "plugin p\n" + zones +
			"create db on-first-claim\nfail create\nplace a1 node=n1 volumes=db\nrun\nexit a1\n",
	} {
		t.Run(name, func(t *testing.T) {
			c := volclaimtest.New(t, volclaimtest.Config{})
			c.Play(statements)
			verdicts, err := scheduler.NewPlanner(c.Snapshot()).Rank(volclaimtest.Placement("new", "", "db"))
			require.NoError(t, err)
			assert.Equal(t, "n2", verdicts[0].Node)
			assert.NotEqual(t, scheduler.Infeasible, verdicts[1].Fit)
		})
	}
}
