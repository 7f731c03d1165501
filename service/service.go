// Package service runs all that one of a host's servers needs, together: a [volclaim.Server],
// the hub for agents, the operator's page, and the host's own work as the leader.
//
//	err := service.Run(ctx, service.Config{
//		Server: volclaim.ServerConfig{Dir: dir, TLS: secure},
//		Agents: agents,
//		Lead:   schedule,
//	})
package service

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"sync"
	"time"

	"github.com/volclaim/volclaim"
	"github.com/volclaim/volclaim/admin"
	"github.com/volclaim/volclaim/hub"
	"github.com/volclaim/volclaim/internal/admin/web"
)

const (
	// handOverTimeout is how long a leader that is shutting down looks for a successor.
	handOverTimeout = 2 * time.Second
	// leadRetryDelay is the pause before a Lead that has failed is called again.
	leadRetryDelay = time.Second
)

// Config describes a service. It needs Server.Dir, Agents, and either Server.TLS or Server.InsecureAllowPlaintext.
// [Run] closes the listeners, even if it fails.
type Config struct {
	// Server's drivers default to the hub.
	Server volclaim.ServerConfig

	// Hub's logger defaults to the server's. So does its security, if it has neither TLS nor InsecureAllowPlaintext.
	Hub hub.Config

	// Agents is where the agents connect.
	Agents net.Listener

	// HTTP, if set, is where the page and the API are served, as Admin says. That needs a Token or
	// Authorize. Run fills in its Server and, if it has none, its Logger.
	HTTP  net.Listener
	Admin admin.Config

	// Started, if set, is called once the server is open, which need not have a leader yet. It must not block.
	Started func(*volclaim.Server)

	// Lead, if set, is the host's work as the leader, such as scheduling. It is called each time that this
	// server gains the leadership, and must return when ctx ends. If it returns an error sooner, that
	// is logged, and it is called again a second later. Two calls never overlap.
	Lead func(ctx context.Context, server *volclaim.Server) error
}

// Run serves until ctx ends, and then returns nil. A leader first hands over to another server, which
// spares the cluster an election. If the server or a listener fails, Run stops the rest and returns the cause.
func Run(ctx context.Context, cfg Config) error {
	defer closeListeners(cfg.Agents, cfg.HTTP, cfg.Server.Listener)
	if cfg.Agents == nil {
		return errors.New("a service needs a listener for Agents")
	}
	if cfg.HTTP != nil && cfg.Admin.Token == "" && cfg.Admin.Authorize == nil {
		return errors.New("serving HTTP needs Admin.Token or Admin.Authorize, or anyone could read the records")
	}
	log := cmp.Or(cfg.Server.Logger, slog.Default())
	cfg.Hub.Logger, cfg.Admin.Logger = cmp.Or(cfg.Hub.Logger, log), cmp.Or(cfg.Admin.Logger, log)
	if cfg.Hub.TLS == nil && !cfg.Hub.InsecureAllowPlaintext {
		cfg.Hub.TLS, cfg.Hub.InsecureAllowPlaintext = cfg.Server.TLS, cfg.Server.InsecureAllowPlaintext
	}
	cfg.Admin.WatchTLS = append([]*tls.Config{cfg.Server.TLS, cfg.Hub.TLS}, cfg.Admin.WatchTLS...)
	h, err := hub.New(cfg.Hub)
	if err != nil {
		return err
	}
	if cfg.Server.ControllerDriver == nil {
		cfg.Server.ControllerDriver = h
	}
	if cfg.Server.NodeDriver == nil {
		cfg.Server.NodeDriver = h
	}
	server, err := volclaim.Open(cfg.Server)
	if err != nil {
		return err
	}
	return errors.Join(serve(ctx, cfg, server, h, log), server.Close())
}

func serve(ctx context.Context, cfg Config, server *volclaim.Server, h *hub.Hub, log *slog.Logger) error {
	// The parts outlast ctx, so that the agents are served until there is another leader.
	running, stop := context.WithCancelCause(context.WithoutCancel(ctx))
	var parts sync.WaitGroup
	defer parts.Wait()
	defer stop(nil)

	if cfg.HTTP != nil {
		cfg.Admin.Server = server
		handler, err := admin.NewHandler(cfg.Admin)
		if err != nil {
			return err
		}
		parts.Go(func() { stop(web.Serve(running, cfg.HTTP, handler, cfg.Admin.Logger)) })
	}
	if cfg.Started != nil {
		cfg.Started(server)
	}
	parts.Go(func() { stop(h.Serve(running, server.Engine, cfg.Agents)) })
	if cfg.Lead != nil {
		parts.Go(func() { stop(whileLeading(running, server, cfg.Lead, log)) })
	}

	select {
	case <-running.Done():
		return context.Cause(running)
	case <-ctx.Done():
	}
	if server.Leading() {
		grace, cancel := context.WithTimeout(running, handOverTimeout)
		defer cancel()
		if err := server.TransferLeadership(grace, ""); err != nil {
			log.Debug("no other server takes the leadership over", "error", err)
		}
	}
	return nil
}

// whileLeading calls lead in each leadership of the server, until ctx ends or the server stops.
func whileLeading(ctx context.Context, server *volclaim.Server, lead func(context.Context, *volclaim.Server) error, log *slog.Logger) error {
	for {
		leadership, err := server.WaitLeading(ctx)
		if err != nil {
			return err
		}
		term, end := context.WithCancel(ctx)
		unhook := context.AfterFunc(leadership.Context(), end)
		var retry <-chan time.Time
		if err := lead(term, server); err != nil && term.Err() == nil && leadership.Context().Err() == nil {
			log.Warn("the leader's work has failed, and will be tried again", "error", err)
			retry = time.After(leadRetryDelay)
		}
		select {
		case <-retry:
		case <-term.Done():
		}
		unhook()
		end()
	}
}

// closeListeners frees the ports of parts that never began to serve. The others have closed theirs.
func closeListeners(listeners ...net.Listener) {
	for _, l := range listeners {
		if l != nil {
			_ = l.Close()
		}
	}
}
