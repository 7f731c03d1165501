package volclaimtest_test

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/scheduler"
	"github.com/volclaim/volclaim/structs"
	"github.com/volclaim/volclaim/volclaimtest"
)

func TestAMisspeltNameNeverPasses(t *testing.T) {
	for nearest, tests := range map[string][]func(cluster){
		"a1": {
			func(c cluster) { c.ExpectClaim("al", "db", structs.ClaimGone) },
			func(c cluster) { c.DeleteAllocation("al") },
			func(c cluster) { c.EndAllocation("al") },
			func(c cluster) { c.StopAllocation("al") },
			func(c cluster) { c.ExpectFlags("al", "db") },
		},
		"db": {
			func(c cluster) { c.ExpectClaim("a1", "bd", structs.ClaimGone) },
			func(c cluster) { c.ExpectAttached("bd") },
			func(c cluster) { c.ExpectMounts("bd", 0) },
			func(c cluster) { c.ExpectFit(volclaimtest.Placement("a2", "n2", "bd"), scheduler.Infeasible) },
			func(c cluster) { c.StorageDetach("bd", "n1") },
			func(c cluster) { c.DeleteVolume("bd") },
			func(c cluster) { c.Fail(volclaimtest.Fault{Volume: "bd", Never: true}) },
		},
		"n1": {
			func(c cluster) { c.NodeDown("m1") },
			func(c cluster) { c.FenceNode("m1") },
			func(c cluster) { c.RebootNodeDetached("m1") },
			func(c cluster) { c.ReplaceNode("m1", "new") },
			func(c cluster) { c.DetachStray("db", "m1") },
			func(c cluster) {
				c.ExpectInfeasible(volclaimtest.Placement("a2", "m1", "db"), structs.ReasonNodeUnavailable)
			},
			func(c cluster) { c.Fail(volclaimtest.Fault{Node: "m1", Optional: true}) },
		},
	} {
		for i, test := range tests {
			assert.Contains(t, failureOf(volclaimtest.Config{}, test), `the nearest known name is "`+nearest+`"`, "case %d", i)
		}
	}
	assert.Contains(t, failureOf(volclaimtest.Config{}, func(c cluster) { c.Calls("atach") }), "the call must be one of")
}

func TestAFaultFiresAsItSays(t *testing.T) {
	for _, c := range []struct {
		fault volclaimtest.Fault
		want  string
	}{
		{volclaimtest.Fault{Call: structs.CallDetach}, ""},
		{volclaimtest.Fault{Call: structs.CallDetach, Optional: true}, ""},
		{volclaimtest.Fault{Call: structs.CallDetach, Never: true}, "meant never to fire"},
		{volclaimtest.Fault{Call: structs.CallAttach}, "never fired"},
		{volclaimtest.Fault{Call: structs.CallAttach, Optional: true}, ""},
		{volclaimtest.Fault{Call: structs.CallAttach, Never: true}, ""},
		{volclaimtest.Fault{Flag: "noatime"}, "never fired"},
		{volclaimtest.Fault{SecretRef: "old"}, "never fired"},
		{volclaimtest.Fault{Never: true, Optional: true}, "not both"},
	} {
		failure := failureOf(volclaimtest.Config{}, func(cluster cluster) {
			cluster.Fail(c.fault)
			cluster.EndAllocation("a1")
			cluster.Run()
			cluster.Heal()
		})
		assert.Equal(t, c.want == "", failure == "", "%+v: %s", c.fault, failure)
		assert.Contains(t, failure, c.want, "%+v", c.fault)
	}
}

func TestAFaultOfAFileThatNeverFiresIsAWarning(t *testing.T) {
	const text = mounted + "fail detach\n"
	path := filepath.Join(t.TempDir(), "idle.scenario")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	file := record(func(t volclaimtest.T) { volclaimtest.RunFile(t, path) })
	assert.Empty(t, file.failure)
	assert.Contains(t, file.logs.String(), "never fired")

	played := record(func(t volclaimtest.T) { volclaimtest.New(t, volclaimtest.Config{}).Play(text) })
	assert.Contains(t, played.failure, "never fired")
	assert.Contains(t, played.logs.String(), "timeline")
}

func TestAStoredIncidentKeepsFailing(t *testing.T) {
	incident := volclaimtest.New(t, volclaimtest.Config{})
	incident.Play(mounted + "fail detach\nexit a1\nwait 1m")

	c := volclaimtest.New(t, volclaimtest.Config{State: incident.Snapshot(), KeepFailing: true})
	c.Wait(time.Hour)
	c.ExpectBlocked("a1", "db", structs.ObstacleCallFailing)
	c.Heal()
	c.Wait(10 * time.Minute)
	c.ExpectClaim("a1", "db", structs.ClaimGone)
}

func TestAllocationsHaveNamespaces(t *testing.T) {
	c := volclaimtest.New(t, volclaimtest.Config{})
	c.Play(mounted + "volume prod/db")
	c.Place("prod/a1", "n2", "prod/db")
	c.Run()
	c.ExpectClaim("prod/a1", "prod/db", structs.ClaimMounted)
	c.DeleteAllocation("prod/a1")
	c.Run()
	c.ExpectClaim("prod/a1", "prod/db", structs.ClaimGone)
	c.ExpectClaim("a1", "db", structs.ClaimMounted)
}

func TestABadConfigurationSaysWhy(t *testing.T) {
	for want, cfg := range map[string]volclaimtest.Config{
		"needs a State":   {KeepFailing: true},
		"format level 1":  {FormatLevel: 1},
		"format level 99": {FormatLevel: 99},
	} {
		assert.Contains(t, failureOf(cfg, func(cluster) {}), want)
	}
}
