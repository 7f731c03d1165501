//go:build linux

package runner

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/volclaim/volclaim/structs"
)

// pollInterval paces the waits for processes, which need not be this one's children.
const pollInterval = 20 * time.Millisecond

// keeper is the shell script that runs a task's program, so that its exit status is known even if it ends
// while no runner is there. Descriptor 3 is the record. The keeper then stays, as the member by which its session is known.
const keeper = `trap : TERM; "$@" 3>&-; echo $? >&3; exec 3>&-; cd /; kill -STOP $$`

var errNoOutcome = errors.New("the task was killed before its program's exit status was known")

// record is the path of a task's file. The first line is the task's mark, and the keeper
// adds the exit status as a second. The keeper has the file locked while the program runs.
//
// It is never synced, as the processes that it tells of do not outlive the machine either.
type record string

func (r *Runner) recordOf(allocation string) record {
	return record(filepath.Join(r.cfg.Dir, fmt.Sprintf("%x", sha256.Sum256([]byte(allocation)))))
}

// records lists the tasks in the runner's directory, and no other file.
func (r *Runner) records() (all []record, _ error) {
	entries, err := os.ReadDir(r.cfg.Dir)
	for _, entry := range entries {
		if sum, err := hex.DecodeString(entry.Name()); err == nil && len(sum) == sha256.Size {
			all = append(all, record(filepath.Join(r.cfg.Dir, entry.Name())))
		}
	}
	return all, err
}

// read gives an empty mark if there is no task.
func (rec record) read() (mark, status string, _ error) {
	data, err := os.ReadFile(string(rec))
	if errors.Is(err, fs.ErrNotExist) {
		return "", "", nil
	}
	mark, status, _ = strings.Cut(string(data), "\n")
	return mark, strings.TrimSpace(status), err
}

func (rec record) start(task Task, mounts []structs.Mount) error {
	mark := "VOLCLAIM_TASK=" + rand.Text()
	process, err := command(task, mounts)
	if err != nil {
		return err
	}
	file, err := os.OpenFile(string(rec), os.O_WRONLY|os.O_CREATE|os.O_EXCL|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }() // The lock lasts as long as the keeper's copy.
	_, err = fmt.Fprintln(file, mark)
	if err := errors.Join(err, syscall.Flock(int(file.Fd()), syscall.LOCK_EX)); err != nil {
		return err
	}
	process.Env, process.ExtraFiles = append(process.Env, mark), []*os.File{file}
	if err := process.Start(); err != nil {
		return fmt.Errorf("starting the task of allocation %q: %w", task.Allocation, err)
	}
	go func() { _ = process.Wait() }() // so that the keeper leaves no zombie
	return nil
}

func command(task Task, mounts []structs.Mount) (*exec.Cmd, error) {
	process := exec.Command("/bin/sh", append([]string{"-c", keeper, "volclaim-task"}, task.Args...)...) //nolint:noctx // It outlives any context.
	process.Env = append([]string{"PATH=" + os.Getenv("PATH")}, task.Env...)
	process.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if task.Output != nil {
		process.Stdout, process.Stderr = task.Output, task.Output
	}
	var owner *structs.Owner
	for i, m := range mounts {
		process.Env = append(process.Env, fmt.Sprintf("VOLCLAIM_VOLUME_%d=%s", i, m.Path))
		if process.Dir == "" && !m.Block {
			process.Dir = m.Path
		}
		if owner != nil && m.Owner != nil && *m.Owner != *owner {
			return nil, fmt.Errorf("allocation %q has volumes of two owners, %v and %v, and its task can run as only one", task.Allocation, owner, m.Owner)
		}
		owner = cmp.Or(owner, m.Owner)
	}
	process.Dir = cmp.Or(process.Dir, "/")
	if owner != nil {
		// Only root can drop its supplementary groups, and anyone else can be no other user anyway.
		process.SysProcAttr.Credential = &syscall.Credential{Uid: owner.UID, Gid: owner.GID, NoSetGroups: os.Geteuid() != 0}
	}
	return process, nil
}

// isRunning reports whether the task's program has been started and has not ended. In doubt, it runs.
func (rec record) isRunning() bool {
	file, err := os.Open(string(rec))
	if err != nil {
		return !errors.Is(err, fs.ErrNotExist)
	}
	defer func() { _ = file.Close() }()
	return syscall.Flock(int(file.Fd()), syscall.LOCK_SH|syscall.LOCK_NB) != nil
}

// awaitEnd reports whether the program has ended before ctx did.
func (rec record) awaitEnd(ctx context.Context) bool {
	for delay := pollInterval; rec.isRunning(); delay = min(2*delay, 10*pollInterval) {
		if !pause(ctx, delay) {
			return false
		}
	}
	return true
}

// outcome returns nil if the program has succeeded.
func (rec record) outcome() error {
	_, status, err := rec.read()
	if err != nil {
		return err
	}
	code, err := strconv.Atoi(status)
	switch {
	case err != nil:
		return errNoOutcome
	case code != 0:
		return &ExitError{code}
	}
	return nil
}

// terminate asks the task's processes to end. What it misses is killed after the grace.
func (rec record) terminate() {
	if mark, _, _ := rec.read(); mark != "" {
		processes, _ := findTask(mark, nil)
		signalAll(processes, syscall.SIGTERM)
	}
}

// kill returns nil once the task has no process left.
func (rec record) kill(ctx context.Context) error {
	mark, _, err := rec.read()
	if err != nil || mark == "" {
		return err
	}
	return killTask(ctx, mark)
}

func (rec record) remove() error {
	if err := os.Remove(string(rec)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// clear kills the task's processes, and removes the record once they are gone.
func (rec record) clear(ctx context.Context) error {
	if err := rec.kill(ctx); err != nil {
		return err
	}
	return rec.remove()
}

// pause reports whether d went by before ctx ended.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
