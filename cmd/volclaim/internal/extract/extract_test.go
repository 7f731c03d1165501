package extract

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/cmd/volclaim/internal/history"
	"github.com/volclaim/volclaim/fsm"
	"github.com/volclaim/volclaim/internal/sim/rig"
	"github.com/volclaim/volclaim/internal/sim/scenario"
	"github.com/volclaim/volclaim/structs"
)

// cluster returns a simulated cluster that has played statements, which semicolons separate.
func cluster(t *testing.T, statements string) *rig.Rig {
	r := rig.New(rig.Config{})
	t.Cleanup(r.Close)
	parsed, err := scenario.Parse("incident", []byte(strings.ReplaceAll(statements, ";", "\n")))
	require.NoError(t, err)
	require.NoError(t, parsed.Play(r, nil))
	return r
}

func extract(t *testing.T, log [][]byte, volume history.Name) Result {
	r := replayOf(t, log)
	result, err := Extract(t.Context(), r, Request{Volume: volume, To: r.LastIndex()})
	require.NoError(t, err)
	return result
}

// statementsOf returns a scenario on one line, without its comments.
func statementsOf(text string) string {
	var statements []string
	for line := range strings.Lines(text) {
		if line != "\n" && !strings.HasPrefix(line, "#") {
			statements = append(statements, strings.TrimSpace(line))
		}
	}
	return strings.Join(statements, "; ")
}

func TestIncidents(t *testing.T) {
	const world = "plugin p; node n1; node n2; node n3; volume v; volume other; place bystander node=n3 volumes=other; run; "
	for name, c := range map[string]struct{ log, want string }{
		"a dead node": {
			"place a1 node=n1 volumes=v; run; node-down n1; lose a1; place a2 node=n2 volumes=v; wait 5m; touch a2",
			"plugin p; volume v; node n1; place a1 node=n1 volumes=v; run; node-down n1; lose a1; node n2; place a2 node=n2 volumes=v; wait 5m; " +
				"expect claim a1 v past; expect blocked a1 v by=node-down; expect claim a2 v waiting; expect blocked a2 v by=claim; expect volume v live=1 past=1",
		},
		"a detach that fails for days": {
			"place a1 node=n1 volumes=v; run; fail detach how=denied; exit a1; wait 48h",
			"plugin p; volume v; node n1; place a1 node=n1 volumes=v; run; exit a1; fail detach volume=v node=n1; wait 1h; " +
				"expect claim a1 v past; expect blocked a1 v by=call-failing; expect volume v live=0 past=1",
		},
		"failures that are over": {
			"place a0 node=n2 volumes=v; run; exit a0; run; fail stage times=2; place a1 node=n1 volumes=v; wait 1m; touch a1",
			"plugin p; volume v; node n1; place a1 node=n1 volumes=v; fail stage volume=v node=n1 times=2; wait 1m; " +
				"expect claim a1 v mounted; expect volume v live=1 past=0",
		},
		"an attach that was never answered": {
			"fail attach how=hang; place a1 node=n1 volumes=v; wait 10s; exit a1; wait 2m",
			"plugin p; volume v; node n1; place a1 node=n1 volumes=v; fail attach volume=v node=n1 how=hang times=1; wait 10s; exit a1; wait 1m50s; " +
				"expect claim a1 v past; expect blocked a1 v by=settling; expect volume v live=0 past=1",
		},
		"another volume has the last slot": {
			"node n3 max-volumes=1; fail unmount; exit bystander; place a1 node=n3 volumes=v; run",
			"plugin p; volume other; volume v; node n3; place bystander node=n3 volumes=other; run; node n3 max-volumes=1; exit bystander; " +
				"place a1 node=n3 volumes=v; fail unmount volume=other node=n3; run; " +
				"expect claim a1 v waiting; expect blocked a1 v by=volume-limit; expect volume v live=1 past=0",
		},
	} {
		t.Run(name, func(t *testing.T) {
			result := extract(t, cluster(t, world+c.log).Log(), "v")
			assert.NoError(t, result.Mismatch)
			assert.Equal(t, c.want, statementsOf(result.Text))
		})
	}
}

func TestIncidentsOfDriftAndProvisioning(t *testing.T) {
	for log, want := range map[string][]string{
		"volume v; maintenance on; place a1 node=n1 volumes=v":                                     {"maintenance on", "by=maintenance"},
		"volume v; place a1 node=n1 volumes=v; run; node-replace n1 external-id=m; lose a1; run":   {"node-replace n1", "by=machine-replaced"},
		"volume v; storage-attach v node=n2; place a1 node=n1 volumes=v; wait 1h":                  {"storage-attach v", "contains=stray-attachment"},
		"volume v; fail stage how=partial; place a1 node=n1 volumes=v; wait 1m":                    {"fail stage volume=v node=n1 how=partial"},
		"fail create; create v on-first-claim; place a1 node=n1 volumes=v; wait 1m":                {"fail create volume=v", "by=provisioning"},
		"fail create volume=src; create src; create v from=src; wait 1m":                           {"from=src", "waits for provisioning"},
		"create src; run; fail snapshot; snapshot s volume=src; create v snapshot=s; wait 1m":      {"snapshot=s", "fail snapshot"},
		"create v; run; fail delete; delete v; wait 1m":                                            {"delete v", "waits for call-failing"},
		"create v; run; fail modify; modify v set=iops:9; wait 1m":                                 {"modify v set=revision:", "fail modify"},
		"plugin p expand=offline; create v; place a1 node=n1 volumes=v; run; expand v size=5; run": {"expand=offline", "expand v size=5"},
	} {
		entries := cluster(t, "plugin p; node n1; node n2; "+log).Log()
		result := extract(t, entries, "v")
		assert.NoError(t, result.Mismatch, log)
		for _, text := range want {
			assert.Contains(t, statementsOf(result.Text), text, log)
		}
	}
}

