package agent

import (
	"sync"

	"github.com/volclaim/volclaim/internal/agents/link"
	"github.com/volclaim/volclaim/internal/agents/machine"
)

// connections keeps one connection to each server. After an election every agent turns to
// the new leader at once, and their handshakes would take most of a lease. For the same reason
// a connection is not given up because its server is slow. It is safe for concurrent use.
type connections struct {
	cfg *Config

	mu   sync.Mutex
	kept map[string]link.Client // by server
}

// to returns the connection to a server.
func (c *connections) to(server string) (link.Client, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if client, has := c.kept[server]; has {
		return client, nil
	}
	client, err := link.NewClient(server, c.cfg.TLS, machine.Of(c.cfg).Dial)
	if err == nil {
		c.kept[server] = client
	}
	return client, err
}

// drop closes a connection that has failed or gone silent, so that the next use makes a new one.
func (c *connections) drop(server string, client link.Client) {
	client.Close()
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.kept[server] == client {
		delete(c.kept, server)
	}
}

// close is for when no connection is in use.
func (c *connections) close() {
	for _, client := range c.kept {
		client.Close()
	}
}
