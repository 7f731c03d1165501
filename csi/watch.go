package csi

import (
	"context"
	"reflect"
	"slices"
	"time"

	"google.golang.org/grpc/connectivity"

	"github.com/volclaim/volclaim/structs"
)

const (
	// firstRetry is the pause after a first failure. It doubles up to the
	// probe interval, so a restart is noticed soon and a dead plugin costs little.
	firstRetry = 100 * time.Millisecond

	// reportTimeout keeps one report that hangs from freezing the health on record.
	reportTimeout = 30 * time.Second
)

// Watch keeps the records of the instance current until ctx ends. It first
// passes all of its [Commands] to report, and after that those that changed.
// report must apply them atomically and return when its context ends. If it
// fails, it is called again with all the commands as they are by then.
//
// A plugin that exits is noticed at once, and one that hangs or fails its probe
// at the next probe. It is asked to describe itself again when it returns.
//
// Watch does not see the store. If the node is deleted and registered anew,
// apply the commands again.
func (c *Client) Watch(ctx context.Context, report func(context.Context, []structs.Command) error) {
	w := &watch{client: c, report: report}
	defer w.drop()
	retry := firstRetry
	for {
		info := w.probe(ctx)
		if ctx.Err() != nil {
			return // a probe that was cut short says nothing about the plugin
		}
		w.note(info)

		pause := c.config.ProbeInterval
		if reported := w.send(ctx, Commands(info)); reported && info.Problem == "" {
			retry = firstRetry
		} else {
			pause = min(pause, retry)
			retry = 2 * pause
		}
		w.wait(ctx, pause)
	}
}

type watch struct {
	client *Client
	report func(context.Context, []structs.Command) error

	// session is held while the plugin is healthy, and described is what the
	// plugin said on it. Describing can be costly, so it is done once a session.
	session   *session
	described Info

	// reported is what is known to be on record.
	reported []structs.Command
}

func (w *watch) probe(ctx context.Context) Info {
	c := w.client
	if w.session != nil && !w.session.current(c.config.socket()) {
		w.drop()
	}
	var err error
	if w.session == nil {
		w.session, w.described, err = c.examine(ctx)
	} else {
		ctx, cancel := context.WithTimeout(ctx, c.config.ProbeTimeout)
		defer cancel()
		err = c.askReady(ctx, w.session)
	}
	if err != nil {
		w.drop()
		return c.Info().unhealthy(err)
	}
	return w.described
}

func (w *watch) drop() {
	if w.session != nil {
		w.session.close()
		w.session = nil
	}
}

// note publishes info, and logs a change of health.
func (w *watch) note(info Info) {
	config := &w.client.config
	switch was := w.client.info.Swap(&info); {
	case was.Problem == "" && info.Problem != "":
		config.Logger.Warn("CSI plugin is unhealthy", "plugin", config.Plugin, "endpoint", config.Endpoint, "problem", info.Problem)
	case was.Problem != "" && info.Problem == "":
		config.Logger.Info("CSI plugin is healthy again", "plugin", config.Plugin, "endpoint", config.Endpoint)
	}
}

// send reports what has changed, and says whether the records are now current.
func (w *watch) send(ctx context.Context, commands []structs.Command) bool {
	changed := slices.DeleteFunc(slices.Clone(commands), func(command structs.Command) bool {
		return slices.ContainsFunc(w.reported, func(old structs.Command) bool { return reflect.DeepEqual(old, command) })
	})
	if len(changed) == 0 {
		return true
	}
	reportCtx, cancel := context.WithTimeout(ctx, reportTimeout)
	defer cancel()
	if err := w.report(reportCtx, changed); err != nil {
		// The report may have been applied all the same, so even a return to
		// the earlier state has to be sent.
		w.reported = nil
		if ctx.Err() == nil {
			w.warnUnrecorded(commands, err)
		}
		return false
	}
	w.reported = commands
	return true
}

func (w *watch) warnUnrecorded(commands []structs.Command, err error) {
	config := &w.client.config
	log := config.Logger.With("plugin", config.Plugin, "endpoint", config.Endpoint, "error", err.Error())
	if _, whole := commands[0].(structs.UpsertPlugin); !whole {
		log = log.With("hint", "this instance cannot record its plugin: pass a controller and a node instance to csi.Commands together")
	}
	log.Warn("cannot record CSI plugin instance; will try again")
}

// wait returns after pause, or sooner if the plugin hangs up.
func (w *watch) wait(ctx context.Context, pause time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, pause)
	defer cancel()
	// Without a least pause, a plugin that hangs up after every answer would
	// be probed in a tight loop.
	least := time.After(firstRetry)
	if w.session == nil {
		<-ctx.Done()
		return
	}
	w.session.conn.WaitForStateChange(ctx, connectivity.Ready)
	select {
	case <-least:
	case <-ctx.Done():
	}
}
