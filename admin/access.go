package admin

import (
	"crypto/hmac"
	"errors"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/volclaim/volclaim/internal/admin/api"
)

// ErrReadOnly is what [Config].Authorize returns for someone who may read, and may
// neither change anything nor take a backup.
var ErrReadOnly = errors.New("you may only read")

// access is what the sender of a request may do.
type access struct {
	// operator is the name that goes on record. It is set if noChange is nil.
	operator string

	// noRead and noChange say why not. Whoever may not read may not change either.
	noRead, noChange error

	// key is set for a browser that has signed in. Its changes count only with that.
	key string
}

// accessOf is called once for each request, by whatever routes it.
func (h *handler) accessOf(r *http.Request) access {
	var operator, key string
	var err error
	switch {
	case h.cfg.Token != "":
		operator, key, err = h.holderOfToken(r)
		if err != nil {
			return access{noRead: err, noChange: err}
		}
	case h.cfg.Authorize != nil:
		operator, err = h.cfg.Authorize(r)
	default:
		return access{noChange: failure(api.ReasonReadOnly, "this handler is read-only, as its host gave it no authorizer")}
	}
	if err == nil && operator == "" {
		err = errors.New("the host's authorizer named no operator")
	}
	switch {
	case errors.Is(err, ErrReadOnly):
		return access{noChange: failure(api.ReasonReadOnly, "%v", err)}
	case err != nil:
		refusal := failure(api.ReasonForbidden, "not authorized: %v", err)
		return access{noRead: refusal, noChange: refusal}
	}
	return access{operator: operator, noChange: api.CheckOperator(operator), key: key}
}

// accessToChange is accessOf for a request that changes something, or takes a backup.
// Its form, if it has one, has been read.
func (h *handler) accessToChange(r *http.Request) access {
	who, shown := h.accessOf(r), []byte(strings.TrimSpace(r.PostForm.Get("key")))
	if who.key != "" && !hmac.Equal(shown, []byte(who.key)) && !hmac.Equal(shown, []byte(h.cfg.Token)) {
		return access{noRead: errNoToken, noChange: errNoToken}
	}
	return who
}

// checkHost refuses a request that reached loopback under a foreign name. A web site can
// point its own name at 127.0.0.1. The browser then takes this server for that site, and
// without TLS, only the Host header tells the difference.
func (h *handler) checkHost(r *http.Request) *api.Error {
	local, isTCP := r.Context().Value(http.LocalAddrContextKey).(*net.TCPAddr)
	if !isTCP || !local.IP.IsLoopback() || r.TLS != nil {
		return nil
	}
	host := (&url.URL{Host: r.Host}).Hostname()
	if api.IsLoopback(host) || slices.ContainsFunc(h.cfg.Hosts, func(own string) bool { return strings.EqualFold(own, host) }) {
		return nil
	}
	return failure(api.ReasonForbidden, "on loopback, this server answers as localhost and the names that it was given, and not as %.100q", host)
}
