// Package demo plays storage incidents on three real raft servers, as a timeline or
// behind the operator's page. Only the storage and its machines are simulated.
package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"time"

	"github.com/volclaim/volclaim/internal/sim/storagesim"
)

// ErrBadDir says that the directory cannot be used, and was left as it is.
var ErrBadDir = errors.New("the demo needs a new or empty directory")

// stepTimeout ends a step that is stuck. None needs more than two seconds or so.
const stepTimeout = 30 * time.Second

// Ending says where the incident ends.
type Ending int

// The endings.
const (
	Resolved Ending = iota // The node is fenced, and the volume has moved.
	Stuck                  // The replacement still waits for the dead node.
)

// Run plays the incident, and fails if any step does not go as it should. The
// servers' directories stay in dir, unless that is "".
func Run(ctx context.Context, dir string, ending Ending, out io.Writer) error {
	err := inDirectory(dir, func(dir string) error { return newIncident(dir, out).play(ctx, ending) })
	if err == nil && dir != "" {
		fmt.Fprintf(out, "\nThe servers' directories are s1, s2 and s3 in %q.\nGive one to \"volclaim replay\", \"volclaim explain\" or \"volclaim extract\".\n", dir)
	}
	return err
}

// inDirectory calls use with dir, which must be new or empty, or if dir is "", with
// a temporary one.
func inDirectory(dir string, use func(dir string) error) error {
	if dir != "" {
		if err := prepare(dir); err != nil {
			return err
		}
		return use(dir)
	}
	dir, err := os.MkdirTemp("", "volclaim-demo")
	if err != nil {
		return err
	}
	return errors.Join(use(dir), os.RemoveAll(dir))
}

func prepare(dir string) error {
	found, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		err = os.MkdirAll(dir, 0o700)
	}
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return fmt.Errorf("%w, and %q cannot be used: %w", ErrBadDir, dir, pathErr.Err)
	}
	if len(found) > 0 {
		return fmt.Errorf("%w, and %q holds %q; nothing was changed", ErrBadDir, dir, found[0].Name())
	}
	return err
}

type incident struct {
	*timeline
	storage *storagesim.Storage
	cluster *cluster
}

func newIncident(dir string, out io.Writer) *incident {
	t := &timeline{out: out, began: time.Now()}
	storage := storagesim.New(storagesim.Config{Log: func(call string) { t.say("storage", "%s", call) }})
	return &incident{timeline: t, storage: storage, cluster: &cluster{dir: dir, storage: storage, electionTimeout: 400 * time.Millisecond}}
}

type step struct {
	title string
	play  func(context.Context) error
}

func (i *incident) play(ctx context.Context, ending Ending) (err error) {
	defer func() { err = errors.Join(err, i.cluster.close()) }()
	steps := []step{
		{"Three servers form a cluster", i.form},
		{"A database claims a volume", i.claim},
		{"Its node dies", i.loseNode},
		{"Its allocation is collected", i.collect},
		{"The leader is killed", i.killLeader},
		{"The replacement waits, and the explanation says why", i.replace},
	}
	if ending == Resolved {
		steps = append(steps, step{"The node is fenced, and the volume moves", i.fence})
	}
	steps = append(steps, step{"The servers agree", i.compare})

	for n, step := range steps {
		i.heading(n+1, step.title)
		limited, cancel := context.WithTimeout(ctx, stepTimeout)
		err := errors.Join(step.play(limited), i.storage.Err())
		cancel()
		if err != nil {
			return fmt.Errorf("step %d, %q, failed: %w", n+1, step.title, err)
		}
	}
	return nil
}
