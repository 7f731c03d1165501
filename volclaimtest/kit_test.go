package volclaimtest_test

import (
	"context"
	"fmt"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/volclaim/volclaim/scheduler"
	"github.com/volclaim/volclaim/structs"
	"github.com/volclaim/volclaim/volclaimtest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestScenarios(t *testing.T) {
	paths, err := filepath.Glob("testdata/scenarios/*/*.scenario")
	require.NoError(t, err)
	require.NotEmpty(t, paths)
	for _, path := range paths {
		t.Run(strings.TrimPrefix(filepath.ToSlash(path), "testdata/scenarios/"), func(t *testing.T) { volclaimtest.RunFile(t, path) })
	}
}

const mounted = "plugin ebs\nnode n1\nnode n2\nvolume db\nplace a1 node=n1 volumes=db\nrun\n"

// recorder is a test that is expected to fail.
type recorder struct {
	failure  string
	logs     strings.Builder
	cleanups []func()
}

func (r *recorder) Helper()                         {}
func (r *recorder) Cleanup(f func())                { r.cleanups = append(r.cleanups, f) }
func (r *recorder) Failed() bool                    { return r.failure != "" }
func (r *recorder) Logf(format string, args ...any) { fmt.Fprintf(&r.logs, format, args...) }

func (r *recorder) Fatalf(format string, args ...any) {
	r.failure = fmt.Sprintf(format, args...)
	runtime.Goexit()
}

// record runs a test and its cleanups.
func record(test func(volclaimtest.T)) *recorder {
	r := new(recorder)
	var running sync.WaitGroup
	running.Go(func() { test(r) })
	running.Wait()
	for _, cleanup := range r.cleanups {
		running.Go(cleanup)
		running.Wait()
	}
	return r
}

func failureOf(cfg volclaimtest.Config, test func(*volclaimtest.Cluster)) string {
	return record(func(t volclaimtest.T) {
		c := volclaimtest.New(t, cfg)
		c.Play(mounted)
		test(c)
	}).failure
}

type cluster = *volclaimtest.Cluster

func TestEveryCheckCanFail(t *testing.T) {
	other := volclaimtest.Placement("a2", "n2", "db")
	for want, test := range map[string]func(cluster){
		"wanted past, found mounted":                   func(c cluster) { c.ExpectClaim("a1", "db", structs.ClaimPast) },
		"wanted the obstacle settling, found none":     func(c cluster) { c.ExpectBlocked("a1", "db", structs.ObstacleSettling) },
		`wanted it attached to "none", found "n1"`:     func(c cluster) { c.ExpectAttached("db") },
		"wanted 2 mounts, found 1":                     func(c cluster) { c.ExpectMounts("db", 2) },
		`wanted the flags ["ro"]`:                      func(c cluster) { c.ExpectFlags("a1", "db", "ro") },
		"wanted 1 disks, found 0":                      func(c cluster) { c.ExpectDisks(1) },
		"wanted 1 snapshots, found 0":                  func(c cluster) { c.ExpectSnapshots(1) },
		"wanted 7 GiB":                                 func(c cluster) { c.ExpectSize("db", 7<<30) },
		"never registered":                             func(c cluster) { c.ExpectAttached("typo") },
		"wanted ready, found infeasible":               func(c cluster) { c.ExpectFit(other, scheduler.Ready) },
		"wanted volume-limit, found infeasible":        func(c cluster) { c.ExpectInfeasible(other, structs.ReasonVolumeLimit) },
		"stuck: the write claim":                       func(c cluster) { c.EndAllocation("a1"); c.ExpectSettled() },
		`is held as single-node-writer by allocation`:  func(c cluster) { c.Place("a2", "n2", "db") },
		"the call must be one of":                      func(c cluster) { c.Fail(volclaimtest.Fault{Call: "atach"}) },
		"the kind must be one of":                      func(c cluster) { c.Fail(volclaimtest.Fault{Kind: "boom"}) },
		"the fake clock runs forward only":             func(c cluster) { c.Wait(-time.Second) },
		`scenario:1: unknown statement "rn"; did you `: func(c cluster) { c.Play("rn") },
	} {
		assert.Contains(t, failureOf(volclaimtest.Config{}, test), want)
	}
}

// forgetful reports an unmount that it never made.
type forgetful struct{ structs.NodeDriver }

func (forgetful) Unmount(context.Context, structs.NodeRequest) error { return nil }

func TestStorageJudgesAWrappedDriver(t *testing.T) {
	cfg := volclaimtest.Config{Wrap: func(d volclaimtest.Drivers) volclaimtest.Drivers {
		d.NodeDriver = forgetful{d.NodeDriver}
		return d
	}}
	failure := failureOf(cfg, func(c *volclaimtest.Cluster) {
		c.EndAllocation("a1")
		c.Run()
	})
	assert.Contains(t, failure, `a promise was broken: unstage "default/db" on "n1": out of order: the mount`)
}

func TestGoAPIPlaysAnIncident(t *testing.T) {
	c := volclaimtest.New(t, volclaimtest.Config{})
	c.Play(mounted)
	began := c.Now()
	c.RebootNode("n1")
	c.ExpectClaim("a1", "db", structs.ClaimStarting)
	c.Run()
	c.StopAllocation("a1")
	c.Place("a2", "n2", "db")
	c.NodeDown("n1")
	c.DeleteAllocation("a1")
	c.Failover()
	c.Wait(time.Hour)
	c.ExpectBlocked("a1", "db", structs.ObstacleNodeDown)

	c.Fail(volclaimtest.Fault{Call: structs.CallDetach, Volume: "db", Node: "n1", Kind: volclaimtest.FaultHang})
	c.NodeUp("n1")
	c.Wait(2 * time.Minute)
	c.ExpectBlocked("a1", "db", structs.ObstacleCallFailing)
	c.Heal()
	c.Restart()
	c.Wait(10 * time.Minute)
	c.ExpectAttached("db", "n2")
	c.ExpectSettled()
	assert.Equal(t, 2, c.Calls(structs.CallDetach))
	assert.Equal(t, 72*time.Minute, c.Now().Sub(began))
	assert.Contains(t, c.Timeline(), `detach "default/db" on "n1": hangs`)
}

// A cluster that starts from any point of an incident ends as the first one does.
func TestStartFromAState(t *testing.T) {
	steps := []string{
		"policy force-detach-after=1h", "node-down n1", "lose a1", "place a2 node=n2 volumes=db", "wait 30m",
		"fail detach times=3 optional", "wait 30m", "wait 1m", "node-up n1",
	}
	for cut := range steps {
		first := volclaimtest.New(t, volclaimtest.Config{})
		first.Play(mounted + strings.Join(steps[:cut], "\n"))
		second := volclaimtest.New(t, volclaimtest.Config{State: first.Snapshot()})
		second.Play(strings.Join(steps[cut:], "\n"))
		second.Wait(10 * time.Minute)
		second.ExpectAttached("db", "n2")
		second.ExpectSettled()
	}
}
