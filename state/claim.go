package state

import (
	"cmp"

	"github.com/volclaim/volclaim/internal/core/admission"
	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/internal/core/work"
	"github.com/volclaim/volclaim/structs"
)

// plan stops first, so that a replacement is admitted in the place of the
// allocation that it replaces, and nobody can come in between.
func (tx *txn) plan(p structs.Plan) *structs.Refusal {
	for _, id := range p.Stop {
		if old := tx.Allocation(id); old != nil {
			stopped := old.Spec
			stopped.Stop = true
			tx.putAllocation(old, stopped)
		}
	}
	for _, placement := range p.Place {
		if refusal := tx.place(placement); refusal != nil {
			return refusal
		}
	}
	return nil
}

func (tx *txn) place(p structs.Placement) *structs.Refusal {
	a := canonicalAllocation(p.Allocation)
	old := tx.Allocation(a.ID)
	if refusal := checkTransition(old, a); refusal != nil {
		return refusal
	}
	if old != nil {
		a.Status = old.Spec.Status // a repeated plan knows less than the agent's reports
	}
	tx.putAllocation(old, a)
	if refusal := tx.setSpec(a.ID, p.Spec); refusal != nil {
		return refusal
	}
	return tx.admit(a, p.Volumes, old == nil)
}

func (tx *txn) claim(c structs.Claim) *structs.Refusal {
	a := tx.Allocation(c.Allocation)
	if a == nil || a.Spec.Stop || a.Spec.Status.Ended() {
		return refuse(structs.ReasonInvalid, "allocation %q cannot claim volume %q: it is unknown, stopped or ended",
			c.Allocation, c.Volume.ID)
	}
	return tx.admit(a.Spec, []structs.VolumeRequest{c.Volume}, false)
}

// admit makes an allocation's claims, all or none. One that it has already is
// left as it is, which makes the command safe to repeat.
func (tx *txn) admit(a structs.Allocation, requests []structs.VolumeRequest, fresh bool) *structs.Refusal {
	if refusal := tx.createFromClasses(a, requests); refusal != nil {
		return refusal
	}
	demands := make([]*admission.Demand, 0, len(requests))
	for _, r := range requests {
		d := admission.Resolve(&tx.Tables, a, r)
		var held *tables.Claim
		if !fresh {
			held = tx.liveClaim(a.ID, d.Key)
		}
		switch {
		case held == nil:
			demands = append(demands, d)
		case admission.UseOf(held) != d.Use:
			return refuse(structs.ReasonModeConflict, "volume %q is held by allocation %q already, as %s with read-only %t",
				d.Key, a.ID, held.Capability, held.ReadOnly)
		case !held.OwnedBy(d.Owner):
			return refuse(structs.ReasonModeConflict, "volume %q is held by allocation %q already, with another owner", d.Key, a.ID)
		}
	}
	node := tx.Node(a.Node)
	if refusal := admission.Admit(demands, node).Refusal(a.Node); refusal != nil {
		return refusal
	}
	for _, d := range demands {
		if !fresh {
			tx.setRevoked(a.ID, d.Key, false)
		}
		tx.noteFirstClaim(d, node)
		c := tx.newClaim(a, d, node)
		if tx.probing || !tx.tryStart(nil, c) {
			tx.putClaim(nil, c)
		}
	}
	return nil
}

func (tx *txn) newClaim(a structs.Allocation, d *admission.Demand, n *tables.Node) *tables.Claim {
	c := &tables.Claim{
		Key:        structs.ClaimKey{Volume: d.Key, Allocation: a.ID, Generation: tx.NextSerial()},
		Job:        a.Job,
		Node:       n.Ref,
		Capability: d.Capability,
		ReadOnly:   d.ReadOnly,
		Index:      tx.Index,
		Since:      tx.Now,
		Site:       tables.SiteKey{Plugin: d.Volume.Spec.Plugin, ExternalID: d.Volume.Spec.ExternalID},
	}
	if d.Owner != nil {
		c.Owner = new(*d.Owner)
	}
	return c
}

// liveClaim returns the allocation's claim on a volume that is not past, or nil.
func (tx *txn) liveClaim(allocation string, volume structs.VolumeKey) *tables.Claim {
	for c := range tx.ClaimsOfAllocation(allocation).All {
		if c.Key.Volume == volume && c.Standing != tables.Past {
			return c
		}
	}
	return nil
}

func (tx *txn) unpublish(u structs.Unpublish) {
	u.Claim.Volume = u.Claim.Volume.Canonical()
	if c := tx.Claim(u.Claim); c != nil {
		tx.demote(c, tables.Past, tables.GivenUp)
	}
	if c := tx.Claim(u.Claim); c != nil && u.Unmounted {
		tx.updateMount(c, func(mount *tables.Step) { mount.Vouch(&tx.Meta) })
		tx.touched.add(c.Site)
	}
}

