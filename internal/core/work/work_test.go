package work_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/internal/core/work"
	"github.com/volclaim/volclaim/structs"
	"github.com/volclaim/volclaim/volclaimtest"
)

const mounted = "place a1 node=n1 volumes=db\nrun\n"

func world(t *testing.T, statements string) (*tables.Tables, tables.Time) {
	c := volclaimtest.New(t, volclaimtest.Config{})
	c.Play("plugin ebs\nnode n1\nvolume db modes=multi-node-multi-writer\n" + statements)
	return tables.Of(c.Snapshot()), tables.At(c.Now())
}

func TestWhichCallsASiteNeeds(t *testing.T) {
	for statements, want := range map[string][]string{
		"place a1 node=n1 volumes=db": {"attach"},
		mounted:                       nil,
		mounted + "place a2 node=n1 volumes=db\nexit a1":   {"unmount a1", "mount a2"},
		mounted + "node-down n1\nlose a1":                  {"unmount a1 (node-down)"},
		mounted + "node-fence n1":                          {"detach", "unmount a1 (node-down)"},
		mounted + "node-reboot n1":                         {"extra attach", "stage"},
		mounted + "repair db node=n1":                      {"attach"},
		mounted + "exit a1\nplugin-down ebs node=n1":       {"unmount a1 (plugin-unhealthy)"},
		mounted + "exit a1\nmaintenance on":                {"unmount a1 (maintenance)"},
		mounted + "node-replace n1 external-id=x\nlose a1": {"unmount a1 (machine-replaced)"},
		"place a1 node=n1 volumes=db\nplugin-down ebs":     {"attach (controller-unhealthy)"},
	} {
		w, _ := world(t, statements)
		var got []string
		for task := range work.NewSurvey(w, w.Sites().First()).Tasks {
			text := string(task.Call)
			if task.Extra() {
				text = "extra " + text
			}
			if task.Claim.Allocation != "" {
				text += " " + task.Claim.Allocation
			}
			if task.Obstacle != "" {
				text += " (" + string(task.Obstacle) + ")"
			}
			got = append(got, text)
		}
		assert.Equal(t, want, got, statements)
	}
}

func TestAFirstAttemptGoesBeforeARetry(t *testing.T) {
	w, now := world(t, mounted+"place a2 node=n1 volumes=db\nrun\nfail unmount\nexit a1\nrun\nplace a3 node=n1 volumes=db")
	task, found := work.NewSurvey(w, w.Sites().First()).Next(now.Add(time.Hour))
	require.True(t, found)
	assert.Equal(t, "a3", task.Claim.Allocation)
}

func TestTeardownWaitsForAnUnansweredCall(t *testing.T) {
	w, now := world(t, "settle-time ebs 43m\nfail attach how=late:1m\n"+mounted+"gc a1\nrun")
	s := work.NewSurvey(w, w.Sites().First())
	_, wake := s.Choose(now, work.Task.Due)
	_, found := s.Next(now)
	assert.False(t, found)
	assert.Equal(t, now.Add(43*time.Minute), wake)
	_, found = s.Next(wake)
	assert.False(t, found, "only the watcher's word ends a deadline")

	s.Site = s.Site.Clone()
	s.Site.Attach.EndDeadlines(wake)
	task, found := s.Next(now)
	assert.True(t, found)
	assert.Equal(t, structs.CallDetach, task.Call)
}

func TestWhenTheFencerIsDue(t *testing.T) {
	const policy = "policy fence-after=1m\n" + mounted
	type due struct {
		in      time.Duration
		machine string
	}
	for statements, want := range map[string]*due{
		policy + "node-down n1":                                                    nil,
		policy + "node-down n1\nwait 10m\nlose a1":                                 {in: time.Minute},
		policy + "stop a1\nwait 10m\nnode-down n1\nwait 20s":                       {in: 40 * time.Second},
		policy + "node-down n1\nlose a1\nnode n2 external-id=n1":                   nil,
		policy + "node-replace n1 external-id=x\nlose a1":                          {time.Minute, "n1"},
		policy + "node-down n1\nlose a1\nmaintenance on\nwait 1h":                  nil,
		policy + "node-down n1\nlose a1\nmaintenance on\nwait 1h\nmaintenance off": {in: time.Minute},
	} {
		w, now := world(t, statements)
		var got *due
		if next := work.NextFence(w, w.Node("n1")); next.Until != 0 {
			got = &due{time.Duration(next.Until - now), next.ExternalNodeID}
		}
		assert.Equal(t, want, got, statements)
	}
}

func TestWhichCallAResourceNeeds(t *testing.T) {
	type next struct {
		call     structs.Call
		obstacle structs.Obstacle
	}
	const used = "create v\nplace a1 node=n1 volumes=v\nrun\n"
	for statements, want := range map[string]next{
		"create v":                {call: structs.CallCreate},
		"create v on-first-claim": {},
		"create s on-first-claim\ncreate v from=s":               {structs.CallCreate, structs.ObstacleProvisioning},
		"create v\nplugin-down ebs":                              {structs.CallCreate, structs.ObstacleControllerUnhealthy},
		"fail create how=late:1m\ncreate v\nrun\ndelete v":       {call: structs.CallCreate},
		used + "exit a1\ndelete v":                               {structs.CallDelete, structs.ObstacleClaim},
		"create v\nrun\nsnapshot s volume=v\ndelete v":           {structs.CallDelete, structs.ObstacleProvisioning},
		used + "expand v size=2":                                 {call: structs.CallExpand},
		"plugin ebs expand=offline\n" + used + "expand v size=2": {structs.CallExpand, structs.ObstacleClaim},
	} {
		w, _ := world(t, statements)
		op := work.NextOperation(w, w.Resource(tables.VolumeResource(structs.VolumeKey{ID: "v"})))
		assert.Equal(t, want, next{op.Call, op.Obstacle}, statements)
	}
}

func TestEveryCallThatIsUndoneHasItsOpposite(t *testing.T) {
	for _, call := range []structs.Call{structs.CallAttach, structs.CallStage, structs.CallMount, structs.CallCreate, structs.CallSnapshot} {
		up := work.KindOf(call)
		down := work.KindOf(up.Opposite)
		assert.Equal(t, work.CallKind{Subject: up.Subject, Direction: tables.Down, Opposite: call, OnController: up.OnController, Level: up.Level}, down)
	}
}
