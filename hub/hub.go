package hub

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/volclaim/volclaim"
	"github.com/volclaim/volclaim/internal/agents/link"
	"github.com/volclaim/volclaim/internal/agents/verb"
	"github.com/volclaim/volclaim/internal/server/role"
)

const (
	defaultDownAfter                    = 20 * time.Second
	shortestDownAfter, longestDownAfter = 100 * time.Millisecond, time.Hour

	// heartbeatsPerDownAfter leaves an agent time to give one leader up, and to find the next.
	heartbeatsPerDownAfter = 10
)

// Config describes a hub. It needs either TLS or InsecureAllowPlaintext.
type Config struct {
	// TLS needs a server's certificate, ClientCAs and [tls.RequireAndVerifyClientCert].
	// An agent is let in only for the node that its certificate names, with the URI
	// volclaim://node/ID.
	TLS *tls.Config

	// InsecureAllowPlaintext permits a nil TLS. Anyone who can reach the port can
	// then speak for any node.
	InsecureAllowPlaintext bool

	// DownAfter is how long a node is silent before it is marked down. Agents send
	// ten heartbeats in that time. The default is 20 seconds.
	DownAfter time.Duration

	// ControllerNodes, unless it is empty, lists the only nodes whose controllers are
	// used. A controller is trusted with its plugin's volumes on every node.
	ControllerNodes []string

	// Logger defaults to [slog.Default].
	Logger *slog.Logger
}

// Hub serves agents while its server leads. It is safe for concurrent use.
//
// It is a [structs.ControllerDriver] and a [structs.NodeDriver], with every optional
// interface of those. The engine calls these methods; a host has no need to.
type Hub struct {
	forwarder

	cfg     Config
	serving atomic.Bool

	stranded       stranded
	warnOfStranded sync.Once

	mu    sync.Mutex
	epoch *epoch        // the latest, which may be over; nil before the first
	next  chan struct{} // closed and replaced when epoch is
}

// New returns a hub to give to an engine as its drivers. It starts nothing.
func New(cfg Config) (*Hub, error) {
	cfg.DownAfter = cmp.Or(cfg.DownAfter, defaultDownAfter)
	cfg.Logger = cmp.Or(cfg.Logger, slog.Default())
	cfg.ControllerNodes = slices.Clone(cfg.ControllerNodes)
	var faults []error
	if cfg.TLS != nil {
		faults = append(faults, role.CheckListener(cfg.TLS))
	} else if !cfg.InsecureAllowPlaintext {
		faults = append(faults, errors.New("set TLS, or InsecureAllowPlaintext"))
	}
	if cfg.DownAfter < shortestDownAfter || cfg.DownAfter > longestDownAfter {
		faults = append(faults, fmt.Errorf("DownAfter is %v, and must be between %v and %v", cfg.DownAfter, shortestDownAfter, longestDownAfter))
	}
	if err := errors.Join(faults...); err != nil {
		return nil, fmt.Errorf("invalid hub configuration: %w", err)
	}
	cfg.TLS = role.Harden(cfg.TLS)
	h := &Hub{cfg: cfg, next: make(chan struct{})}
	verb.Connect(&h.forwarder, h.carry)
	return h, nil
}

func (h *Hub) heartbeat() time.Duration { return h.cfg.DownAfter / heartbeatsPerDownAfter }

// quietAfter is the silence after which a node may be in trouble, though it is not yet down.
func (h *Hub) quietAfter() time.Duration { return h.cfg.DownAfter / 2 }

// Serve accepts agents on listener, for the engine that has h as its drivers. While
// that engine does not lead, it turns them away, and they try the next server.
//
// It returns nil when ctx ends, and sooner only if the listener fails or the engine
// is closed or halts. Either way it has closed the listener.
func (h *Hub) Serve(ctx context.Context, engine *volclaim.Engine, listener net.Listener) error {
	if !h.serving.CompareAndSwap(false, true) {
		return errors.Join(errors.New("the hub is serving already"), listener.Close())
	}
	defer h.serving.Store(false)

	running, stop := context.WithCancelCause(ctx)
	refusals := role.RefusalLog{Logger: h.cfg.Logger.With("port", "agents")}
	serveSession := func(stream link.HubStream) error { return h.serveSession(engine, stream) }
	serveUsage := func(ctx context.Context, report link.UsageReport) (struct{}, error) {
		return struct{}{}, h.serveUsage(ctx, engine, report)
	}
	server := link.NewServer(link.Service{
		Session: serveSession, Usage: serveUsage, Mounts: h.serveMounts, Refused: refusals.Note,
		Allocations: h.serveAllocations, Spec: h.serveSpec, Status: h.serveStatus,
	}, h.cfg.TLS)
	var accepting sync.WaitGroup
	accepting.Go(func() { stop(server.Serve(listener)) })
	stop(h.followLeadership(running, engine))
	server.Stop()
	accepting.Wait()
	if ctx.Err() != nil {
		return nil
	}
	return context.Cause(running)
}

// followLeadership runs an epoch whenever the engine leads.
func (h *Hub) followLeadership(ctx context.Context, engine *volclaim.Engine) error {
	for {
		leadership, err := engine.WaitLeading(ctx)
		if err != nil {
			return err
		}
		e, err := newEpoch(ctx, h, engine, leadership)
		if err != nil {
			return err
		}
		h.mu.Lock()
		h.epoch = e
		close(h.next)
		h.next = make(chan struct{})
		h.mu.Unlock()
		e.run()
	}
}

// current returns the epoch that lasts now, or nil, and a channel that is closed when the next begins.
func (h *Hub) current() (*epoch, <-chan struct{}) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.epoch == nil || h.epoch.ctx.Err() != nil {
		return nil, h.next
	}
	return h.epoch, h.next
}
