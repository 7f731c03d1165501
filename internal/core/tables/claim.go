package tables

import (
	"iter"

	"github.com/volclaim/volclaim/internal/core/db"
	"github.com/volclaim/volclaim/structs"
)

// Standing is a claim's relation to its allocation. A claim goes from holder to
// leaving to past, and never back.
type Standing uint8

// The standings.
const (
	Holder Standing = iota
	Leaving
	Past
)

// Claim is one allocation's right to one volume.
type Claim struct {
	Key        structs.ClaimKey   `cbor:"1,keyasint,omitempty"`
	Job        string             `cbor:"2,keyasint,omitempty"`
	Node       NodeRef            `cbor:"3,keyasint,omitempty"`
	Capability structs.Capability `cbor:"4,keyasint,omitempty"`
	ReadOnly   bool               `cbor:"5,keyasint,omitempty"`

	// Standing is what denormalization last found. It is stored because past
	// is for ever, and Cause is why.
	Standing Standing `cbor:"6,keyasint,omitempty"`
	Cause    Cause    `cbor:"7,keyasint,omitempty"`

	// Index is when the claim was admitted, Since when its state or standing
	// last changed, and EndedAt when it ceased to be a holder.
	Index   uint64 `cbor:"8,keyasint,omitempty"`
	Since   Time   `cbor:"9,keyasint,omitempty"`
	EndedAt Time   `cbor:"10,keyasint,omitempty"`

	// Site lacks its external node ID, and TargetPath is empty, until the
	// claim starts.
	Site       SiteKey `cbor:"11,keyasint,omitempty"`
	TargetPath string  `cbor:"12,keyasint,omitempty"`
	Mount      Step    `cbor:"13,keyasint,omitempty"`

	// Skipped says that its mount was handed to the site's leftover.
	Skipped bool `cbor:"14,keyasint,omitempty"`

	// MayBeUsed says that the mount was confirmed and has been put in doubt, while
	// the allocation may go on using it.
	//
	// Invariant: while this is set on a claim that is not past, nothing is unmounted
	// or detached beneath it.
	MayBeUsed bool `cbor:"15,keyasint,omitempty"`

	// Remounts counts how often the mount was put in doubt, and so made again.
	Remounts uint8 `cbor:"16,keyasint,omitempty"`

	// Restarted says that the claim has gone back to waiting, to be set up anew.
	// Failure is what led to that, if a failure did. The next one goes on from it, so
	// that a claim which always fails is not rebuilt more than once an hour.
	Restarted bool     `cbor:"17,keyasint,omitempty"`
	Failure   *Failure `cbor:"18,keyasint,omitempty"`

	// Volume has the values to mount with, if they are newer than the site's.
	Volume *structs.Volume `cbor:"19,keyasint,omitempty"`

	// Owner is nil unless the claim names one.
	Owner *structs.Owner `cbor:"40,keyasint,omitempty"`

	// Problem is nil unless the node has reported one since the mount was confirmed.
	Problem *MountProblem `cbor:"41,keyasint,omitempty"`
}

// MountProblem is a stored [structs.SetMountProblem].
type MountProblem struct {
	Text  string `cbor:"1,keyasint,omitempty"`
	Since Time   `cbor:"2,keyasint,omitempty"`
}

// OwnedBy reports whether c names that owner, or like it none.
func (c *Claim) OwnedBy(o *structs.Owner) bool {
	return c.Owner == o || c.Owner != nil && o != nil && *c.Owner == *o
}

// Started reports whether c holds anything.
func (c *Claim) Started() bool { return c.TargetPath != "" }

// AnswersFor reports whether the claim will see to the unmount of a path. A past one whose
// unmount was done, or vouched for, will not.
func (c *Claim) AnswersFor(targetPath string) bool {
	return c.TargetPath == targetPath && (c.Standing != Past || c.Mount.MayExist())
}

// InUse reports whether the allocation may have been given its mount.
func (c *Claim) InUse() bool { return c.Mount.Progress == Done || c.MayBeUsed }

// State is the state that users see. A nil claim is gone.
func (c *Claim) State() structs.ClaimState {
	switch {
	case c == nil:
		return structs.ClaimGone
	case c.Standing == Past:
		return structs.ClaimPast
	case !c.Started():
		return structs.ClaimWaiting
	case c.Mount.Progress == Done:
		return structs.ClaimMounted
	}
	return structs.ClaimStarting
}

// Class sorts the claims that a volume has on one node. Its number is part of an
// index key, and so of the order in which format level 1 visits claims.
type Class uint8

