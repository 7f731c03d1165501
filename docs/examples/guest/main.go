// Guest is a miniature orchestrator that has its own raft, FSM and table of tasks, and
// embeds volclaim in them. It adopts a task that runs already, moves it to another node
// through a change of leader, and then restores a backup with no harm to what runs.
//
//	go run ./docs/examples/guest [-data-dir DIR]
//
// With -data-dir, DIR/s1, DIR/s2 and DIR/s3 stay, each with a raft.db and snapshots/.
//
// Begin with fsm.go and server.go, which are all that ties volclaim to the host.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"time"
)

func main() {
	dir := flag.String("data-dir", "", "keep the servers' directories in this one, which must be new or empty")
	flag.Parse()
	if flag.NArg() > 0 {
		log.Fatalf("unexpected argument %q", flag.Arg(0))
	}
	if err := run(context.Background(), *dir, os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, dir string, out io.Writer) (err error) {
	if dir == "" {
		if dir, err = os.MkdirTemp("", "volclaim-guest"); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	}
	if found, _ := os.ReadDir(dir); len(found) > 0 {
		return fmt.Errorf("%q is not empty", dir)
	}
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	c := &cluster{dir: dir, log: log.New(out, "", 0), storage: new(storage)}
	defer func() {
		for _, s := range c.servers {
			err = errors.Join(err, s.stop())
		}
	}()
	for _, step := range []func(context.Context) error{c.start, c.switchOver, c.move, c.restore, c.catchUp} {
		if err := step(ctx); err != nil {
			return err
		}
	}
	return nil
}
