// Guest is a miniature orchestrator that has its own raft, FSM and tables, and
// embeds volclaim in them. It switches over to volclaim with a job running, then
// rolls out a new version of that job through a failover and a snapshot restore.
// Last, it takes volclaim back to a backup, with no harm to what runs.
//
//	go run ./docs/examples/guest [-data-dir DIR]
//
// With -data-dir, DIR/s1, DIR/s2 and DIR/s3 stay, each with a raft.db and
// snapshots/. They wrap volclaim's data like this:
//
//   - An entry is a JSON object. Its member "volclaim", if it has one, is a
//     volclaim entry in base64.
//   - A snapshot is one line of JSON, followed by volclaim's section.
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
		dir, err = os.MkdirTemp("", "volclaim-guest")
		if err != nil {
			return err
		}
		defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	}
	if found, _ := os.ReadDir(dir); len(found) > 0 {
		return fmt.Errorf("%q is not empty", dir)
	}
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	c := newCluster(dir, log.New(out, "", 0))
	defer func() {
		cancel()
		err = errors.Join(err, c.close())
	}()

	for _, step := range []func(context.Context) error{
		c.beginWithoutVolclaim, c.switchOver, c.backUp, c.refuseSecondWriter,
		c.beginUpdate, c.failOver, c.finishUpdate, c.checkOutcome,
		c.restore, c.catchUp, c.checkOutcome,
	} {
		if err := step(ctx); err != nil {
			return err
		}
	}
	return nil
}