func TestIncidentsOfStatefulJobs(t *testing.T) {
	const taken = "create v; run; snapshot s volume=v; run; "
	for log, want := range map[string][]string{
		"create v; run; label volume=v set=job:hunter2; wait 1m; node n3":                                {"volume v", "live=0"},
		"class c size=1; fail create; place a1 node=n1 volumes=v class=c; wait 1m":                       {"fail create volume=v", "by=provisioning"},
		"register-snapshot s size=1; fail create; create v snapshot=s; wait 1m":                          {"fail create volume=v", "waits for call-failing"},
		taken + "fail create; rollback v snapshot=s keep-as=old; place a1 node=n1 volumes=v; wait 1m":    {"rollback v snapshot=s keep-as=old", "fail create volume=old", "by=provisioning"},
		taken + "fail create; rollback v snapshot=s; wait 1m":                                            {"rollback v", "fail create", "contains=rolling-back"},
		"create v; run; fail snapshot; snapshot s volume=v; rollback v snapshot=s keep-as=old; wait 1m":  {"fail snapshot", "rollback v snapshot=s"},
		taken + "place a0 node=n1 volumes=v; run; node-down n1; lose a0; rollback v snapshot=s; wait 1m": {"rollback v", "by=node-down", "contains=rolling-back"},
		taken + "rollback v snapshot=s; place a1 node=n1 volumes=v; fail attach; wait 1m":                {"fail attach", "by=call-failing"},
		"volume w; volume v; place a0 node=n1 volumes=w; run; node-fence n1; run; swap v w; " +
			"fail unmount; node-up n1; place a1 node=n1 volumes=v; wait 1m": {"fail unmount", "by=leftover"},
		"volume w; place a0 node=n1 volumes=w; run; node-fence n1; run; rename w v; " +
			"fail unmount; node-up n1; place a1 node=n1 volumes=v; wait 1m": {"fail unmount", "by=leftover"},
	} {
		entries := cluster(t, "plugin p; node n1; node n2; "+log).Log()
		result := extract(t, entries, "v")
		assert.NoError(t, result.Mismatch, "%s\n%s", log, result.Text)
		assert.NotContains(t, result.Text, "hunter2")
		for _, text := range want {
			assert.Contains(t, statementsOf(result.Text), text, log)
		}
	}
}

func TestNoTextOfTheLogGetsThrough(t *testing.T) {
	const awkward = "a b,c#d=>`\n\x1b/hunter2"
	r := cluster(t, "plugin p; fail attach how=denied")
	require.NoError(t, r.AddNode(rig.Node{ID: awkward, ExternalNodeID: awkward}))
	require.NoError(t, r.AddVolume(structs.Volume{
		ID: awkward, ExternalID: "hunter2", MountFlags: structs.MountFlags{"hunter2"}, Context: map[string]string{"k": "hunter2"}, SecretRef: "hunter2",
	}))
	require.NoError(t, r.Place(structs.Placement{
		Allocation: structs.Allocation{ID: awkward, Job: "hunter2", Node: awkward}, Volumes: []structs.VolumeRequest{{ID: awkward}},
	}))
	require.NoError(t, r.Wait(0))

	result := extract(t, r.Log(), awkward)
	assert.NoError(t, result.Mismatch)
	assert.Contains(t, result.Text, "expect blocked allocation-1 volume-1 by=call-failing")
	assert.NotRegexp(t, "hunter2|denied|`", result.Text)
}

func TestAScenarioThatDoesNotReproduceSaysSo(t *testing.T) {
	// No statement can claim a block device, so the second claim has nothing to wait for.
	r := cluster(t, "plugin p; node n1; node n2")
	shared := structs.Capability{Mode: structs.MultiNodeMultiWriter}
	block := structs.Capability{Mode: structs.MultiNodeMultiWriter, Block: true}
	place := func(allocation, node string, c structs.Capability) []structs.Placement {
		return []structs.Placement{{Allocation: structs.Allocation{ID: allocation, Node: node}, Volumes: []structs.VolumeRequest{{ID: "v", Capability: c}}}}
	}
	entry, err := fsm.Encode(r.Now(),
		structs.Register{ID: "v", Plugin: "p", ExternalID: "d", Capabilities: []structs.Capability{shared, block}},
		structs.Plan{Place: place("a1", "n1", shared)}, structs.Plan{Stop: []string{"a1"}, Place: place("a2", "n2", block)})
	require.NoError(t, err)

	result := extract(t, append(r.Log(), entry), "v")
	assert.ErrorContains(t, result.Mismatch, "wanted waiting, found starting")
	assert.Contains(t, result.Text, "expect claim a2 v waiting")
}

func TestAnIDInTwoNamespacesIsRefused(t *testing.T) {
	log := cluster(t, "plugin p; volume v; volume ns/v").Log()
	r := replayOf(t, log)
	_, err := Extract(t.Context(), r, Request{Volume: "v", To: r.LastIndex()})
	assert.ErrorContains(t, err, "NAMESPACE/ID")
	assert.True(t, extract(t, log, "ns/v").Idle)
}
