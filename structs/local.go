package structs

import "fmt"

// The commands in this file need format level 3.

// Locality says whether each of a plugin's disks is known to one controller only, as with
// LVM or ZFS, or to all of them.
type Locality string

// The localities.
const (
	// LocalityInferred takes a plugin for local if each of its nodes runs a
	// controller and has a topology of its own.
	LocalityInferred Locality = ""
	LocalityLocal    Locality = "local"
	LocalityShared   Locality = "shared"
)

// SetLocality states a plugin's locality, where its nodes would give the wrong idea.
// It needs format level 3.
type SetLocality struct {
	Plugin   string   `json:"plugin" cbor:"1,keyasint,omitempty"`
	Locality Locality `json:"locality,omitempty" cbor:"2,keyasint,omitempty"`
}

// DropLostDisks drops the volumes and snapshots whose data was on a node that has been
// terminated: see [FindingLostDisk]. It is refused while one of them is claimed.
type DropLostDisks struct {
	Node     string   `json:"node" cbor:"1,keyasint,omitempty"`
	Decision Decision `json:"decision" cbor:"2,keyasint,omitempty"`
}

func (c SetLocality) String() string {
	if c.Locality == LocalityInferred {
		return fmt.Sprintf("the locality of plugin %q is inferred", c.Plugin)
	}
	return fmt.Sprintf("the disks of plugin %q are %q", c.Plugin, c.Locality)
}

// Validate implements [Command].
func (c SetLocality) Validate() error {
	var f faults
	f.id("Plugin", c.Plugin)
	if c.Locality != LocalityInferred && c.Locality != LocalityLocal && c.Locality != LocalityShared {
		f.malformed("Locality", fmt.Sprintf("%.64q is not local, shared or empty", c.Locality))
	}
	return f.err("locality")
}

func (c DropLostDisks) String() string {
	return fmt.Sprintf("drop the disks that were lost with node %q", c.Node) + c.Decision.describe()
}

// Validate implements [Command].
func (c DropLostDisks) Validate() error {
	var f faults
	f.id("Node", c.Node)
	f.decision(c.Decision)
	return f.err("drop of lost disks")
}
