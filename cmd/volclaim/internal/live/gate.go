package live

import (
	"cmp"
	"crypto/subtle"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"strings"

	"github.com/volclaim/volclaim/internal/admin/api"
)

// The bounds on a token's length. Nothing slows down guessing, so it has to be long.
const minTokenBytes, maxTokenBytes = 16, 1024

// ReadToken returns the token in a file, without what an editor puts around it.
func ReadToken(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", fmt.Errorf("reading the token: %w", err)
	}
	defer func() { _ = file.Close() }()
	text, err := io.ReadAll(io.LimitReader(file, 2*maxTokenBytes))
	if err != nil {
		return "", fmt.Errorf("reading the token: %w", err)
	}
	token := strings.Trim(string(text), "\ufeff \t\r\n")
	if strings.ContainsFunc(token, func(r rune) bool { return r < '!' || r > '~' }) {
		return "", fmt.Errorf("the token in %q must be one word of ASCII characters, saved as ASCII or UTF-8", path)
	}
	if len(token) < minTokenBytes || len(token) > maxTokenBytes {
		return "", fmt.Errorf(`the token in %q must have %d to %d characters; "openssl rand -hex 16" makes one`, path, minTokenBytes, maxTokenBytes)
	}
	return token, nil
}

// gate lets in the requests that carry its token or, if it has none, those that
// were meant for loopback.
type gate struct{ token string }

func (g gate) guard(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// A web site can point its own name at 127.0.0.1. The browser then takes
		// this server for that site, and only the Host header tells the difference.
		if g.token == "" && !isLoopback((&url.URL{Host: r.Host}).Hostname()) {
			refusal := api.Error{Reason: api.ReasonForbidden, Message: "this server has no token, so it answers only as localhost or a loopback address"}
			refusal.Write(w)
			return
		}
		if g.token != "" && subtle.ConstantTimeCompare([]byte(tokenOf(r)), []byte(g.token)) != 1 {
			w.Header().Set("WWW-Authenticate", `Basic realm="volclaim: your name, and the token as the password", charset="UTF-8"`)
			refusal := api.Error{Reason: api.ReasonUnauthorized, Message: "the token is missing or wrong"}
			refusal.Write(w)
			return
		}
		next.ServeHTTP(w, r)
	})
}

func tokenOf(r *http.Request) string {
	if _, password, ok := r.BasicAuth(); ok {
		return password
	}
	return strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")
}

// operatorOf names the sender of a request that the gate let in. All operators
// share one token, so the name is taken on trust.
func operatorOf(r *http.Request) (string, error) {
	name, _, _ := r.BasicAuth()
	return cmp.Or(name, "operator"), nil
}

func isLoopback(host string) bool {
	address, err := netip.ParseAddr(host)
	return strings.EqualFold(host, "localhost") || err == nil && address.IsLoopback()
}
