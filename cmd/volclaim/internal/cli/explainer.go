package cli

import (
	"github.com/volclaim/volclaim/internal/admin/action"
	"github.com/volclaim/volclaim/internal/admin/api"
	"github.com/volclaim/volclaim/structs"
)

// Explainer prints what things wait for, with the remedies as commands to paste.
type Explainer struct {
	*Printer

	// AsOf names the state. A remedy quotes its index, so that the cluster refuses
	// one that later events have overtaken.
	AsOf api.AsOf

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
	for _, command := range action.Commands(remedies, p.AsOf.Index, p.Flags...) {
		p.Line("      %s", command)
	}
}

// Claim prints what a claim waits for, or what is wrong with it.
func (p Explainer) Claim(c api.Claim) {
	p.Blocker(c.Blocker)
	if c.Concern != nil {
		p.Concern("    ", *c.Concern)
	}
}

// Stateful prints a volume's labels and its rollback, if it has any.
func (p Explainer) Stateful(labels structs.Labels, rollback *structs.Rollback, blocker *structs.Blocker) {
	if len(labels) > 0 {
		p.Line("  labels: %s", labels)
	}
	if rollback != nil {
		p.Line("  rollback: volume %q swaps disks with %q, once that is made and its own claims are released", rollback.Volume, rollback.KeepAs)
		p.Blocker(blocker)
	}
}

// Concern prints something that needs attention.
func (p Explainer) Concern(indent string, c api.Concern) {
	age := ""
	if !c.Since.IsZero() {
		age = " (for " + p.AsOf.Age(c.Since) + ")"
	}
	p.Line("%sATTENTION: %s%s", indent, c.Title, age)
	p.Line("    %s", c.Message)
	for _, detail := range c.Details {
		p.Line("    - %s", detail)
	}
	for _, volume := range c.Volumes {
		p.Line("    - volume %q", volume)
	}
	if more := c.VolumeCount - len(c.Volumes); more > 0 {
		p.Line("    - and %s", api.Count(more, "more volume"))
	}
	p.Remedy(c.Remedy, c.Remedies)
}
