//go:build linux

package runner_test

import (
	"context"
	"crypto/tls"
	"errors"
	"log"
	"os"

	"github.com/volclaim/volclaim/agent"
	"github.com/volclaim/volclaim/certs"
	"github.com/volclaim/volclaim/runner"
)

func work(ctx context.Context, servers []string, secure *tls.Config) error {
	r, err := runner.Open(runner.Config{Dir: "/var/lib/volclaim/tasks"})
	if err != nil {
		return err
	}
	a, err := agent.Start(agent.Config{Node: "n1", Servers: servers, TLS: secure, Dir: "/var/lib/volclaim", Stop: r.Stop})
	if err != nil {
		return err
	}
	err = r.Run(ctx, a, runner.Task{Allocation: "db-1", Args: []string{"postgres", "-D", "."}, Output: os.Stderr})
	return errors.Join(err, a.Close(), r.Close())
}

func Example() {
	secure, err := certs.Load(certs.Files{CA: "certs/ca.pem", Cert: "certs/node-n1.pem"})
	if err == nil {
		err = work(context.Background(), []string{"s1:7462"}, secure)
	}
	if err != nil {
		log.Print(err)
	}
}
