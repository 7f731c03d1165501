package admin

import (
	"cmp"
	"errors"
	"log/slog"
	"net/http"
	"strings"

	"github.com/volclaim/volclaim"
	"github.com/volclaim/volclaim/internal/admin/api"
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

	// Logger is told who sent which command, and why. It defaults to [slog.Default].
	Logger *slog.Logger
}

type handler struct {
	cfg     Config
	engine  *volclaim.Engine
	mux     *http.ServeMux
	origins http.CrossOriginProtection
}

// NewHandler returns the handler of the page, the API and the metrics. It starts
// nothing, and needs no closing. Its links are relative, so it works under any
// prefix that [http.StripPrefix] removes.
func NewHandler(cfg Config) (http.Handler, error) {
	cfg.Logger = cmp.Or(cfg.Logger, slog.Default())
	h := &handler{cfg: cfg, mux: http.NewServeMux()}
	switch {
	case cfg.Server != nil && cfg.Guest == nil:
		h.engine = cfg.Server.Engine
	case cfg.Guest != nil && cfg.Server == nil:
		h.engine = cfg.Guest.Engine
	}
	if h.engine == nil {
		return nil, errors.New("the admin handler needs either an open Server or a Guest, and not both")
	}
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

// authorize returns the name of the operator who sent a request.
func (h *handler) authorize(r *http.Request) (string, error) {
	if h.cfg.Authorize == nil {
		return "", failure(api.ReasonReadOnly, "this handler is read-only, as its host gave it no authorizer")
	}
	operator, err := h.cfg.Authorize(r)
	if err != nil {
		return "", failure(api.ReasonForbidden, "not authorized: %v", err)
	}
	if operator == "" {
		return "", failure(api.ReasonForbidden, "not authorized: the host's authorizer named no operator")
	}
	return operator, nil
}
