package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"sync"
	"time"

	"github.com/volclaim/volclaim/admin"
	"github.com/volclaim/volclaim/cmd/volclaim/internal/live"
	"github.com/volclaim/volclaim/internal/sim/storagesim"
)

const welcome = `A simulated cluster is running, and some things in it have gone wrong:

  - Node n3 is dead, and three volumes wait to move away from it. A fourth is still mounted there.
  - The detach of shop/analytics keeps failing, although the disk is detached.
  - Someone has attached shop/media to a machine by hand.
  - A volume is being created, slowly, while the web servers roll on.
  - A bad import has spoilt shop/catalog. It has snapshots to go back to.
  - The disk of shop/users-db is nearly full, and could be expanded.

All that the remedies ask you to vouch for is true here, so try them:

  %[1]s
  volclaim status --address=%[1]s
  volclaim volume list --label=app=web --address=%[1]s
  volclaim volume rollback shop/catalog --snapshot=shop/catalog-monday --address=%[1]s

Press Ctrl-C to stop.
`

// Serve runs three servers on simulated storage, with several incidents under way,
// and serves their page until ctx ends. It fails if storage saw a promise broken.
// The servers' directories stay in dir, unless that is "".
func Serve(ctx context.Context, dir string, listener *live.Listener, out io.Writer) error {
	defer func() { _ = listener.Close() }() // If it has served, it is closed already.
	return inDirectory(dir, func(dir string) (err error) {
		storage := storagesim.New(storagesim.Config{})
		s := &shop{storage: storage, cluster: &cluster{dir: dir, storage: storage, electionTimeout: 3 * time.Second}}
		defer func() { err = errors.Join(err, s.cluster.close(), storage.Err()) }()

		limited, cancel := context.WithTimeout(ctx, 4*stepTimeout)
		defer cancel()
		if err := s.open(limited); err != nil {
			return fmt.Errorf("setting up the simulated cluster: %w", err)
		}
		fmt.Fprintf(out, welcome, listener.URL())

		var workload sync.WaitGroup
		defer workload.Wait()
		ctx, stop := context.WithCancel(ctx)
		defer stop()
		workload.Go(func() { s.run(ctx) })
		return listener.Serve(ctx, admin.Config{Server: s.cluster.servers[0], Logger: slog.New(slog.NewTextHandler(out, nil))})
	})
}
