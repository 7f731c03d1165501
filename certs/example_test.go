package certs_test

import (
	"log"

	"github.com/volclaim/volclaim"
	"github.com/volclaim/volclaim/certs"
)

func ExampleLoad() {
	secure, err := certs.Load(certs.Files{CA: "certs/ca.pem", Cert: "certs/server-10.0.0.1.pem"})
	if err != nil {
		log.Fatal(err)
	}
	server, err := volclaim.Open(volclaim.ServerConfig{Dir: "data", Listen: "10.0.0.1:7461", TLS: secure, Bootstrap: true})
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = server.Close() }()
}
