package csi

import (
	"context"
	"errors"
	"reflect"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc/status"

	"github.com/volclaim/volclaim/structs"
)

const (
	// firstRetry is the pause after a first failure. It doubles up to the
	// probe interval, so a restart is noticed soon and a dead plugin costs little.
	firstRetry = 100 * time.Millisecond

	// reportTimeout keeps one report that hangs from freezing the health on record.
	reportTimeout = 30 * time.Second
)

var errExited = errors.New("the plugin has exited, or another process has taken its socket")

// Watch keeps the records of the instance current until ctx ends. It first
// passes all of its [Commands] to report, and after that those that changed.
// report must apply them atomically and return when its context ends. If it
// fails, it is called again with all the commands.
//
// A plugin that exits is noticed at once, and one that hangs or fails its probe
// at the next probe. However soon it is back, it is reported as unhealthy first:
// that is how the store learns to stage its volumes again.
//
// Watch does not see the store. If the node is deleted and registered anew,
// apply the commands again.
func (c *Client) Watch(ctx context.Context, report func(context.Context, []structs.Command) error) {
	if report == nil {
		report = func(context.Context, []structs.Command) error { return nil } // Info is still kept current
	}
	w := &watch{client: c, report: report}
	defer w.disconnect()
	retry := firstRetry
	for {
		// While ill health is not on record, the plugin must not be found healthy.
		if w.problem == nil || w.reported != nil {
			err := w.probe(ctx)
			if ctx.Err() != nil {
				return // a probe that was cut short says nothing about the plugin
			}
			w.note(err)
		}
		w.send(ctx, Commands(c.Info()))

		pause := c.config.ProbeInterval
		if w.reported != nil && w.problem == nil {
			retry = firstRetry
		} else {
			pause = min(pause, retry)
			retry = 2 * pause
		}
		w.wait(ctx, pause)
		if ctx.Err() != nil {
			return
		}
	}
}

type watch struct {
	client *Client
	report func(context.Context, []structs.Command) error

	// conn is open while the plugin is healthy, and calls share it.
	conn *connection

	// described is what the plugin said on conn. That can be costly to ask for, so
	// it is asked again only at describeAt.
	described  Info
	describeAt time.Time

	// problem is why the plugin is unhealthy, or nil, and problemAt when that was noted.
	problem   error
	problemAt time.Time

	// reported is what is known to be on record, or nil if nothing is.
	reported []structs.Command
}

// probe returns why the plugin is unhealthy, or nil with described up to date.
func (w *watch) probe(ctx context.Context) error {
	c := w.client
	if w.conn == nil {
		conn, info, err := c.examine(ctx)
		if err != nil {
			return err
		}
		c.keeper.keep(conn)
		w.conn, w.described, w.describeAt = conn, info, time.Now().Add(c.config.DescribeInterval)
		return nil
	}

	ctx, cancel := context.WithTimeout(ctx, c.config.ProbeTimeout)
	defer cancel()
	if !w.conn.current() {
		return errExited
	}
	if err := c.askReady(ctx, w.conn); err != nil {
		return err
	}
	if time.Now().Before(w.describeAt) {
		return nil
	}
	w.describeAt = time.Now().Add(c.config.DescribeInterval)
	info, err := c.describe(ctx, w.conn)
	if err != nil {
		// It often comes from a cloud's API, whose outage stops no mount.
		c.config.Logger.Warn("cannot read the CSI plugin's volume limit again; the last one is kept",
			"plugin", c.config.Plugin, "endpoint", c.config.Endpoint, "error", err.Error())
		return nil
	}
	w.described = info
	return nil
}

// disconnect makes the next call connect anew. It then finds out that the plugin
// hangs before anything is sent.
func (w *watch) disconnect() {
	if w.conn != nil {
		w.client.keeper.drop()
		w.client.keeper.release(w.conn)
		w.conn = nil
	}
}

// note publishes the result of a probe, and logs a change of health.
func (w *watch) note(problem error) {
	c := w.client
	wasHealthy := c.healthy()
	if problem == nil {
		w.problem = nil
		c.info.Store(new(w.described))
		if !wasHealthy {
			c.config.Logger.Info("CSI plugin is healthy again", "plugin", c.config.Plugin, "endpoint", c.config.Endpoint)
		}
		return
	}

	w.disconnect()
	// A message with a time or a request ID in it must not cost an entry at every probe.
	sameKind := w.problem != nil && !errors.Is(w.problem, errExited) && status.Code(w.problem) == status.Code(problem)
	if sameKind && time.Since(w.problemAt) < c.config.DescribeInterval {
		return
	}
	w.problem, w.problemAt = problem, time.Now()
	c.info.Store(new(c.unhealthy(problem)))
	if wasHealthy {
		c.config.Logger.Warn("CSI plugin is unhealthy", "plugin", c.config.Plugin, "endpoint", c.config.Endpoint, "problem", problem.Error())
	}
}

// send reports what has changed.
func (w *watch) send(ctx context.Context, commands []structs.Command) {
	changed := slices.DeleteFunc(slices.Clone(commands), func(command structs.Command) bool {
		return slices.ContainsFunc(w.reported, func(old structs.Command) bool { return reflect.DeepEqual(old, command) })
	})
	if len(changed) == 0 {
		return
	}
	reportCtx, cancel := context.WithTimeout(ctx, reportTimeout)
	defer cancel()
	err := w.report(reportCtx, changed)
	if err == nil {
		w.reported = commands
		return
	}

	w.reported = nil // the report may have been applied all the same
	if ctx.Err() != nil {
		return
	}
	config := &w.client.config
	log := config.Logger.With("plugin", config.Plugin, "endpoint", config.Endpoint, "error", err.Error())
	if _, whole := commands[0].(structs.UpsertPlugin); !whole {
		log = log.With("hint", "this instance cannot record its plugin: pass a controller and a node instance to csi.Commands together")
	}
	log.Warn("cannot record CSI plugin instance; will try again")
}

// wait returns after pause, or sooner if the plugin hangs up or its volume limit is in doubt.
func (w *watch) wait(ctx context.Context, pause time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, pause)
	var watching sync.WaitGroup
	defer watching.Wait()
	defer cancel()
	if w.conn == nil {
		<-ctx.Done()
		return
	}

	// Without a least pause, a plugin that hangs up after every answer, or refuses
	// every attach, would be asked in a tight loop.
	least := time.After(firstRetry)
	ended := make(chan struct{})
	watching.Go(func() {
		w.conn.awaitEnd(ctx)
		close(ended)
	})
	select {
	case <-ended:
	case <-w.client.limitSuspect:
		w.describeAt = time.Time{}
	}
	select {
	case <-least:
	case <-ctx.Done():
	}
}
