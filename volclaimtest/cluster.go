package volclaimtest

import (
	"cmp"
	"errors"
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

	// KeepFailing makes each call that is failing in State go on failing, until
	// [Cluster.Heal]. Without it the simulated storage is sound, and an incident
	// heals itself at once.
	KeepFailing bool

	// FormatLevel is that of a cluster with no State: 2 or more, and by default
	// the newest. A State of level 1 is raised to 2, as a leader raises it.
	FormatLevel int

	// Wrap puts the test's own drivers in the way. It is given the simulated
	// ones; calls that reach those are judged, counted and subject to faults.
	// A driver must make one call to them at a time, and takes no fake time.
	// To keep their optional interfaces, such as [structs.Provisioner], it has to
	// implement those too.
	Wrap func(simulated Drivers) Drivers
}

// Drivers are what the watcher calls.
type Drivers struct {
	ControllerDriver structs.ControllerDriver
	NodeDriver       structs.NodeDriver
	Fencer           structs.Fencer
}

// Cluster is volclaim in memory. Make it with [New], and use it from the test's
// goroutine. Only its [Cluster.Engine] may be used from others.
type Cluster struct {
	t        T
	rig      *rig.Rig
	timeline *scenario.Timeline
	text     strings.Builder
	host     *host // nil until the test asks for the engine

	// lenient makes a fault that never fired a warning.
	lenient bool
}

// New returns a cluster that is closed when the test ends. The test fails then
// if one of its faults never fired.
func New(t T, cfg Config) *Cluster {
	c := &Cluster{t: t}
	c.t.Helper()
	if cfg.State != nil && cfg.FormatLevel != 0 || cfg.State == nil && cfg.KeepFailing {
		t.Fatalf("Config.KeepFailing needs a State, and Config.FormatLevel is for a cluster with none")
	}
	if err := rig.CheckLevel(cmp.Or(cfg.FormatLevel, structs.FormatLevel)); err != nil {
		t.Fatalf("Config.FormatLevel: %v", err)
	}
	c.timeline = scenario.NewTimeline(&c.text)
	inner := rig.Config{State: cfg.State, KeepFailing: cfg.KeepFailing, Level: cfg.FormatLevel, Log: c.timeline.Event}
	if cfg.Wrap != nil {
		inner.Wrap = func(d rig.Drivers) rig.Drivers { return rig.Drivers(cfg.Wrap(Drivers(d))) }
	}
	c.rig = rig.New(inner)
	t.Cleanup(c.close)
	c.check("starting", func() error { return nil })
	return c
}

func (c *Cluster) close() {
	c.t.Helper()
	c.host.close()
	defer func() {
		if c.t.Failed() {
			c.t.Logf("timeline:\n%s", c.Timeline())
		}
	}()
	defer c.lock()()
	defer c.rig.Close()
	if c.t.Failed() {
		return // it stopped early, so its faults may have had no chance
	}
	if violation := c.rig.Err(); violation != nil { // by a write through the engine
		c.t.Fatalf("a promise was broken: %v", violation)
	}
	unfired := errors.Join(c.rig.Unfired()...)
	if unfired != nil && c.lenient {
		c.t.Logf("warning: %v", unfired)
	} else if unfired != nil {
		c.t.Fatalf("%v", unfired)
	}
}

// RunFile plays a scenario file on a cluster of its own. A fault of the file that
// never fires is logged as a warning; to have it fail the test, give the file's
// text to [Cluster.Play].
func RunFile(t T, path string) {
	c := New(t, Config{})
	t.Helper()
	c.lenient = true
	c.play(scenario.ReadFile(path))
}

// Play plays the statements of a scenario file on this cluster.
func (c *Cluster) Play(statements string) {
	c.t.Helper()
	c.play(scenario.Parse("scenario", []byte(statements)))
}

func (c *Cluster) play(s *scenario.Scenario, err error) {
	c.t.Helper()
	defer c.lock()()
	if err == nil {
		err = s.Play(c.rig, c.timeline)
	}
	if err != nil {
		c.t.Fatalf("%v", err)
	}
}

// do shows a step in the timeline, and checks it.
func (c *Cluster) do(what string, step func() error) {
	c.t.Helper()
	c.check(what, func() error {
		c.timeline.Statement(c.rig.Elapsed(), what)
		return step()
	})
}

// check takes a step, and fails the test if that fails or a promise is broken.
func (c *Cluster) check(what string, step func() error) {
	c.t.Helper()
	defer c.lock()()
	err := step()
	if violation := c.rig.Check(false); violation != nil {
		c.t.Fatalf("%s: a promise was broken: %v", scenario.Printable(what), violation)
	} else if err != nil {
		c.t.Fatalf("%s: %v", scenario.Printable(what), err)
	}
}

// Apply commits commands as an engine would, and returns the refusal, if any.
// The simulated world follows: a fenced node is off, and a terminated one has
// lost its mounts. A decision may be left empty.
func (c *Cluster) Apply(commands ...structs.Command) (result structs.Result, err error) {
	c.t.Helper()
	c.check("applying", func() error {
		result, err = c.apply(commands)
		return nil
	})
	return result, err
}

func (c *Cluster) apply(commands []structs.Command) (structs.Result, error) {
	for _, command := range commands {
		c.timeline.Statement(c.rig.Elapsed(), fmt.Sprint(command))
	}
	return c.rig.Apply(commands...)
}

// Snapshot returns the present state, to query or to schedule on.
func (c *Cluster) Snapshot() *state.Snapshot {
	c.t.Helper()
	defer c.lock()()
	return c.rig.Snapshot()
}

// Now returns the fake time.
func (c *Cluster) Now() time.Time {
	c.t.Helper()
	defer c.lock()()
	return c.rig.Now()
}

// Timeline returns all that has happened, for a person to read.
func (c *Cluster) Timeline() string {
	c.t.Helper()
	defer c.lock()()
	c.timeline.Flush()
	return c.text.String()
}

// Run lets the watcher do all that is due now.
func (c *Cluster) Run() {
	c.t.Helper()
	c.do("run", func() error { return c.wait(0, never) })
}

// Wait lets the watcher work while the clock moves on by d.
func (c *Cluster) Wait(d time.Duration) {
	c.t.Helper()
	c.do("wait "+d.String(), func() error { return c.wait(d, never) })
}

func never() bool { return false }

// wait moves the clock on by d, or until done is true.
func (c *Cluster) wait(d time.Duration, done func() bool) error {
	return c.rig.WaitUntil(d, func() bool {
		c.host.setTime(c.rig.Now())
		return done()
	})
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

// RaiseFormat raises the format level of a cluster that began at a lower one.
func (c *Cluster) RaiseFormat(level int) {
	c.t.Helper()
	c.Play(fmt.Sprint("format ", level))
}
