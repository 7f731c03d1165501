package tables

import (
	"iter"

	"github.com/volclaim/volclaim/structs"
)

// ticket is the place of a waiting holder in the line for its node's slots.
//
// A claim that has to wait for its volume anyway can be set aside, or each slot that
// is freed would have to pass over it again. That only saves time, and never
// decides anything: a snapshot does not have it, and two servers may differ in it.
type ticket struct {
	claim structs.ClaimKey
	slots NodePlugin

	// Invariant: while this is set, the volume's started claims are as they were when it was.
	aside bool
}

// ticketOf returns nil for a claim that is not in line. c may be nil.
func ticketOf(c *Claim) *ticket {
	if c == nil || c.Class() != Waiting {
		return nil
	}
	return &ticket{claim: c.Key, slots: NodePlugin{c.Node, c.Site.Plugin}}
}

// updateLine follows a write to a claim.
func (tx *Txn) updateLine(from, to *Claim) {
	if was := ticketOf(from); was != nil {
		tickets.write(tx, tickets.Find(&tx.view, was), nil)
	}
	if is := ticketOf(to); is != nil {
		tickets.write(tx, nil, is)
	}
	for _, c := range [...]*Claim{from, to} {
		if c == nil || !c.Started() {
			continue
		}
		for _, aside := range ticketsAside.Under(&tx.view, newKey().volume(c.Key.Volume)).List() {
			tickets.write(tx, aside, &ticket{claim: aside.claim, slots: aside.slots})
		}
	}
}

// SetAside takes a waiting holder out of line until one of its volume's started claims
// changes. The access mode must keep it from starting beside those.
func (tx *Txn) SetAside(c *Claim) {
	aside := ticketOf(c)
	aside.aside = true
	tickets.write(tx, tickets.Find(&tx.view, aside), aside)
}

// WaitingForSlots yields the holders that have not started and would fill those slots, oldest
// first. It leaves out those that are set aside.
func (t *Tables) WaitingForSlots(at NodePlugin) iter.Seq[*Claim] {
	return func(yield func(*Claim) bool) {
		ticketsInLine.Under(&t.view, newKey().node(at.Node).str(at.Plugin)).All(func(next *ticket) bool { return yield(t.Claim(next.claim)) })
	}
}

// restoreClaims puts the waiting holders in line.
func restoreClaims(l *Loader, rows []*Claim) {
	var all []*ticket
	for _, c := range rows {
		if next := ticketOf(c); next != nil {
			all = append(all, next)
		}
	}
	tickets.Fill(l.builder, all)
}
