// Package web serves the admin handler over HTTP.
package web

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/volclaim/volclaim/internal/server/role"
)

// Serve answers requests until ctx ends, and then frees the port and returns nil.
func Serve(ctx context.Context, listener net.Listener, handler http.Handler, log *slog.Logger) error {
	refusals := role.RefusalLog{Logger: log.With("port", "http")}
	server := &http.Server{
		Handler:           handler,
		ReadHeaderTimeout: 10 * time.Second,
		IdleTimeout:       2 * time.Minute,
		MaxHeaderBytes:    64 << 10,
		ErrorLog:          slog.NewLogLogger(log.Handler(), slog.LevelDebug),
		ConnState: func(conn net.Conn, state http.ConnState) {
			if secured, ok := conn.(*tls.Conn); ok && state == http.StateClosed && !secured.ConnectionState().HandshakeComplete {
				refusals.Note(conn.RemoteAddr(), secured.HandshakeContext(ctx)) // It returns the first attempt's error.
			}
		},
	}
	// Streams never end by themselves, so there is no point in waiting for them.
	stop := context.AfterFunc(ctx, func() { _ = server.Close() })
	defer stop()
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return fmt.Errorf("serving HTTP: %w", err)
	}
	return nil
}