// denormalize records the standing of claims whose allocation or node changed.
func (tx *txn) denormalize(claims []*tables.Claim) {
	for _, c := range claims {
		standing, cause := tx.Denormalize(c)
		tx.demote(c, standing, cause)
	}
}

// demote moves a claim on towards past, never back. One that turns past while
// it waits has nothing to undo, and simply goes.
func (tx *txn) demote(old *tables.Claim, standing tables.Standing, cause tables.Cause) {
	if old.Standing == tables.Past || standing == old.Standing || standing == tables.Holder {
		return
	}
	if standing == tables.Past && cause != tables.GivenUp {
		tx.setRevoked(old.Key.Allocation, old.Key.Volume, true)
	}
	if standing == tables.Past && !old.Started() {
		tx.putClaim(old, nil)
		return
	}
	c := *old
	c.Standing, c.Cause = standing, cause
	if !tx.Format().StoresCodes() {
		c.Cause = cause.Level1()
	}
	if old.Standing == tables.Holder {
		c.EndedAt = tx.Now
	}
	tx.putClaim(old, &c)
	if c.Started() {
		tx.touched.add(c.Site)
	} else {
		tx.forgetFirstClaim(c.Key.Volume)
	}
	if standing == tables.Past {
		tx.noteUse(c.Key.Volume)
	}
}

// setMountProblem also keeps the attachment from a successor, as the fault may be in the
// stage. That holds even if the mount comes to work again.
func (tx *txn) setMountProblem(cmd structs.SetMountProblem) {
	cmd.Claim.Volume = cmd.Claim.Volume.Canonical()
	old := tx.Claim(cmd.Claim)
	if old == nil || !old.Started() || old.TargetPath != cmd.TargetPath {
		return
	}
	was := cmp.Or(old.Problem, &tables.MountProblem{Since: tx.Now})
	if was.Text == cmd.Problem {
		return
	}
	c, site := *old, tx.Site(old.Site).Clone()
	c.Problem = nil
	if cmd.Problem != "" {
		c.Problem, site.Unsound = &tables.MountProblem{Text: cmd.Problem, Since: was.Since}, true
	}
	tx.putClaim(old, &c)
	tx.putSite(tx.Site(old.Site), site)
}

// reconcile redoes for one volume what the transitions should have done.
func (tx *txn) reconcile(cmd work.Reconcile) {
	key := cmd.Volume
	tx.denormalize(tx.ClaimsOfVolume(key).List())
	for c := range tx.ClaimsOfVolume(key).All {
		if c.Started() {
			tx.touched.add(c.Site)
		}
	}
	tx.freed.add(key)
	tx.shrunk.add(key)
}

func (tx *txn) updateMount(old *tables.Claim, update func(*tables.Step)) {
	c := *old
	update(&c.Mount)
	if c.Mount == old.Mount {
		return
	}
	if c.Mount.Progress == tables.Done {
		c.MayBeUsed, c.Failure = false, nil
	}
	if c.Mount.Progress == tables.Done && old.Mount.Progress != tables.Done {
		c.Problem = nil // the node reports it again if the new mount has it too
	}
	tx.putClaim(old, &c)
}

// putClaim is the one way in which a claim is written. Either may be nil.
func (tx *txn) putClaim(old, c *tables.Claim) {
	if old != nil && c != nil && (old.State() != c.State() || old.Standing != c.Standing) {
		c.Since = tx.Now
	}
	was, is := old != nil && old.Standing == tables.Holder, c != nil && c.Standing == tables.Holder
	if is && !was {
		tx.countHeld(c, +1)
	}
	tx.PutClaim(old, c)
	if was && !is {
		tx.countHeld(old, -1)
	}
	if justStarted := is && c.Started() && (old == nil || !old.Started()); justStarted {
		// Beside a holder no expansion can run, so no other claim has to wait for one.
		if r := tx.Resource(tables.VolumeResource(c.Key.Volume)); r != nil && r.BlocksStart() {
			tx.freed.add(c.Key.Volume)
		}
	}
	if c != nil {
		return
	}
	tx.shrunk.add(old.Key.Volume)
	if !old.Started() {
		return
	}
	// The claims that are still started keep out as much as this one did, unless it was
	// the last of them, or the last writer.
	rest := tx.Usage(old.Key.Volume)
	wasLast := rest.Started == nil
	wasLastWriter := !wasLast && rest.Started.ReadOnly && !old.ReadOnly
	if rest.Waiting != nil && (wasLast || wasLastWriter) {
		tx.freed.add(old.Key.Volume)
	}
}
