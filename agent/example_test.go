package agent_test

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log"

	"github.com/volclaim/volclaim/agent"
)

// An agent, and the start of one allocation. Package runner is a whole runner.
func Example() {
	var (
		nodeTLS *tls.Config                                    // with this node's certificate
		stop    func(context.Context, agent.StopRequest) error // the runner's
	)
	if err := printMounts(context.Background(), nodeTLS, stop); err != nil {
		log.Fatal(err)
	}
}

func printMounts(ctx context.Context, nodeTLS *tls.Config, stop func(context.Context, agent.StopRequest) error) error {
	a, err := agent.Start(agent.Config{
		Node: "n1", Servers: []string{"s1:7462", "s2:7462", "s3:7462"}, TLS: nodeTLS,
		Dir:  "/var/lib/volclaim",
		Stop: stop,
	})
	if err != nil {
		return err
	}
	mounts, err := a.WaitMounted(ctx, "db-1")
	if err != nil {
		return errors.Join(err, a.Close())
	}
	for _, mount := range mounts {
		fmt.Println(mount.Claim.Volume, "is at", mount.Path)
	}
	return a.Close()
}
