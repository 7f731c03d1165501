package service_test

import (
	"context"
	"log"
	"net"
	"os"
	"os/signal"
	"time"

	"github.com/volclaim/volclaim"
	"github.com/volclaim/volclaim/certs"
	"github.com/volclaim/volclaim/service"
	"github.com/volclaim/volclaim/structs"
)

func schedule(ctx context.Context, server *volclaim.Server) error {
	_, err := server.Apply(ctx, structs.SetPolicy{SettleTime: 5 * time.Minute})
	return err
}

func ExampleRun() {
	secure, err := certs.Load(certs.Files{CA: "certs/ca.pem", Cert: "certs/server-10.0.0.1.pem"})
	if err != nil {
		log.Fatal(err)
	}
	agents, err := net.Listen("tcp", "10.0.0.1:7462")
	if err != nil {
		log.Fatal(err)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()

	err = service.Run(ctx, service.Config{
		Server: volclaim.ServerConfig{Dir: "data", TLS: secure},
		Agents: agents,
		Lead:   schedule,
	})
	if err != nil {
		log.Print(err)
	}
}
