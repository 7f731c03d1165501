package tables

import (
	"slices"

	"github.com/volclaim/volclaim/internal/core/db"
	"github.com/volclaim/volclaim/structs"
)

// SiteKey names a disk on a machine, in the backend's terms.
type SiteKey struct {
	Plugin         string `cbor:"1,keyasint,omitempty"`
	ExternalNodeID string `cbor:"2,keyasint,omitempty"`
	ExternalID     string `cbor:"3,keyasint,omitempty"`
}

// Machine is the machine half of k.
func (k SiteKey) Machine() Machine { return Machine{k.Plugin, k.ExternalNodeID} }

// Disk is the disk half of k.
func (k SiteKey) Disk() Disk { return Disk{k.Plugin, k.ExternalID} }

// Phase is the part of its life that a site is in. A site goes through them in
// order; only an adoption and the detach of a stray attachment take it back.
type Phase uint8

// The phases.
const (
	InUse       Phase = iota
	TearingDown       // nothing may be using it, and no claim may join it
	Released          // detached and without claims: a leftover and nothing else
)

// Site is all that one disk has on one machine: the attachment, with what
// undoing it needs, and the leftover. No disk starts on a machine where it has
// a leftover, so the two always belong together, and keeping them in one row
// means that an intent, a deadline or a late result has one place to go.
//
// Invariant: until it is Released, a site that is not Stray has at least one started
// claim. That claim is what keeps others, whom the access mode forbids, waiting.
type Site struct {
	// ID tells this site from earlier ones with the same key.
	ID   uint64  `cbor:"1,keyasint,omitempty"`
	Node NodeRef `cbor:"2,keyasint,omitempty"`

	// These are fixed when the site is made. StagingPath is empty if the
	// plugin does not stage.
	Volume         *structs.Volume    `cbor:"3,keyasint,omitempty"`
	ExternalNodeID string             `cbor:"4,keyasint,omitempty"`
	Capability     structs.Capability `cbor:"5,keyasint,omitempty"`
	StagingPath    string             `cbor:"6,keyasint,omitempty"`
	Attaches       bool               `cbor:"7,keyasint,omitempty"`
	ReadOnly       bool               `cbor:"8,keyasint,omitempty"`

	Phase Phase `cbor:"9,keyasint,omitempty"`

	// Skipped says that the detach does not wait for the node's steps, which
	// are part of the leftover.
	Skipped bool `cbor:"10,keyasint,omitempty"`

	// Unfinished marks the site as work for the watcher.
	Unfinished bool `cbor:"11,keyasint,omitempty"`

	Attach         Step              `cbor:"12,keyasint,omitempty"`
	PublishContext map[string]string `cbor:"13,keyasint,omitempty"`
	Stage          Step              `cbor:"14,keyasint,omitempty"`
	LeftoverMounts *LeftMounts       `cbor:"-"`

	// SnapshotMounts is the form that a snapshot has of LeftoverMounts. It is nil in a stored row.
	SnapshotMounts []LeftMount `cbor:"15,keyasint,omitempty"`

	// Turn changes with each checkpoint, and Boots with each reboot of the
	// machine. A result that quotes older values is stale.
	Turn  uint64 `cbor:"16,keyasint,omitempty"`
	Boots uint64 `cbor:"17,keyasint,omitempty"`

	// UsedIndex is the last index at which a claim started here or a call upward
	// may have landed. A decision made before it is stale.
	UsedIndex uint64 `cbor:"18,keyasint,omitempty"`

	// LeftIndex is the last index at which steps were added to the leftover.
	LeftIndex uint64 `cbor:"19,keyasint,omitempty"`

	// BootID is the boot in which the site was made or a node call last succeeded.
	// KnowsBoot is false at format level 1, which does not record that.
	BootID    string `cbor:"20,keyasint,omitempty"`
	KnowsBoot bool   `cbor:"21,keyasint,omitempty"`

	// Identity is that of the site's machine, if its node has reported one.
	Identity structs.Identity `cbor:"30,keyasint,omitempty"`

	// Attachable is what storage's answers say about the attach.
	Attachable Attachable `cbor:"22,keyasint,omitempty"`

	// Unsound says that a stage or a mount has failed or a mount has had a problem, and
	// no mount has succeeded since. No successor takes such a site over.
	Unsound bool `cbor:"23,keyasint,omitempty"`

	// Stray says that the site was made only to undo what no claim had set up.
	Stray bool `cbor:"24,keyasint,omitempty"`

	// MixedOptions says that a claim has started here with options of its own.
	MixedOptions bool `cbor:"29,keyasint,omitempty"`

	// StagedIndex is the index at which the stage was last confirmed.
	StagedIndex uint64 `cbor:"25,keyasint,omitempty"`

	// FormerMounts are some mounts that were undone here. They are unmounted once more if
	// the teardown keeps failing, as a plugin may still list one.
	FormerMounts []LeftMount `cbor:"26,keyasint,omitempty"`

	// ExpandTo is the size that the node has yet to grow the volume to, if any. That
	// call needs no intent, as nothing undoes it.
	ExpandTo      int64    `cbor:"27,keyasint,omitempty"`
	ExpandFailure *Failure `cbor:"28,keyasint,omitempty"`
}

