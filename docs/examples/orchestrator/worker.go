//go:build unix

package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"sync"
	"syscall"

	"github.com/volclaim/volclaim/agent"
)

// worker is the runner of one node.
type worker struct {
	node  string
	agent *agent.Agent
	out   io.Writer

	mu    sync.Mutex
	tasks map[string]*task // by allocation
}

type task struct {
	kill context.CancelCauseFunc
	done chan struct{}
}

// run runs a shell script in an allocation's volume, until it ends or is stopped.
func (w *worker) run(ctx context.Context, allocation, script string) error {
	// The task is noted before its mounts are asked for, so that no stop can miss it.
	ctx, kill := context.WithCancelCause(ctx)
	defer kill(nil)
	t := &task{kill: kill, done: make(chan struct{})}
	defer close(t.done)
	w.mu.Lock()
	w.tasks[allocation] = t
	w.mu.Unlock()

	mounts, err := w.agent.WaitMounted(ctx, allocation)
	if err != nil {
		return err
	}
	process := exec.CommandContext(ctx, "sh", "-c", script)
	process.Dir, process.Env = mounts[0].Path, append(os.Environ(), "NODE="+w.node)
	process.Stdout, process.Stderr = w.out, w.out
	// A stop must reach the script's children too. A real runner would use a cgroup.
	process.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	process.Cancel = func() error { return syscall.Kill(-process.Process.Pid, syscall.SIGKILL) }
	err = process.Run()
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

// stop is what the agent calls before it takes a volume away, or when a mount has vanished.
func (w *worker) stop(ctx context.Context, request agent.StopRequest) error {
	w.mu.Lock()
	t := w.tasks[request.Allocation]
	w.mu.Unlock()
	if t == nil {
		return nil
	}
	t.kill(fmt.Errorf("the agent has stopped allocation %q: %s", request.Allocation, request.Cause))
	select {
	case <-t.done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
