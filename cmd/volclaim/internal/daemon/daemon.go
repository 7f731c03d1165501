// Package daemon has the commands that run a server or an agent, and make their certificates.
package daemon

import "github.com/spf13/cobra"

// Commands returns server, agent and cert.
func Commands() []*cobra.Command {
	return []*cobra.Command{newServerCommand(), newAgentCommand(), newCertCommand()}
}
