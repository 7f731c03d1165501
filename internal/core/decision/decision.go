// Package decision finds the operator's decisions in commands.
package decision

import (
	"slices"

	"github.com/volclaim/volclaim/structs"
)

// Map returns a copy of commands in which f has replaced each decision.
func Map(commands []structs.Command, f func(structs.Decision) structs.Decision) []structs.Command {
	mapped := slices.Clone(commands)
	for i, command := range mapped {
		switch c := command.(type) {
		case structs.ForceRelease:
			c.Decision = f(c.Decision)
			mapped[i] = c
		case structs.FenceNode:
			c.Decision = f(c.Decision)
			mapped[i] = c
		case structs.Deregister:
			if c.Force != nil {
				c.Force = new(f(*c.Force))
				mapped[i] = c
			}
		}
	}
	return mapped
}