// Attachable says whether storage has ever shown that it knows a site's disk and machine.
type Attachable uint8

// What the answers to the attach have shown.
const (
	AttachUnproven Attachable = iota
	AttachNotFound            // it never succeeded, and its last answer was not-found
	AttachProven              // it has succeeded
)

// LeftMount is a mount whose unmount was skipped. Its claim may be gone.
type LeftMount struct {
	Claim      structs.ClaimKey `cbor:"1,keyasint,omitempty"`
	TargetPath string           `cbor:"2,keyasint,omitempty"`
	ReadOnly   bool             `cbor:"3,keyasint,omitempty"`
	Mount      Step             `cbor:"4,keyasint,omitempty"`

	// These are the claim's.
	Volume   *structs.Volume `cbor:"5,keyasint,omitempty"`
	Remounts uint8           `cbor:"6,keyasint,omitempty"`
	Owner    *structs.Owner  `cbor:"40,keyasint,omitempty"`
}

// AsLeftMount returns all that undoing the claim's mount needs.
func (c *Claim) AsLeftMount() LeftMount {
	return LeftMount{Claim: c.Key, TargetPath: c.TargetPath, ReadOnly: c.ReadOnly, Mount: c.Mount, Volume: c.Volume, Remounts: c.Remounts, Owner: c.Owner}
}

// Key returns the name of s.
func (s *Site) Key() SiteKey { return SiteKey{s.Volume.Plugin, s.ExternalNodeID, s.Volume.ExternalID} }

// Clone returns a copy that may be changed.
func (s *Site) Clone() *Site {
	c := *s
	c.LeftoverMounts, c.FormerMounts = s.LeftoverMounts.clone(), slices.Clone(s.FormerMounts)
	return &c
}

// Same reports whether a clone of s is still equal to it. The publish context
// changes only together with Turn or a step.
func (s *Site) Same(c *Site) bool {
	return s.Phase == c.Phase && s.Skipped == c.Skipped && s.Unfinished == c.Unfinished &&
		s.Attach == c.Attach && s.Stage == c.Stage && s.LeftoverMounts.equal(c.LeftoverMounts) &&
		s.Turn == c.Turn && s.Boots == c.Boots && s.UsedIndex == c.UsedIndex && s.LeftIndex == c.LeftIndex &&
		s.Node == c.Node && s.Volume == c.Volume && s.StagingPath == c.StagingPath &&
		s.Identity == c.Identity && s.BootID == c.BootID && s.KnowsBoot == c.KnowsBoot && s.Attachable == c.Attachable &&
		s.Unsound == c.Unsound && s.Stray == c.Stray && slices.Equal(s.FormerMounts, c.FormerMounts) &&
		s.Attaches == c.Attaches && s.Capability == c.Capability && s.StagedIndex == c.StagedIndex && s.MixedOptions == c.MixedOptions &&
		s.ExpandTo == c.ExpandTo && s.ExpandFailure == c.ExpandFailure
}

// Attached reports whether s exists and fills a slot on its machine.
func (s *Site) Attached() bool { return s != nil && s.Phase != Released }

// Mountable reports whether nothing is left to do before mounting.
func (s *Site) Mountable() bool { return s.Next() == structs.CallMount }

