package admin

import (
	"cmp"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/volclaim/volclaim/internal/admin/api"
)

// A browser that has signed in keeps a cookie, which is "EXPIRY.NAME.SIGNATURE". It does not
// hold the token, and no server keeps a record of it: it outlives a restart, and a new
// token ends it.
//
// A browser sends a cookie to every port of the host, whoever listens there. So the cookie
// is good for reading only. A change also needs the sign-in's key, which the page's script keeps
// in the browser's storage. That belongs to one port, and no page has the key in it.

const sessionLength = 12 * time.Hour

var errNoToken = failure(api.ReasonUnauthorized, "the token is missing or wrong")

// holderOfToken names the sender of a request who has the token, or has signed in with it.
// All operators share one token, so the name is taken on trust.
func (h *handler) holderOfToken(r *http.Request) (operator, key string, _ error) {
	name, token, basic := r.BasicAuth()
	if !basic {
		token = strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")
	}
	if hmac.Equal([]byte(token), []byte(h.cfg.Token)) {
		return cmp.Or(name, "operator"), "", nil
	}
	cookie, err := r.Cookie(h.cookieName())
	if err != nil {
		return "", "", errNoToken
	}
	expiry, rest, _ := strings.Cut(cookie.Value, ".")
	encoded, _, _ := strings.Cut(rest, ".")
	until, _ := strconv.ParseInt(expiry, 10, 64) // What does not parse fails the comparison below.
	signedIn, _ := hex.DecodeString(encoded)
	if !hmac.Equal([]byte(cookie.Value), []byte(h.session(string(signedIn), until))) || time.Now().Unix() >= until {
		return "", "", errNoToken
	}
	return string(signedIn), h.keyOf(cookie.Value), nil
}

func (h *handler) keyOf(session string) string { return h.sign("the key of " + session) }

func (h *handler) session(name string, until int64) string {
	claim := fmt.Sprintf("%d.%x", until, name)
	return claim + "." + h.sign(claim)
}

func (h *handler) sign(text string) string {
	mac := hmac.New(sha256.New, []byte(h.cfg.Token))
	mac.Write([]byte(text))
	return hex.EncodeToString(mac.Sum(nil))
}

// cookieName differs between tokens, since a browser shares cookies among the ports of a host.
func (h *handler) cookieName() string { return "volclaim-" + h.sign("the cookie's name")[:8] }

// setCookie gives the cookie no path, so that the browser takes the handler's prefix.
func (h *handler) setCookie(w http.ResponseWriter, r *http.Request, value string, lasts time.Duration) {
	http.SetCookie(w, &http.Cookie{
		Name: h.cookieName(), Value: value, MaxAge: int(lasts.Seconds()),
		HttpOnly: true, Secure: r.TLS != nil, SameSite: http.SameSiteLaxMode,
	})
}

// signInForm asks for a name and the token.
type signInForm struct {
	Name string

	// Next is the page that was asked for, and Why is what had been typed into its form.
	Next, Why string

	Failure *api.Error
}

func (h *handler) routeSignIn() {
	if h.cfg.Token == "" {
		return
	}
	h.mux.HandleFunc("POST /sign-in", h.serveSignIn)
	h.mux.HandleFunc("GET /sign-in", func(w http.ResponseWriter, _ *http.Request) { redirect(w, http.StatusSeeOther, "") })
	h.mux.HandleFunc("POST /sign-out", func(w http.ResponseWriter, r *http.Request) {
		h.setCookie(w, r, "", -time.Second)
		redirect(w, http.StatusSeeOther, "")
	})
}

func (h *handler) askToSignIn(w http.ResponseWriter, r *http.Request, form signInForm) {
	p := &page{status: http.StatusUnauthorized, request: r}
	p.show("sign-in", "Sign in", form)
	h.write(w, p)
}

func (h *handler) serveSignIn(w http.ResponseWriter, r *http.Request) {
	err := readForm(w, r)
	form := signInForm{Name: strings.TrimSpace(r.PostForm.Get("name")), Next: r.PostForm.Get("next"), Why: r.PostForm.Get("why")}
	err = cmp.Or(err, api.CheckOperator(form.Name))
	if err == nil && !hmac.Equal([]byte(strings.TrimSpace(r.PostForm.Get("token"))), []byte(h.cfg.Token)) {
		err = failure(api.ReasonUnauthorized, "that is not this server's token")
	}
	if err != nil {
		form.Failure = asFailure(err)
		h.askToSignIn(w, r, form)
		return
	}
	session := h.session(form.Name, time.Now().Add(sessionLength).Unix())
	h.setCookie(w, r, session, sessionLength)
	status := http.StatusSeeOther
	if form.Why != "" {
		status = http.StatusTemporaryRedirect // The browser sends the fields on, and the form shows the reason again.
	}
	redirect(w, status, form.Next+"#key="+h.keyOf(session))
}
