package hub_test

import (
	"context"
	"crypto/tls"
	"errors"
	"log"
	"net"

	"github.com/volclaim/volclaim"
	"github.com/volclaim/volclaim/hub"
)

// A server with its hub. docs/examples/orchestrator is a whole program.
func Example() {
	var serverTLS *tls.Config // with this server's certificate
	listener, err := net.Listen("tcp", ":7462")
	if err != nil {
		log.Fatal(err)
	}
	log.Fatal(serve(context.Background(), serverTLS, listener))
}

func serve(ctx context.Context, serverTLS *tls.Config, listener net.Listener) error {
	h, err := hub.New(hub.Config{TLS: serverTLS})
	if err != nil {
		return err
	}
	server, err := volclaim.Open(volclaim.ServerConfig{
		Config: volclaim.Config{ControllerDriver: h, NodeDriver: h},
		Dir:    "/var/lib/orchestrator/volclaim",
	})
	if err != nil {
		return err
	}
	err = h.Serve(ctx, server.Engine, listener) // until ctx ends
	return errors.Join(err, server.Close())
}
