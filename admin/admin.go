package admin

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"strings"

	"github.com/volclaim/volclaim"
	"github.com/volclaim/volclaim/internal/admin/api"
)

// Config says what a handler shows, and to whom.
type Config struct {
	// Set exactly one of Server and Guest. A guest's raft is the host's, so its
	// handler neither manages members nor restores a backup.
	Server *volclaim.Server
	Guest  *volclaim.Guest

	// Authorize is asked about every request, except the health checks. It returns
	// the operator's name, which goes on record; or [ErrReadOnly], which grants
	// reading alone; or any other error, which refuses, and which the client is shown.
	Authorize func(*http.Request) (operator string, err error)

	// Token takes the place of Authorize: whoever has it is an operator, and nobody
	// else may read. The page then has a form for signing in. It must have at least 16 bytes.
	//
	// With neither, everyone may read, and nobody may change anything.
	Token string

	// Hosts are the names, beside those of loopback, that a request may have in its Host
	// header if it arrives on loopback without TLS, as it does from a proxy on this machine.
	Hosts []string

	// WatchTLS lists this server's configurations whose certificates are to be warned about before
	// they expire. The handler serves with none of them. Agents report their own.
	WatchTLS []*tls.Config

	// Logger is told who sent which command, and why. It defaults to [slog.Default].
	Logger *slog.Logger
}

type handler struct {
	cfg     Config
	engine  *volclaim.Engine
	mux     *http.ServeMux
	origins http.CrossOriginProtection

	// bodies has an element for each request whose commands are in memory.
	bodies chan struct{}
}

// NewHandler returns the handler of the page, the API and the metrics. It starts
// nothing, and needs no closing. Its links are relative, so it works under any
// prefix that [http.StripPrefix] removes.
func NewHandler(cfg Config) (http.Handler, error) {
	cfg.Logger = cmp.Or(cfg.Logger, slog.Default())
	h := &handler{cfg: cfg, mux: http.NewServeMux(), bodies: make(chan struct{}, maxBodies)}
	switch {
	case cfg.Server != nil && cfg.Guest == nil:
		h.engine = cfg.Server.Engine
	case cfg.Guest != nil && cfg.Server == nil:
		h.engine = cfg.Guest.Engine
	}
	if h.engine == nil {
		return nil, errors.New("the admin handler needs either an open Server or a Guest, and not both")
	}
	if cfg.Token != "" && (cfg.Authorize != nil || len(cfg.Token) < api.MinTokenBytes) {
		return nil, fmt.Errorf("the admin handler's Token needs at least %d bytes, and does not go with Authorize", api.MinTokenBytes)
	}
	h.routeHealth()
	h.routeSignIn()
	h.routeAPI()
	h.routePages()
	return h, nil
}

// contentPolicy lets a page load nothing but this handler's own files. It also
// forbids framing, with which another site could have an operator click a remedy.
const contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"form-action 'self'; base-uri 'none'; frame-ancestors 'none'"

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	header := w.Header()
	header.Set("Content-Security-Policy", contentPolicy)
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Cache-Control", "no-store")

	if err := h.checkHost(r); err != nil {
		err.Write(w)
		return
	}
	if err := h.origins.Check(r); err != nil {
		failure(api.ReasonForbidden, "a change must come from this server's own page: %v", err).Write(w)
		return
	}
	// Relative links work only from a front page whose address ends in a slash.
	requested, _, _ := strings.Cut(r.RequestURI, "?")
	if r.URL.Path == "" && !strings.HasSuffix(requested, "/") {
		header.Set("Location", "./"+requested[strings.LastIndex(requested, "/")+1:]+"/")
		w.WriteHeader(http.StatusTemporaryRedirect)
		return
	}
	if !strings.HasPrefix(r.URL.Path, "/") { // The host has stripped the slash with the prefix.
		r = r.Clone(r.Context())
		r.URL.Path, r.URL.RawPath = "/"+r.URL.Path, ""
	}
	h.mux.ServeHTTP(w, r)
}
