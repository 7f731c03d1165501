//go:build linux

package runner

import (
	"context"
	"errors"
	"iter"
	"log/slog"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/agent"
	"github.com/volclaim/volclaim/structs"
)

// node stands for an agent. Each allocation's spec is its Job, which is a script.
type node struct {
	volume
	lists   chan []structs.Allocation
	reports chan string
	closed  atomic.Bool // reports then fail
}

func (n *node) Allocations(ctx context.Context) iter.Seq[[]structs.Allocation] {
	return func(yield func([]structs.Allocation) bool) {
		for {
			select {
			case listed := <-n.lists:
				if !yield(listed) {
					return
				}
			case <-ctx.Done():
				return
			}
		}
	}
}

func (*node) Spec(context.Context, string) ([]byte, error) { return nil, nil }

func (n *node) Report(_ string, status structs.AllocationStatus) error {
	defer func() { n.reports <- string(status) }()
	if n.closed.Load() {
		return agent.ErrClosed
	}
	return nil
}

func newNode(t *testing.T) *node {
	return &node{volume: volume{path: t.TempDir()}, lists: make(chan []structs.Allocation), reports: make(chan string, 1000)}
}

// followedBy has a runner follow the node, until the function that it returns is called.
func (n *node) followedBy(t *testing.T, dir string) (*Runner, func()) {
	r := open(t, Config{Dir: dir, Logger: slog.New(slog.DiscardHandler)})
	ctx, cancel := context.WithCancel(t.Context())
	done := background(func() error {
		return r.Follow(ctx, n, func(a structs.Allocation, _ []byte) (Task, error) {
			if a.Job == "" {
				return Task{}, errors.New("there is no script")
			}
			return script(a.Job), nil
		})
	})
	end := sync.OnceFunc(func() {
		cancel()
		require.NoError(t, <-done)
	})
	t.Cleanup(end)
	return r, end
}

func (n *node) place(script string, stop bool) {
	n.lists <- []structs.Allocation{{ID: over.Allocation, Job: script, Stop: stop}}
}

func (n *node) expect(t *testing.T, want ...string) {
	t.Helper()
	for _, status := range want {
		require.Equal(t, status, <-n.reports)
	}
}

const sleeper = "echo $$ >>pids; exec sleep 600"

func TestFollowReportsHowATaskEnds(t *testing.T) {
	for script, want := range map[string][]string{"true": {"running", "complete"}, "false": {"running", "failed"}, "": {"failed"}} {
		n := newNode(t)
		_, end := n.followedBy(t, "")
		n.place(script, false)
		n.expect(t, want...)
		n.place(script, false) // The list may be behind.
		n.place(script, false)
		end()
		require.Empty(t, n.reports, "it runs once")
	}
}

func TestFollowStartsNothingThatWasToldToStop(t *testing.T) {
	n := newNode(t)
	n.followedBy(t, "")
	n.place(sleeper, true)
	n.expect(t, "complete")
	require.NoFileExists(t, filepath.Join(n.path, "pids"))
}

func TestFollowStartsAgainWhatTheAgentHasStopped(t *testing.T) {
	n := newNode(t)
	r, _ := n.followedBy(t, "")
	n.place(sleeper, false)
	n.lines(t, "pids", 1)
	require.NoError(t, r.Stop(t.Context(), agent.StopRequest{Allocation: over.Allocation, Cause: agent.StopMountVanished}))
	pids := n.lines(t, "pids", 2)
	require.Equal(t, 1, living(t, pids))

	n.place(sleeper, true)
	n.expect(t, "running", "running", "complete")
	require.Zero(t, living(t, pids))
}

func TestFollowEndsATaskThatIsNoLongerListed(t *testing.T) {
	for _, restart := range []bool{false, true} {
		n, dir := newNode(t), t.TempDir()
		_, end := n.followedBy(t, dir)
		n.place(sleeper, false)
		pids := n.lines(t, "pids", 1)
		if restart {
			end()
			require.Equal(t, 1, living(t, pids))
			n.followedBy(t, dir)
		}
		n.lists <- nil
		require.Eventually(t, func() bool { return living(t, pids) == 0 }, 30*time.Second, 5*time.Millisecond)
	}
}

func TestAnEndThatWasNotReportedIsKeptForTheNextRunner(t *testing.T) {
	n, dir := newNode(t), t.TempDir()
	n.closed.Store(true)
	_, end := n.followedBy(t, dir)
	n.place("echo $$ >>pids", false)
	n.expect(t, "running", "complete")
	end()

	n = &node{volume: n.volume, lists: n.lists, reports: make(chan string, 10)}
	n.followedBy(t, dir)
	n.place("echo $$ >>pids", false)
	n.expect(t, "running", "complete")
	require.Len(t, n.lines(t, "pids", 1), 1, "it has run once")
}
