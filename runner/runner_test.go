//go:build linux

package runner

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/agent"
	"github.com/volclaim/volclaim/structs"
)

// volume stands for an agent that has mounted a directory.
type volume struct {
	path  string
	owner *structs.Owner
}

func (v volume) WaitMounted(context.Context, string) ([]structs.Mount, error) {
	return []structs.Mount{{Path: "/dev/null", Block: true}, {Path: v.path, Owner: v.owner}}, nil
}

// lines waits until a task has written some lines to a file in the volume.
func (v volume) lines(t *testing.T, name string, count int) (lines []string) {
	t.Helper()
	require.Eventually(t, func() bool {
		data, _ := os.ReadFile(filepath.Join(v.path, name))
		lines = strings.Fields(string(data))
		return len(lines) >= count
	}, 30*time.Second, 5*time.Millisecond)
	return lines
}

type mounterFunc func(context.Context) error

func (f mounterFunc) WaitMounted(ctx context.Context, _ string) ([]structs.Mount, error) {
	return nil, f(ctx)
}

var over = agent.StopRequest{Allocation: "../a 1", Cause: agent.StopOver}

func script(text string) Task {
	return Task{Allocation: over.Allocation, Args: []string{"sh", "-c", text}}
}

func open(t *testing.T, cfg Config) *Runner {
	if cfg.Dir == "" {
		cfg.Dir = t.TempDir()
	}
	r, err := Open(cfg)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, errors.Join(r.Close(), r.Stop(context.Background(), over))) })
	return r
}

func background(f func() error) <-chan error {
	done := make(chan error, 1)
	go func() { done <- f() }()
	return done
}

func living(t *testing.T, pids []string) (count int) {
	for _, text := range pids {
		pid, err := strconv.Atoi(text)
		require.NoError(t, err)
		if _, alive := readProcess(pid); alive {
			count++
		}
	}
	return count
}

// family starts children that are the task's by one sign each: the parent, the session and the mark.
const family = `
child='echo $$ >>pids; exec sleep 600'
env -i PATH="$PATH" setsid sh -c "$child" &
(env -i PATH="$PATH" sh -c "$child" &)
(setsid sh -c "$child" &)
echo $$ >>pids
`

func TestRunTellsHowTheProgramEnded(t *testing.T) {
	r, v := open(t, Config{}), volume{path: t.TempDir()}
	require.NoError(t, r.Run(t.Context(), v, script("true")))
	require.Equal(t, &ExitError{3}, r.Run(t.Context(), v, script("exit 3")))
	require.Equal(t, &ExitError{128 + 9}, r.Run(t.Context(), v, script("kill -KILL $$")))
	require.Equal(t, &ExitError{127}, r.Run(t.Context(), v, Task{Allocation: "a", Args: []string{"./no such program"}}))
	require.Error(t, r.Run(t.Context(), v, Task{Allocation: "a"}))

	left, err := os.ReadDir(r.cfg.Dir)
	require.NoError(t, err)
	require.Empty(t, left)
}

func TestTheProgramGetsItsVolumesAndNothingOfTheRunners(t *testing.T) {
	t.Setenv("SECRET", "the runner's")
	r, v := open(t, Config{}), volume{path: t.TempDir()}
	output, err := os.Create(filepath.Join(v.path, "output"))
	require.NoError(t, err)
	defer func() { require.NoError(t, output.Close()) }()
	task := script(`echo "$PWD" $VOLCLAIM_VOLUME_0 $VOLCLAIM_VOLUME_1 ${SECRET:-none} $COLOUR "$0"`)
	task.Args, task.Env, task.Output = append(task.Args, "$(id);'"), []string{"COLOUR=red"}, output
	require.NoError(t, r.Run(t.Context(), v, task))
	require.Equal(t, []string{v.path, "/dev/null", v.path, "none", "red", "$(id);'"}, v.lines(t, "output", 6))
}

func TestTheProgramRunsAsTheClaimsOwner(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can start a process as another user")
	}
	r, v := open(t, Config{}), volume{t.TempDir(), &structs.Owner{UID: 61234, GID: 61235}}
	require.NoError(t, errors.Join(os.Chmod(filepath.Dir(v.path), 0o711), os.Chown(v.path, 61234, 61235)))
	require.NoError(t, r.Run(t.Context(), v, script("id -u >id; id -G >>id")))
	require.Equal(t, []string{"61234", "61235"}, v.lines(t, "id", 2))

	_, err := command(script("true"), []structs.Mount{{Owner: v.owner}, {Owner: &structs.Owner{UID: 1}}})
	require.ErrorContains(t, err, "two owners")
}