// Next returns the first call that a claim needs here on its way up.
func (s *Site) Next() structs.Call {
	switch {
	case s.Attaches && s.Attach.Progress != Done:
		return structs.CallAttach
	case s.StagingPath != "" && s.Stage.Progress != Done:
		return structs.CallStage
	}
	return structs.CallMount
}

// NodeClean reports whether the site's own record shows no stage or mount.
func (s *Site) NodeClean() bool { return !s.Stage.MayExist() && s.LeftoverMounts.Len() == 0 }

// HasLeftMount reports whether the leftover has a mount at a path.
func (s *Site) HasLeftMount(path string) bool {
	for m := range s.LeftoverMounts.All {
		if m.TargetPath == path {
			return true
		}
	}
	return false
}

// HasLeftover reports whether part of s is answered for by no claim.
func (s *Site) HasLeftover() bool {
	return s.Phase == Released || s.Stray || s.LeftoverMounts.Len() > 0 || s.Skipped && s.Stage.MayExist()
}

// Site returns a site, or nil.
func (t *Tables) Site(k SiteKey) *Site { return sites.Get(&t.view, newKey().site(k)) }

// Sites lists all sites.
func (t *Tables) Sites() db.Range[Site] { return sites.Under(&t.view, nil) }

// SitesOfPlugin lists a plugin's sites by machine and disk.
func (t *Tables) SitesOfPlugin(plugin string) db.Range[Site] {
	return sites.Under(&t.view, newKey().str(plugin))
}

// SitesOnMachine lists the sites made under one external node ID.
func (t *Tables) SitesOnMachine(m Machine) db.Range[Site] {
	return sites.Under(&t.view, newKey().machine(m))
}

// SitesAround returns the sites on a node's machine: those made under this
// record, or under an external node ID that it has.
func (t *Tables) SitesAround(n *Node) []*Site {
	machines := make([]Machine, len(n.Instances))
	for i := range n.Instances {
		machines[i] = n.Instances[i].Machine()
	}
	return t.sitesOf(n, machines)
}

// SitesOfAliases is [Tables.SitesAround] by all of the node's aliases.
func (t *Tables) SitesOfAliases(n *Node) []*Site { return t.sitesOf(n, t.NodeAliases(n)) }

func (t *Tables) sitesOf(n *Node, machines []Machine) []*Site {
	all := t.SitesOnNode(n.Ref)
	for _, m := range machines {
		for s := range t.SitesOnMachine(m).All {
			if s.Node != n.Ref {
				all = append(all, s)
			}
		}
	}
	return all
}

// Unfinished lists the sites that the watcher has to look after.
func (t *Tables) Unfinished() db.Range[Site] { return unfinishedSites.Under(&t.view, nil) }

// UnfinishedOfPlugin lists a plugin's unfinished sites.
func (t *Tables) UnfinishedOfPlugin(plugin string) db.Range[Site] {
	return unfinishedSites.Under(&t.view, newKey().str(plugin))
}

// FailingOfPlugin lists a plugin's sites whose last call to a controller has failed.
func (t *Tables) FailingOfPlugin(plugin string) db.Range[Site] {
	return failingSites.Under(&t.view, newKey().str(plugin))
}

// UnfinishedOfDisk lists a disk's unfinished sites, which include every one
// with a leftover.
func (t *Tables) UnfinishedOfDisk(d Disk) db.Range[Site] {
	return unfinishedSites.Under(&t.view, newKey().disk(d))
}

// LeftoversNamed lists the sites that are strays or had their node steps skipped, made under
// a volume's name.
func (t *Tables) LeftoversNamed(k structs.VolumeKey) db.Range[Site] {
	return leftoversByName.Under(&t.view, newKey().volume(k))
}

// ReplacedMachines returns, sorted, the external IDs of the machines that a node has
// replaced, and that it still has sites on.
func (t *Tables) ReplacedMachines(n *Node) []string {
	if n.ChangedAt == 0 {
		return nil
	}
	var machines []string
	for _, site := range t.SitesOnNode(n.Ref) {
		if n.Replaces(site) {
			machines = append(machines, site.ExternalNodeID)
		}
	}
	slices.Sort(machines)
	return slices.Compact(machines)
}
