package agent

import (
	"sync"

	"github.com/volclaim/volclaim/internal/agents/link"
	"github.com/volclaim/volclaim/internal/agents/machine"
)

// connections keeps a connection to each server for its next use. After an election every
// agent turns to the new leader at once, and their handshakes would take most of a lease.
// It is safe for concurrent use.
type connections struct {
	cfg *Config

	mu    sync.Mutex
	spare map[string]link.Client // by server
}

// take returns the spare connection to a server, or else a new one. The caller closes it, or has it kept.
func (c *connections) take(server string) (link.Client, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if client, has := c.spare[server]; has {
		delete(c.spare, server)
		return client, nil
	}
	return link.NewClient(server, c.cfg.TLS, machine.Of(c.cfg).Dial)
}

// keep takes a connection back. One that has failed or gone silent must be closed instead.
func (c *connections) keep(server string, client link.Client) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if other, has := c.spare[server]; has {
		other.Close()
	}
	c.spare[server] = client
}

// close is for when no connection is in use.
func (c *connections) close() {
	for _, client := range c.spare {
		client.Close()
	}
}
