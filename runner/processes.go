//go:build linux

package runner

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

// processID tells a process from an earlier one that had its PID.
type processID struct {
	pid     int
	started string
}

// process is a line of /proc/PID/stat.
type process struct {
	processID
	parent, session int
}

// readProcess reports false for a process that has ended.
func readProcess(pid int) (p process, alive bool) {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	// The fields count from the one after the name, which may hold anything.
	const state, parent, session, threads, started = 0, 1, 3, 17, 19
	fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
	if err != nil || len(fields) <= started {
		return p, false
	}
	p.processID = processID{pid, fields[started]}
	p.parent, _ = strconv.Atoi(fields[parent])
	p.session, _ = strconv.Atoi(fields[session])
	return p, fields[state] != "Z" || fields[threads] != "1" // Other threads can outlive the first.
}

func (p process) hasMark(mark string) bool {
	environ, _ := os.ReadFile(fmt.Sprintf("/proc/%d/environ", p.pid))
	return slices.Contains(strings.Split(string(environ), "\x00"), mark)
}

// findTask returns the living processes that have a mark or were known before, with their children and the rest of their sessions.
func findTask(mark string, known []processID) (task []processID, _ error) {
	entries, err := os.ReadDir("/proc")
	if err != nil {
		return nil, fmt.Errorf("listing processes: %w", err)
	}
	self, _ := readProcess(os.Getpid())
	pids, sessions := map[int]bool{}, map[int]bool{}
	add := func(p process) {
		task, pids[p.pid], sessions[p.session] = append(task, p.processID), true, true
	}

	var all []process
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		// No task is ever in this process's session, or in the first one.
		if p, alive := readProcess(pid); alive && p.session != self.session && p.session > 1 {
			all = append(all, p)
			if slices.Contains(known, p.processID) || p.hasMark(mark) {
				add(p)
			}
		}
	}
	for found := 0; found < len(task); {
		found = len(task)
		for _, p := range all {
			if !pids[p.pid] && (pids[p.parent] || sessions[p.session]) {
				add(p)
			}
		}
	}
	return task, nil
}

// killTask returns nil once the task with a mark has no process left.
func killTask(ctx context.Context, mark string) error {
	var known []processID
	for {
		task, err := findTask(mark, known)
		if err != nil || len(task) == 0 {
			return err
		}
		// All are frozen before any is killed. Otherwise one could fork meanwhile, and leave an orphan that nothing leads to.
		if slices.ContainsFunc(task, func(id processID) bool { return !slices.Contains(known, id) }) {
			signalAll(task, syscall.SIGSTOP)
		} else {
			signalAll(task, syscall.SIGKILL)
		}
		known = task
		if !pause(ctx, pollInterval) {
			signalAll(task, syscall.SIGKILL)
			return fmt.Errorf("process %d has not ended yet: %w", task[0].pid, ctx.Err())
		}
	}
}

// signalAll ignores errors: the caller looks again for what is left.
func signalAll(ids []processID, signal syscall.Signal) {
	for _, id := range ids {
		// The handle stays with one process, so after the check the signal cannot hit a later one with that PID.
		handle, _ := os.FindProcess(id.pid)
		if p, _ := readProcess(id.pid); p.processID == id {
			_ = handle.Signal(signal)
		}
		_ = handle.Release()
	}
}