// The classes.
const (
	Interrupted  Class = iota // past, with a mount that a checkpoint must look at first
	Unmounting                // past, with a mount to undo
	Skipped                   // past, and its unmount was skipped
	Unmounted                 // past, with nothing of its own to undo
	Abandoned                 // leaving, with a mount still intended
	Stopping                  // leaving
	Mounting                  // a holder, started
	Mounted                   // a holder
	Waiting                   // a holder, not started
	NeverStarted              // not a holder, and not started
	classes
)

// The sets of classes that the rules ask about. Each is in the order in which
// its claims are preferred.
var (
	ToUnmount        = []Class{Interrupted, Unmounting}
	NothingToUnmount = []Class{Skipped, Unmounted}
	PastClasses      = []Class{Interrupted, Unmounting, Skipped, Unmounted}
	LiveClasses      = []Class{Abandoned, Stopping, Mounting, Mounted} // started, and not past
	StartedHolders   = []Class{Mounting, Mounted}
	Holders          = []Class{Mounting, Mounted, Waiting}

	// Ending claims are started, and no longer holders. Unfinished ones leave the
	// watcher something to look after.
	Ending            = []Class{Interrupted, Unmounting, Skipped, Unmounted, Abandoned, Stopping}
	UnfinishedClasses = []Class{Interrupted, Unmounting, Skipped, Unmounted, Abandoned, Stopping, Mounting}
	StartedClasses    = []Class{Interrupted, Unmounting, Skipped, Unmounted, Abandoned, Stopping, Mounting, Mounted}
)

// Class derives c's class.
func (c *Claim) Class() Class {
	switch {
	case !c.Started() && c.Standing == Holder:
		return Waiting
	case !c.Started():
		return NeverStarted
	case c.Standing == Holder && c.Mount.Progress == Done:
		return Mounted
	case c.Standing == Holder:
		return Mounting
	case c.Standing == Leaving && c.Mount.Intent == Up:
		return Abandoned
	case c.Standing == Leaving:
		return Stopping
	case c.Skipped:
		return Skipped
	case c.Mount.NeedsCheckpoint(false):
		return Interrupted
	case c.Mount.MayExist():
		return Unmounting
	}
	return Unmounted
}

// use sorts all claims of a volume. Each use is split again, writers first.
type use uint8

const (
	startedHolder use = 2 * iota
	waitingHolder
	startedOther
	_ // the others that never started, which no rule asks about
	uses
)

func (c *Claim) use() use {
	u := startedHolder
	if !c.Started() {
		u += waitingHolder
	}
	if c.Standing != Holder {
		u += startedOther
	}
	if c.ReadOnly {
		u++
	}
	return u
}

// OldestByClass holds the oldest claim of each class that a volume has on one node.
type OldestByClass [classes]*Claim

// First returns a claim of the first of the classes that has any, or nil.
func (o *OldestByClass) First(classes ...Class) *Claim {
	for _, class := range classes {
		if o[class] != nil {
			return o[class]
		}
	}
	return nil
}

// Live returns a started claim that is not past, or nil.
func (o *OldestByClass) Live() *Claim { return o.First(LiveClasses...) }

// Started returns a started claim, a past one if there is any, or nil.
func (o *OldestByClass) Started() *Claim { return o.First(StartedClasses...) }

// ToUnmount returns a past claim whose unmount is neither done nor skipped, or nil.
func (o *OldestByClass) ToUnmount() *Claim { return o.First(ToUnmount...) }

// Holder returns a holder, or nil.
func (o *OldestByClass) Holder() *Claim { return o.First(Holders...) }

// OldestClaims samples the claims of a volume on a node, in constant time.
func (t *Tables) OldestClaims(node NodeRef, volume structs.VolumeKey) (c OldestByClass) {
	at := NodeVolume{node, volume}
	if t.sampled != nil && t.sampled.at == at {
		return t.sampled.oldest
	}
	claimsByNode.Sample(&t.view, newKey().node(node).volume(volume), c[:], func(c *Claim) int { return int(c.Class()) })
	if t.sampled != nil {
		*t.sampled = sample{at, c}
	}
	return c
}

// sample is an answer of [Tables.OldestClaims]. The zero value is true of every state.
type sample struct {
	at     NodeVolume
	oldest OldestByClass
}

// Usage stands for all claims of a volume. Claims in use together keep to the
// access mode, so whatever can share the volume with one of them, a writer if
// there is any, can share it with all. Each field may be nil.
type Usage struct {
	Holder        *Claim
	Started       *Claim
	Waiting       *Claim // a holder that has not started
	StartedHolder *Claim
}

// Usage samples the claims of a volume, in constant time.
func (t *Tables) Usage(volume structs.VolumeKey) Usage {
	var first [uses]*Claim
	claimsByVolume.Sample(&t.view, newKey().volume(volume), first[:], func(c *Claim) int { return int(c.use()) })
	pick := func(a, b use) *Claim {
		for _, u := range [...]use{a, b, a + 1, b + 1} {
			if first[u] != nil {
				return first[u]
			}
		}
		return nil
	}
	return Usage{
		Holder:        pick(startedHolder, waitingHolder),
		Started:       pick(startedOther, startedHolder),
		Waiting:       pick(waitingHolder, waitingHolder),
		StartedHolder: pick(startedHolder, startedHolder),
	}
}