func TestStopKillsEveryChildAndNoOtherTask(t *testing.T) {
	r, v, other := open(t, Config{}), volume{path: t.TempDir()}, volume{path: t.TempDir()}
	task, bystander := script(family+"trap '' TERM; wait"), script("echo $$ >pids; exec sleep 600")
	bystander.Allocation = "a2"
	ctx, end := context.WithCancel(t.Context())
	done, otherDone := background(func() error { return r.Run(ctx, v, task) }), background(func() error { return r.Run(ctx, other, bystander) })
	pids, otherPIDs := v.lines(t, "pids", 4), other.lines(t, "pids", 1)
	require.Equal(t, 4, living(t, pids))
	require.ErrorContains(t, r.Run(ctx, v, task), "already")

	require.NoError(t, r.Stop(t.Context(), over))
	require.Zero(t, living(t, pids))
	require.Equal(t, &StoppedError{agent.StopOver}, <-done)
	require.Equal(t, 1, living(t, otherPIDs))
	end()
	require.ErrorIs(t, <-otherDone, context.Canceled)
}

func TestChildrenEndWithTheProgram(t *testing.T) {
	r, v := open(t, Config{}), volume{path: t.TempDir()}
	require.NoError(t, r.Run(t.Context(), v, script(`env -i PATH="$PATH" sleep 600 & echo $! >pids`)))
	require.Zero(t, living(t, v.lines(t, "pids", 1)))
}

func TestTheEndOfTheContextGivesAGrace(t *testing.T) {
	for grace, c := range map[time.Duration]struct {
		onTerm string
		lines  int
	}{
		time.Hour:             {"sleep 0.1; echo $$ >>pids; exit", 2},
		10 * time.Millisecond: {"", 1},
	} {
		r, v := open(t, Config{Grace: grace}), volume{path: t.TempDir()}
		ctx, end := context.WithCancel(t.Context())
		done := background(func() error {
			return r.Run(ctx, v, script("trap '"+c.onTerm+"' TERM; echo $$ >pids; while :; do sleep 0.05; done"))
		})
		v.lines(t, "pids", 1)
		end()
		require.ErrorIs(t, <-done, context.Canceled)
		require.Zero(t, living(t, v.lines(t, "pids", c.lines)))
	}
}

func TestStopCancelsAStart(t *testing.T) {
	r, waiting := open(t, Config{}), make(chan struct{})
	marker := filepath.Join(t.TempDir(), "started")
	// The mounts arrive all the same, just as the stop does.
	late := mounterFunc(func(ctx context.Context) error {
		close(waiting)
		<-ctx.Done()
		return nil
	})
	done := background(func() error {
		return r.Run(t.Context(), late, Task{Allocation: over.Allocation, Args: []string{"touch", marker}})
	})
	<-waiting
	require.NoError(t, r.Stop(t.Context(), over))
	require.Equal(t, &StoppedError{agent.StopOver}, <-done)
	require.NoFileExists(t, marker)
}

func TestTheNextRunnerKnowsTheTask(t *testing.T) {
	task := script("(setsid sh -c 'echo $$ >>pids; exec sleep 600' &); echo $$ >>pids; until [ -e end ]; do sleep 0.02; done; exit 7")
	noStart := mounterFunc(func(context.Context) error { return errors.New("it was started again") })
	end := func(t *testing.T, v volume) {
		require.NoError(t, os.WriteFile(filepath.Join(v.path, "end"), nil, 0o600))
	}

	for name, next := range map[string]func(*testing.T, *Runner, volume){
		"to stop it": func(t *testing.T, r *Runner, _ volume) { require.NoError(t, r.Stop(t.Context(), over)) },
		"to end it with a grace": func(t *testing.T, r *Runner, _ volume) {
			ctx, cancel := context.WithCancel(t.Context())
			cancel()
			require.ErrorIs(t, r.Run(ctx, noStart, task), context.Canceled)
		},
		"to tell how it has ended meanwhile": func(t *testing.T, r *Runner, v volume) {
			end(t, v)
			require.True(t, r.recordOf(task.Allocation).awaitEnd(t.Context()))
			require.Equal(t, &ExitError{7}, r.Run(t.Context(), noStart, task))
		},
		"to start it again if all of it was killed": func(t *testing.T, r *Runner, v volume) {
			mark, _, err := r.recordOf(task.Allocation).read()
			require.NoError(t, errors.Join(err, killTask(t.Context(), mark)))
			require.NoError(t, r.Run(t.Context(), v, script("true")))
		},
	} {
		t.Run(name, func(t *testing.T) {
			first, v := open(t, Config{}), volume{path: t.TempDir()}
			done := background(func() error { return first.Run(t.Context(), v, task) })
			pids := v.lines(t, "pids", 2)
			require.NoError(t, first.Close())
			require.ErrorIs(t, <-done, ErrClosed)
			require.Equal(t, 2, living(t, pids))

			next(t, open(t, Config{Dir: first.cfg.Dir}), v)
			require.Zero(t, living(t, pids))
		})
	}
}
