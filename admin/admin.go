package admin

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"time"

	"github.com/volclaim/volclaim"
)

// Config says what a handler shows, and who may change it.
type Config struct {
	// Set exactly one of Server and Guest. A guest's raft is the host's, so its
	// handler neither lists members nor restores a backup.
	Server *volclaim.Server
	Guest  *volclaim.Guest

	// Authorize is asked before every change, preview and backup. It returns the
	// operator's name, which goes on record, or an error, which the client is
	// shown. If it is nil, the handler is read-only.
	Authorize func(*http.Request) (operator string, err error)

	// StuckAfter is how long a claim may wait before it is shown as stuck. The
	// default is 10 seconds.
	StuckAfter time.Duration

	// Logger is told who sent which command. It defaults to [slog.Default].
	Logger *slog.Logger
}

const defaultStuckAfter = 10 * time.Second

type handler struct {
	cfg    Config
	engine *volclaim.Engine
	mux    *http.ServeMux
}

// NewHandler returns the handler of the page, the API and the metrics. It starts
// nothing, and needs no closing. Its links are relative, so it works under any
// prefix that [http.StripPrefix] removes.
func NewHandler(cfg Config) (http.Handler, error) {
	h := &handler{mux: http.NewServeMux()}
	switch {
	case cfg.Server != nil && cfg.Guest == nil:
		h.engine = cfg.Server.Engine
	case cfg.Guest != nil && cfg.Server == nil:
		h.engine = cfg.Guest.Engine
	}
	if h.engine == nil {
		return nil, errors.New("the admin handler needs either an open Server or a Guest, and not both")
	}
	if cfg.StuckAfter < 0 {
		return nil, fmt.Errorf("the time after which a claim is stuck, %v, is negative", cfg.StuckAfter)
	}
	cfg.StuckAfter = cmp.Or(cfg.StuckAfter, defaultStuckAfter)
	cfg.Logger = cmp.Or(cfg.Logger, slog.Default())
	h.cfg = cfg
	h.routeAPI()
	return h, nil
}

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) { h.mux.ServeHTTP(w, r) }
