package agent

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/volclaim/volclaim/agent/internal/journal"
	"github.com/volclaim/volclaim/internal/agents/link"
	"github.com/volclaim/volclaim/internal/agents/machine"
)

// closeGrace is how long Close lets plugins finish their calls. One that is cut
// off costs its volume the settle time.
const closeGrace = 3 * time.Second

// ErrClosed says that the agent was closed.
var ErrClosed = errors.New("the agent is closed")

// Agent serves one node. It is safe for concurrent use.
type Agent struct {
	cfg     Config
	log     *slog.Logger
	started time.Time // the origin of its stamps

	kernel machine.Kernel
	blind  error // why the agent cannot see every process
	probes probes

	held  sync.Map // heldMount by path
	freed sync.Map // the keys of the volumes that were held, until the hub is told

	findingStrangers sync.Mutex // or an older list could replace a newer one

	dir      machine.Dir
	identity *journal.Identity
	journal  *journal.Journal
	statuses *statuses

	// These keep a warning from being repeated.
	journalStale atomic.Bool
	cannotSeal   sync.Once

	connections connections

	plugins *plugins
	guard   *guard // nil without a watchdog
	verbs   map[string]handler

	disks       lines[disk]   // the calls for one disk go one at a time, in order
	allocations lines[string] // and so do the stops of one allocation
	callSlots   chan struct{} // one is taken by each call from the hub
	changed     chan struct{} // holds a token while the hub should fetch a new report

	mu           sync.Mutex
	session      *session  // nil between sessions
	noSession    error     // why there is none
	firstWelcome time.Time // since which this process has had all of the node's calls

	// ctx ends when Close begins, and pluginCtx when it has run out of patience.
	ctx, pluginCtx      context.Context
	cancel, cancelCalls context.CancelFunc
	running             sync.WaitGroup
	close               func() error
}

// Start starts an agent. It does not wait for the servers: the agent looks for
// their leader until it is closed, and logs what keeps it from finding one.
func Start(cfg Config) (*Agent, error) {
	cfg, err := cfg.complete()
	if err != nil {
		return nil, err
	}
	m := machine.Of(&cfg)
	// First, since the mount root may lie in Dir, which workloads must then be able to pass through.
	if cfg.MountRoot, err = m.Kernel.MakeDir(cfg.MountRoot, true); err != nil {
		return nil, err
	}
	if filepath.Dir(cfg.MountRoot) == cfg.MountRoot {
		return nil, fmt.Errorf("invalid agent configuration: the mount root cannot be %q", cfg.MountRoot)
	}
	dir, err := m.OpenDir(cfg.Dir)
	if err != nil {
		return nil, err
	}
	a := &Agent{
		cfg: cfg, log: cfg.Logger.With("node", cfg.Node), started: time.Now(),
		kernel: m.Kernel, blind: m.Kernel.Blind(), dir: dir,
		callSlots: make(chan struct{}, link.MaxCalls), changed: make(chan struct{}, 1),
		noSession: errors.New("no server has answered yet"),
	}
	a.ctx, a.cancel = context.WithCancel(context.Background())
	if err := a.resume(); err != nil {
		a.cancel()
		return nil, errors.Join(err, dir.Close())
	}
	if a.blind != nil {
		a.log.Warn("the agent cannot see every process, so it may miss one that still uses a volume, "+
			"and takes no lost allocation to have stopped unless it has stopped it", "cause", a.blind.Error())
	}

	a.pluginCtx, a.cancelCalls = context.WithCancel(context.Background())
	a.close = sync.OnceValue(a.shutDown)
	a.plugins = newPlugins(a.cfg, a.log, a.noteChange)
	a.connections = connections{cfg: &a.cfg, kept: map[string]link.Client{}}
	a.verbs = a.handlers()
	if a.guard != nil {
		a.running.Go(a.tendWatchdog)
		a.running.Go(a.fenceOnExpiry)
	}
	a.running.Go(func() { a.plugins.watch(a.ctx) })
	a.running.Go(a.watchMounts)
	a.running.Go(a.watchHealth)
	a.running.Go(a.watchHeld)
	a.running.Go(a.watchUsage)
	a.running.Go(a.followLeader)
	a.running.Go(a.deliverStatuses)
	return a, nil
}

