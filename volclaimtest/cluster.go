package volclaimtest

import (
	"fmt"
	"strings"
	"time"

	"github.com/volclaim/volclaim/internal/sim/rig"
	"github.com/volclaim/volclaim/internal/sim/scenario"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

// T is the part of [testing.TB] that the kit uses.
type T interface {
	Helper()
	Cleanup(func())
	Failed() bool
	Logf(format string, args ...any)
	Fatalf(format string, args ...any)
}

// Config is optional throughout.
type Config struct {
	// State is where to start, for example the end of a replayed log. The clock
	// starts at its time, and the simulated storage is set up to match it.
	State *state.Snapshot

	// Wrap puts the test's own drivers in the way. It is given the simulated
	// ones; calls that reach those are judged, counted and subject to faults.
	// A driver must make one call to them at a time, and takes no fake time.
	Wrap func(simulated Drivers) Drivers
}

// Drivers are what the watcher calls.
type Drivers struct {
	ControllerDriver structs.ControllerDriver
	NodeDriver       structs.NodeDriver
	Fencer           structs.Fencer
}

// Cluster is volclaim in memory. Use it from the test's goroutine.
type Cluster struct {
	t        T
	rig      *rig.Rig
	timeline *scenario.Timeline
	text     strings.Builder
}

// New returns a cluster that is closed when the test ends.
func New(t T, cfg Config) *Cluster {
	t.Helper()
	c := &Cluster{t: t}
	c.timeline = scenario.NewTimeline(&c.text)
	inner := rig.Config{State: cfg.State, Log: c.timeline.Event}
	if cfg.Wrap != nil {
		inner.Wrap = func(d rig.Drivers) rig.Drivers { return rig.Drivers(cfg.Wrap(Drivers(d))) }
	}
	c.rig = rig.New(inner)
	t.Cleanup(func() {
		if c.rig.Close(); t.Failed() {
			t.Logf("timeline:\n%s", c.Timeline())
		}
	})
	c.must("starting", nil)
	return c
}

// RunFile plays a scenario file on a cluster of its own.
func RunFile(t T, path string) {
	t.Helper()
	s, err := scenario.ReadFile(path)
	New(t, Config{}).play(s, err)
}

// Play plays the statements of a scenario file on this cluster.
func (c *Cluster) Play(statements string) {
	c.t.Helper()
	c.play(scenario.Parse("scenario", []byte(statements)))
}

func (c *Cluster) play(s *scenario.Scenario, err error) {
	c.t.Helper()
	if err == nil {
		err = s.Play(c.rig, c.timeline)
	}
	if err != nil {
		c.t.Fatalf("%v", err)
	}
}

// do shows a step in the timeline, takes it, and fails the test if it fails.
func (c *Cluster) do(what string, step func() error) {
	c.t.Helper()
	c.timeline.Statement(c.rig.Elapsed(), what)
	c.must(what, step())
}

func (c *Cluster) must(what string, err error) {
	c.t.Helper()
	if violation := c.rig.Check(false); violation != nil {
		c.t.Fatalf("%s: a promise was broken: %v", scenario.Printable(what), violation)
	} else if err != nil {
		c.t.Fatalf("%s: %v", scenario.Printable(what), err)
	}
}

// Apply commits commands as an engine would, and returns the refusal, if any.
// The simulated world follows: a fenced node is off, and a terminated one has
// lost its mounts. A decision may be left empty.
func (c *Cluster) Apply(commands ...structs.Command) (structs.Result, error) {
	c.t.Helper()
	for _, command := range commands {
		c.timeline.Statement(c.rig.Elapsed(), fmt.Sprint(command))
	}
	result, err := c.rig.Apply(commands...)
	c.must("applying", nil)
	return result, err
}

// Snapshot returns the present state, to query or to schedule on.
func (c *Cluster) Snapshot() *state.Snapshot { return c.rig.Snapshot() }

// Now returns the fake time.
func (c *Cluster) Now() time.Time { return c.rig.Now() }

// Timeline returns all that has happened, for a person to read.
func (c *Cluster) Timeline() string {
	c.timeline.Flush()
	return c.text.String()
}

// Run lets the watcher do all that is due now.
func (c *Cluster) Run() {
	c.t.Helper()
	c.do("run", func() error { return c.rig.Wait(0) })
}

// Wait lets the watcher work while the clock moves on by d.
func (c *Cluster) Wait(d time.Duration) {
	c.t.Helper()
	c.do("wait "+d.String(), func() error { return c.rig.Wait(d) })
}

// Failover replaces the leader and its watcher.
func (c *Cluster) Failover() {
	c.t.Helper()
	c.Play("failover")
}

// Restart restores a snapshot into an empty store, with a new watcher.
func (c *Cluster) Restart() {
	c.t.Helper()
	c.Play("restart")
}
