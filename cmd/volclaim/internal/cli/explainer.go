package cli

import (
	"github.com/volclaim/volclaim/internal/admin/action"
	"github.com/volclaim/volclaim/structs"
)

// Explainer prints what things wait for, with the remedies as commands to paste.
type Explainer struct {
	*Printer

	// Index is that of the state. A remedy quotes it, so that the cluster refuses
	// one that later events have overtaken.
	Index uint64

	// Flags are those that a remedy needs to reach the cluster.
	Flags []string
}

// Blocker prints a chain of blockers, and the remedy for its root.
func (p Explainer) Blocker(b *structs.Blocker) {
	for ; b != nil; b = b.Behind {
		p.Line("    waits for %s: %s", b.Obstacle, b.Message)
		if b.Behind == nil {
			p.Remedy(b.Remedy, b.Remedies)
		}
	}
}

// Remedy prints a remedy in words, and as commands.
func (p Explainer) Remedy(sentence string, remedies []structs.Remedy) {
	if sentence != "" {
		p.Line("    remedy: %s", sentence)
	}
	for _, command := range action.Commands(remedies, p.Index, p.Flags...) {
		p.Line("      %s", command)
	}
}
