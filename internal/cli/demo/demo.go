// Package demo plays a storage incident on three real raft servers, and prints it
// as a timeline. Only the storage and its machines are simulated.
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

// Run plays the incident, and fails if any step does not go as it should. The
// servers' directories stay in dir, unless that is "".
func Run(ctx context.Context, dir string, out io.Writer) (err error) {
	kept := dir != ""
	if kept {
		err = prepare(dir)
	} else if dir, err = os.MkdirTemp("", "volclaim-demo"); err == nil {
		defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	}
	if err != nil {
		return err
	}
	i := newIncident(dir, out)
	if err := i.play(ctx); err != nil {
		return err
	}
	if kept {
		fmt.Fprintf(out, "\nThe servers' directories are s1, s2 and s3 in %q.\nGive one to \"volclaim replay\" or \"volclaim explain\".\n", dir)
	}
	return nil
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
	return &incident{timeline: t, storage: storage, cluster: &cluster{dir: dir, storage: storage}}
}

func (i *incident) play(ctx context.Context) (err error) {
	defer func() { err = errors.Join(err, i.cluster.close()) }()
	for n, step := range []struct {
		title string
		play  func(context.Context) error
	}{
		{"Three servers form a cluster", i.form},
		{"A database claims a volume", i.claim},
		{"Its node dies", i.loseNode},
		{"Its allocation is collected", i.collect},
		{"The leader is killed", i.killLeader},
		{"The replacement waits, and the explanation says why", i.replace},
		{"The node is fenced, and the volume moves", i.fence},
		{"The servers agree", i.compare},
	} {
		i.heading(n+1, step.title)
		limited, cancel := context.WithTimeout(ctx, stepTimeout)
		err := errors.Join(step.play(limited), i.storage.Err())
		if cancel(); err != nil {
			return fmt.Errorf("step %d, %q, failed: %w", n+1, step.title, err)
		}
	}
	return nil
}