// Claim returns a claim, or nil.
func (t *Tables) Claim(k structs.ClaimKey) *Claim { return claims.Get(&t.view, newKey().claim(k)) }

// Claims lists all claims by allocation, volume and generation.
func (t *Tables) Claims() db.Range[Claim] { return claims.Under(&t.view, nil) }

// ClaimsOfAllocation lists claims by volume and generation.
func (t *Tables) ClaimsOfAllocation(id string) db.Range[Claim] {
	return claims.Under(&t.view, newKey().str(id))
}

// ClaimsByAllocationPrefix lists the claims whose allocation's ID begins with prefix.
func (t *Tables) ClaimsByAllocationPrefix(prefix string) db.Range[Claim] {
	return claims.Under(&t.view, key(prefix))
}

// ClaimsOfVolume lists a volume's claims.
func (t *Tables) ClaimsOfVolume(k structs.VolumeKey) db.Range[Claim] {
	return claimsByVolume.Under(&t.view, newKey().volume(k))
}

// WaitingFor yields the holders of a volume that have not started.
func (t *Tables) WaitingFor(k structs.VolumeKey) iter.Seq[*Claim] {
	return func(yield func(*Claim) bool) {
		for _, u := range [...]use{waitingHolder, waitingHolder + 1} {
			for c := range claimsByVolume.Under(&t.view, newKey().volume(k).class(uint8(u))).All {
				if !yield(c) {
					return
				}
			}
		}
	}
}

// ClaimsOnNodeID lists the claims of every incarnation of a node.
func (t *Tables) ClaimsOnNodeID(id string) db.Range[Claim] {
	return claimsByNode.Under(&t.view, newKey().str(id))
}

// ClaimsOnNode lists the claims of one node record, by volume.
func (t *Tables) ClaimsOnNode(n NodeRef) db.Range[Claim] {
	return claimsByNode.Under(&t.view, newKey().node(n))
}

// ClaimsAt lists a volume's claims of one class on a node, oldest first.
func (t *Tables) ClaimsAt(n NodeRef, volume structs.VolumeKey, class Class) db.Range[Claim] {
	return claimsByNode.Under(&t.view, newKey().node(n).volume(volume).class(uint8(class)))
}

// NodeVolume names the claims of one volume on one node record.
type NodeVolume struct {
	Node   NodeRef
	Volume structs.VolumeKey
}

// NodePlugin names the slots of one plugin on one node record.
type NodePlugin struct {
	Node   NodeRef
	Plugin string
}

// Waiting lists the holders that have not started, by node.
func (t *Tables) Waiting() db.Range[Claim] { return waitingClaims.Under(&t.view, nil) }

// WaitingOnNode lists a node record's holders that have not started.
func (t *Tables) WaitingOnNode(n NodeRef) db.Range[Claim] {
	return waitingClaims.Under(&t.view, newKey().node(n))
}

// MayBeRunning reports whether c has started, is not past, and is on a machine that is
// ready. Nothing is ever forced from such a claim.
func (t *Tables) MayBeRunning(c *Claim) bool {
	node := t.Record(c.Node)
	if c.Standing == Past || !c.Started() || !node.Ready() {
		return false
	}
	site := t.Site(c.Site)
	return site.Phase == InUse && !node.Replaces(site)
}

// SortedClaimsOnNodeID is [Tables.ClaimsOnNodeID] for paging. Its order is by volume and
// generation, which unlike a claim's class never change.
func (t *Tables) SortedClaimsOnNodeID(id string) db.SortedList[Claim] {
	order := func(k key, c *Claim) key { return k.str(id).volume(c.Key.Volume).num(c.Key.Generation) }
	return claims.SortedBy("node-id", keyFunc(order), newKey().str(id), t.ClaimsOnNodeID(id).List())
}

// VolumesClaimedOn lists the volumes that have a claim on a node, by namespace and ID, or
// else by plugin and external ID.
func (t *Tables) VolumesClaimedOn(node string, byDisk bool) db.SortedList[Volume] {
	var claimed []*Volume
	for c := range t.ClaimsOnNodeID(node).All {
		if len(claimed) == 0 || claimed[len(claimed)-1].Spec.Key() != c.Key.Volume {
			claimed = append(claimed, t.Volume(c.Key.Volume))
		}
	}
	if byDisk {
		return volumesByDisk.Sorted(claimed)
	}
	return volumes.Sorted(claimed)
}
