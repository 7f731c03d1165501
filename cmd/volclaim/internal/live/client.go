package live

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/volclaim/volclaim/internal/admin/api"
	"github.com/volclaim/volclaim/internal/server/authority"
)

// answerTimeout is longer than a handler waits for its leader, so that its own error arrives first.
const answerTimeout = time.Minute

// ClientConfig says which handler to call, and as whom.
type ClientConfig struct {
	// Address is a URL, which may have the handler's prefix, or a host:port.
	Address string

	// TokenFile and CAFile are optional. Without a CA, the system's are trusted.
	TokenFile, CAFile string
	Operator          string
}

// Client calls the JSON API. An error that the server sent is an [*api.Error].
type Client struct {
	base            *url.URL
	operator, token string
	http            *http.Client
}

// NewClient checks cfg and reads its files. It makes no connection yet.
func NewClient(cfg ClientConfig) (*Client, error) {
	base, err := parseAddress(cfg.Address)
	if err != nil {
		return nil, err
	}
	if strings.Contains(cfg.Operator, ":") {
		return nil, fmt.Errorf(`the operator's name %q must not have a ":"`, cfg.Operator)
	}
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment, TLSHandshakeTimeout: 10 * time.Second}
	c := &Client{base: base, operator: cfg.Operator, http: &http.Client{
		Transport: transport,
		// A redirect would turn a command into a read, or take the token elsewhere.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
	if cfg.TokenFile != "" {
		if base.Scheme == "http" && !api.IsLoopback(base.Hostname()) {
			return nil, fmt.Errorf("the token would go to %q unencrypted; use an https address", base.Host)
		}
		c.token, err = ReadToken(cfg.TokenFile)
		if err != nil {
			return nil, err
		}
	}
	if cfg.CAFile != "" {
		trusted, err := authority.ReadCertificates(cfg.CAFile)
		if err != nil {
			return nil, fmt.Errorf("reading the certificate authority: %w", err)
		}
		transport.TLSClientConfig = &tls.Config{RootCAs: x509.NewCertPool()}
		for _, cert := range trusted {
			transport.TLSClientConfig.RootCAs.AddCert(cert)
		}
	}
	return c, nil
}

// parseAddress takes an address with no scheme for plain HTTP only if it is on loopback.
func parseAddress(address string) (*url.URL, error) {
	full, bare := address, !strings.Contains(address, "://")
	if bare {
		full = "https://" + address
	}
	base, err := url.Parse(full)
	switch {
	case strings.Contains(address, "@"): // It may hold a password, so it is not repeated.
		return nil, errors.New("the address must not have a name or a password in it; use --operator and --token-file")
	case err != nil, base.Hostname() == "", base.Scheme != "http" && base.Scheme != "https", base.RawQuery != "":
		return nil, fmt.Errorf("the address %q is not one such as %s or https://host:port/prefix", address, DefaultAddress)
	case bare && api.IsLoopback(base.Hostname()):
		base.Scheme = "http"
	}
	return base, nil
}

// Close ends the connections that are idle.
func (c *Client) Close() { c.http.CloseIdleConnections() }

// Open sends a request, and returns the body of an answer that is a success. It has no time limit.
func (c *Client) Open(ctx context.Context, method, name string, query url.Values, body io.Reader) (io.ReadCloser, error) {
	target, given := c.base.JoinPath("v1", name), url.Values{}
	for key := range query {
		if value := query.Get(key); value != "" {
			given.Set(key, value)
		}
	}
	target.RawQuery = given.Encode()
	request, err := http.NewRequestWithContext(ctx, method, target.String(), body)
	if err != nil {
		return nil, err
	}
	request.SetBasicAuth(c.operator, c.token)
	answer, err := c.http.Do(request)
	if err != nil {
		return nil, fmt.Errorf("%s is %w: %w", c.base, api.ReasonUnreachable, errors.Unwrap(err))
	}
	if answer.StatusCode == http.StatusOK {
		return answer.Body, nil
	}
	defer func() { _ = answer.Body.Close() }()
	var failure api.Error
	if err := json.NewDecoder(io.LimitReader(answer.Body, 1<<20)).Decode(&failure); err != nil || failure.Reason == "" {
		return nil, fmt.Errorf("%s answered %q, and not as volclaim does; check the address, its scheme and its prefix", c.base, answer.Status)
	}
	return nil, &failure
}

// Call sends a request, and decodes the answer. It has no time limit.
func Call[T any](ctx context.Context, c *Client, method, name string, query url.Values, body io.Reader) (value T, err error) {
	answer, err := c.Open(ctx, method, name, query, body)
	if err != nil {
		return value, err
	}
	defer func() { _ = answer.Close() }()
	if err := json.NewDecoder(answer).Decode(&value); err != nil {
		return value, fmt.Errorf("reading the answer of %s: %w", c.base, err)
	}
	return value, nil
}

// Get makes a read.
func Get[T any](ctx context.Context, c *Client, name string, query url.Values) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	return Call[T](ctx, c, http.MethodGet, name, query, nil)
}

// Post sends commands, to be applied or previewed.
func Post[T any](ctx context.Context, c *Client, name string, request api.Request) (value T, err error) {
	body, err := json.Marshal(request)
	if err != nil {
		return value, err
	}
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	return Call[T](ctx, c, http.MethodPost, name, nil, bytes.NewReader(body))
}

// List reads every page of a list. It is as of the first, since a decision may
// rest only on a state that is no newer than anything that was looked at.
func List[T any](ctx context.Context, c *Client, name string, query url.Values) (api.List[T], error) {
	query = maps.Clone(query)
	query.Set("limit", "1000")
	list, err := Get[api.List[T]](ctx, c, name, query)
	for err == nil && list.Next != "" {
		var page api.List[T]
		query.Set("page", list.Next)
		page, err = Get[api.List[T]](ctx, c, name, query)
		list.Items, list.Next = append(list.Items, page.Items...), page.Next
	}
	return list, err
}
