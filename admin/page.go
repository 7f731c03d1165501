package admin

import (
	"bytes"
	"embed"
	"errors"
	"html/template"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"
	"sync"

	"github.com/volclaim/volclaim/internal/admin/api"
	"github.com/volclaim/volclaim/internal/admin/report"
	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

//go:embed static templates
var files embed.FS

var templates = sync.OnceValue(func() *template.Template {
	return template.Must(template.New("").Funcs(templateFuncs).ParseFS(files, "templates/*.html"))
})

// page is what every template gets.
type page struct {
	api.AsOf
	Title, Section string
	Maintenance    *structs.Maintenance

	// CutOff says that no leader has confirmed the state, so it may be of any age.
	CutOff   bool
	Writable bool

	// SignedIn is the name of whoever has signed in with the token.
	SignedIn string

	// Source is the address from which the page updates itself.
	Source string

	// Done says that the operator's command has just been applied, and Unchanged that it found nothing to do.
	Done, Unchanged bool

	// It is what the template is about. Templates take one argument, of any type.
	It any

	template string
	status   int
	request  *http.Request
	who      access
	params   params
	snap     *state.Snapshot
}

func (p *page) show(template, title string, it any) { p.template, p.Title, p.It = template, title, it }

// With returns the page as a template that is about a part of it needs it.
func (p *page) With(it any) *page {
	part := *p
	part.It = it
	return &part
}

// Changeable reports whether a button would be of any use.
func (p *page) Changeable() bool { return p.Writable && !p.CutOff }

// Param returns a parameter of the request.
func (p *page) Param(name string) string { return p.request.URL.Query().Get(name) }

// maxBack bounds the earlier pages that an address remembers. From beyond them, the way back leads to the first.
const maxBack = 10

// Next returns the address of the page of this list that has a token. A token leads
// only forward, so the address keeps those of the pages before.
func (p *page) Next(token string) string {
	back := append(strings.Fields(p.Param("back")), p.Param("page"))
	return p.turn(token, back[max(0, len(back)-maxBack):])
}

// Previous returns the address of the page before this one.
func (p *page) Previous() string {
	back := strings.Fields(p.Param("back"))
	if len(back) == 0 {
		return p.First()
	}
	return p.turn(back[len(back)-1], back[:len(back)-1])
}

// First returns the address of this list's first page.
func (p *page) First() string { return p.turn("", nil) }

func (p *page) turn(token string, back []string) string {
	values := p.request.URL.Query()
	values.Set("page", token)
	values.Set("back", strings.Join(back, " "))
	values.Del("done")
	values.Del("unchanged")
	return "?" + values.Encode()
}

// Judge returns the verdict on the provisioning of a volume or a snapshot.
func (p *page) Judge(view structs.ProvisioningView) api.Verdict {
	return report.Provisioning(p.snap, view)
}

// HasVolume reports whether a link to a volume would lead anywhere.
func (p *page) HasVolume(key structs.VolumeKey) bool { return tables.Of(p.snap).Volume(key) != nil }

// List returns the address of another list, with those of this one's filters that it has too.
func (p *page) List(name string) string {
	values := url.Values{}
	for _, filter := range []string{"namespace", "label"} {
		if value := p.Param(filter); value != "" && (filter != "label" || name != "claims") {
			values.Set(filter, value)
		}
	}
	return strings.TrimSuffix(name+"?"+values.Encode(), "?")
}

// Address returns the address at which the browser reaches this handler, prefix included.
func (p *page) Address() string {
	requested, _, _ := strings.Cut(p.request.RequestURI, "?")
	if absolute, err := url.Parse(requested); err == nil {
		requested = absolute.EscapedPath()
	}
	scheme := "http://"
	if p.request.TLS != nil || p.request.Header.Get("X-Forwarded-Proto") == "https" {
		scheme = "https://"
	}
	return scheme + p.request.Host + requested[:max(0, strings.LastIndex(requested, "/"))]
}

// routePage serves a page. Its section is the entry of the navigation that it belongs to.
func (h *handler) routePage(name, section, parameters string, fill func(*page) error) {
	allowed := slices.Concat(strings.Fields(parameters), []string{"done", "unchanged", "back"})
	h.mux.HandleFunc("GET /"+name, func(w http.ResponseWriter, r *http.Request) {
		q, err := parseParams(r, allowed...)
		h.servePage(w, r, h.accessOf(r), q, func(p *page) error {
			p.Section = section
			if err != nil {
				return err
			}
			return fill(p)
		})
	})
}

func (h *handler) servePage(w http.ResponseWriter, r *http.Request, who access, q params, fill func(*page) error) {
	values := r.URL.Query()
	values.Del("unchanged")
	values.Del("done") // The notice stays, as it lies outside what is updated.
	p := &page{
		Writable: who.noChange == nil, Source: "./" + url.PathEscape(strings.Trim(path.Base(r.URL.Path), "/")) + "?" + values.Encode(),
		status: http.StatusOK, request: r, params: q, who: who,
	}
	if errors.Is(who.noRead, api.ReasonUnauthorized) {
		h.askToSignIn(w, r, signInForm{Next: strings.TrimPrefix(p.Source, "./"), Why: r.PostForm.Get("why")})
		return
	}
	if h.cfg.Token != "" {
		p.SignedIn = who.operator
	}
	err := who.noRead
	if err == nil {
		p.snap, p.CutOff, err = h.readLatest(r.Context())
	}
	if err == nil && p.CutOff && p.snap.Index() == 0 {
		p.AsOf = report.AsOf(p.snap)
		err = errNoState
	}
	if err == nil {
		p.AsOf, p.Maintenance = report.AsOf(p.snap), report.Maintenance(p.snap)
		p.Done, p.Unchanged = q.done != 0 && q.done <= p.Index, q.unchanged
		err = fill(p)
	}
	if err != nil {
		failed := asFailure(err)
		p.status = failed.Status()
		p.show("error", http.StatusText(p.status), failed)
		if failed == errNoState {
			p.Title = api.Status{Verdict: api.Unknown}.Headline()
		}
	}
	h.write(w, p)
}

func (h *handler) write(w http.ResponseWriter, p *page) {
	html, err := render(p)
	if err != nil {
		h.cfg.Logger.Error("a page could not be rendered", "template", p.template, "error", err)
		http.Error(w, "The page could not be rendered. The server's log says why.", http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.WriteHeader(p.status)
	_, _ = w.Write(html) // It fails only if the client has gone.
}

func render(p *page) ([]byte, error) {
	var html bytes.Buffer
	for _, name := range []string{"top", p.template, "bottom"} {
		if err := templates().ExecuteTemplate(&html, name, p); err != nil {
			return nil, err
		}
	}
	return html.Bytes(), nil
}

// redirect leads to an address that is relative to the front page. [http.Redirect]
// would make it absolute, without the host's prefix.
func redirect(w http.ResponseWriter, status int, address string) {
	w.Header().Set("Location", "./"+address)
	w.WriteHeader(status)
}