// resume takes up what the last agent has left: in the directory, among the mounts, and with the watchdog.
func (a *Agent) resume() (err error) {
	if a.cfg.PluginDir, err = a.kernel.MakeDir(a.cfg.PluginDir, false); err != nil {
		return err
	}
	if a.identity, err = journal.OpenIdentity(a.dir); err == nil {
		a.journal, err = journal.Open(a.dir, a.cfg.BootID)
	}
	if err == nil {
		a.statuses, err = openStatuses(a.dir, a.log)
	}
	if err != nil {
		return fmt.Errorf("in the agent's directory %q: %w", a.cfg.Dir, err)
	}
	a.rememberMountRoot(a.cfg.MountRoot)
	if a.identity.Cluster() == "" {
		a.noteSeen(link.Position{}) // on a full disk, Leave cannot clear it
	}
	if mounts, rebooted := a.journal.LastBoot(); rebooted || a.journal.Lost() {
		a.liftOldSeals(mounts, rebooted)
	}
	if a.journal.Lost() {
		a.forgetUndoneStages()
	}
	if journal.View(a.journal, func(s *journal.State) bool { return s.Partial }) {
		a.findStrangers()
	}
	if a.cfg.Watchdog != nil {
		a.guard = newGuard(a.cfg, a.journal)
		return a.guard.takeOver()
	}
	if journal.View(a.journal, func(s *journal.State) bool { return s.Armed }) {
		return errors.New("the last agent left the watchdog running, and this one has none to feed or to stop: " +
			"start it with the watchdog, and drain the node before turning self-fencing off")
	}
	return nil
}

// Leave makes the agent whose directory is dir leave its cluster, so that it joins whichever it
// reaches next. It returns the ID of that cluster, which is empty if it belonged to none. The
// agent must not be running. Its mounts stay, and it reports them to its next cluster.
func Leave(dir string) (cluster string, err error) {
	if _, err := os.Stat(dir); err != nil {
		return "", err
	}
	opened, err := machine.OpenDir(dir)
	if err != nil {
		return "", err
	}
	defer func() { err = errors.Join(err, opened.Close()) }()
	return journal.Leave(opened)
}

// Close stops the agent, and leaves allocations and mounts as they are. While a
// volume that can be written to is mounted, it also leaves the watchdog running:
// the next agent must start and reach the leader before that resets the machine.
func (a *Agent) Close() error {
	return a.close()
}

func (a *Agent) shutDown() error {
	a.cancel()
	impatience := time.AfterFunc(closeGrace, a.cancelCalls)
	a.running.Wait()
	impatience.Stop()
	a.cancelCalls()
	a.plugins.close()
	a.connections.close()
	a.journal.WriteNotes()

	var err error
	if a.guard != nil {
		err = a.guard.handOver()
		if journal.View(a.journal, (*journal.State).MayWrite) {
			a.log.Warn("the watchdog keeps running, and resets the machine unless an agent returns", "within", a.cfg.WatchdogTimeout)
		}
	}
	return errors.Join(err, a.dir.Close())
}

// noteChange has the hub fetch a new report soon.
func (a *Agent) noteChange() {
	select {
	case a.changed <- struct{}{}:
	default:
	}
}

func (a *Agent) stamp() link.Stamp { return link.Stamp(time.Since(a.started)) }

func (a *Agent) timeOf(s link.Stamp) time.Time { return a.started.Add(time.Duration(s)) }

// pause waits for d, and reports whether ctx lasted that long.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

// warner logs an error that keeps coming back only once, also if it takes turns with others, or differs in a number such as a port.
type warner struct{ recent []string }

const maxRecentWarnings = 16

var numbers = regexp.MustCompile(`[0-9]+`)

func (w *warner) warn(log *slog.Logger, message string, err error) {
	if err == nil {
		w.recent = nil
		return
	}
	if gist := numbers.ReplaceAllString(err.Error(), ""); !slices.Contains(w.recent, gist) {
		w.recent = append(w.recent[max(0, len(w.recent)+1-maxRecentWarnings):], gist)
		log.Warn(message, "error", err.Error())
	}
}
