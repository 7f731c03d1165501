// Package live is both ends of the command's HTTP: the endpoint on which it
// serves the admin handler, and the client with which it calls one.
package live

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"

	"github.com/spf13/cobra"

	"github.com/volclaim/volclaim/admin"
	"github.com/volclaim/volclaim/certs"
	"github.com/volclaim/volclaim/internal/admin/api"
	"github.com/volclaim/volclaim/internal/admin/web"
)

// DefaultAddress is where a server listens, and where the commands look for it.
const DefaultAddress = "127.0.0.1:7460"

// Endpoint says where the admin handler is served, and how it is protected.
type Endpoint struct {
	// Address is a host:port. An empty host means loopback. Any other address
	// needs a certificate and a token.
	Address string

	CertFile, KeyFile string

	// TokenFile holds the secret that every request must carry. OwnTokenFile is used
	// in its absence, and is made if it does not exist. With neither, whoever can reach
	// the loopback address is an operator.
	TokenFile, OwnTokenFile string

	// Hosts are as in [admin.Config].
	Hosts []string

	// Logger is as in [certs.Files].
	Logger *slog.Logger
}

// AddFlags binds e to a command's flags. The address gets the flag with the
// given name, and its present value is the default.
func (e *Endpoint) AddFlags(cmd *cobra.Command, addressFlag string) {
	flags := cmd.Flags()
	flags.StringVar(&e.Address, addressFlag, e.Address, "serve the page and the API at `ADDRESS`; beyond loopback, it needs TLS and a token")
	flags.StringVar(&e.CertFile, "http-cert", "", "serve HTTPS with the certificate in `FILE`")
	flags.StringVar(&e.KeyFile, "http-key", "", "the private key is in `FILE`, and not in that of --http-cert")
	flags.StringVar(&e.TokenFile, "http-token-file", "", "refuse HTTP requests that lack the token in `FILE`")
	flags.StringSliceVar(&e.Hosts, "http-host", nil, "on loopback, also answer as `NAME`, which a proxy passes on; may be repeated")
}

// Listener is an endpoint whose port is open.
type Listener struct {
	net.Listener
	scheme   string
	endpoint Endpoint
	token    string
	secure   *tls.Config
}

// check returns the address to listen on, unless that would be unsafe.
func (e Endpoint) check() (string, error) {
	host, port, err := net.SplitHostPort(e.Address)
	if err != nil {
		return "", fmt.Errorf("the HTTP address %q is not a host and a port, such as %s", e.Address, DefaultAddress)
	}
	host = cmp.Or(host, "127.0.0.1")
	if e.CertFile == "" && e.KeyFile != "" {
		return "", errors.New("--http-key needs --http-cert")
	}
	if !api.IsLoopback(host) && (e.CertFile == "" || e.TokenFile+e.OwnTokenFile == "") {
		return "", fmt.Errorf("the HTTP address %q is not on loopback, so it needs --http-cert and a token", e.Address)
	}
	return net.JoinHostPort(host, port), nil
}

// Listen checks e, reads its files and opens its port.
func (e Endpoint) Listen() (*Listener, error) {
	address, err := e.check()
	if err != nil {
		return nil, err
	}
	l := &Listener{scheme: "http", endpoint: e}
	if e.TokenFile != "" {
		l.token, err = ReadToken(e.TokenFile)
		if err != nil {
			return nil, err
		}
	}
	if e.CertFile != "" {
		l.secure, err = certs.Load(certs.Files{Cert: e.CertFile, Key: e.KeyFile, Logger: e.Logger})
		if err != nil {
			return nil, fmt.Errorf("the HTTP certificate: %w", err)
		}
	}
	l.Listener, err = net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("listening for HTTP: %w", err)
	}
	if l.secure != nil {
		l.Listener, l.scheme = tls.NewListener(l.Listener, l.secure), "https"
	}
	return l, nil
}

// URL returns the address of the front page.
func (l *Listener) URL() string { return l.scheme + "://" + l.Addr().String() }

// Protect sets in cfg who may do what. It makes the endpoint's own token, if that is needed and missing.
func (l *Listener) Protect(cfg *admin.Config) (err error) {
	cfg.Token, cfg.Hosts, cfg.WatchTLS = l.token, l.endpoint.Hosts, append(cfg.WatchTLS, l.secure)
	switch {
	case l.token != "":
	case l.endpoint.OwnTokenFile != "":
		cfg.Token, err = OwnToken(l.endpoint.OwnTokenFile)
	default:
		cfg.Authorize = anyone
	}
	return err
}

// Serve answers requests as Protect has it until ctx ends, and then frees the port and returns nil.
func (l *Listener) Serve(ctx context.Context, cfg admin.Config) error {
	if err := l.Protect(&cfg); err != nil {
		return errors.Join(err, l.Close())
	}
	handler, err := admin.NewHandler(cfg)
	if err != nil {
		return errors.Join(err, l.Close())
	}
	return web.Serve(ctx, l, handler, cmp.Or(cfg.Logger, slog.Default()))
}

// anyone makes an operator of the sender of a request, under the name that they give.
func anyone(r *http.Request) (string, error) {
	name, _, _ := r.BasicAuth()
	return cmp.Or(name, "operator"), nil
}
