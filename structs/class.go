package structs

import "fmt"

// Class is a named recipe for volumes. A [CreateVolume] or a [VolumeRequest] can name it. Its
// fields are as in those, and a volume keeps the values that it was created with.
type Class struct {
	Name   string `json:"name" cbor:"1,keyasint,omitempty"`
	Plugin string `json:"plugin" cbor:"2,keyasint,omitempty"`

	Bytes        int64             `json:"bytes,omitempty" cbor:"3,keyasint,omitempty"`
	Capabilities []Capability      `json:"capabilities,omitempty" cbor:"4,keyasint,omitempty"`
	Parameters   map[string]string `json:"parameters,omitempty" cbor:"5,keyasint,omitempty"`
	Topologies   []Topology        `json:"topologies,omitempty" cbor:"6,keyasint,omitempty"`
	FSType       string            `json:"fs_type,omitempty" cbor:"7,keyasint,omitempty"`
	MountFlags   MountFlags        `json:"mount_flags,omitempty" cbor:"8,keyasint,omitempty"`
	SecretRef    string            `json:"secret_ref,omitempty" cbor:"9,keyasint,omitempty"`
}

// UpsertClass adds a class or replaces it, and touches no volume. It needs format level 3.
type UpsertClass Class

// DeleteClass removes a class, and touches no volume. It needs format level 3.
type DeleteClass struct {
	Name string `json:"name" cbor:"1,keyasint,omitempty"`
}

func (c UpsertClass) String() string {
	return fmt.Sprintf("class %q of plugin %q", c.Name, c.Plugin) + when(c.Bytes > 0, fmt.Sprintf(", %d bytes", c.Bytes))
}

// Validate implements [Command].
func (c UpsertClass) Validate() error {
	var f faults
	f.id("Name", c.Name)
	f.id("Plugin", c.Plugin)
	f.notNegative("Bytes", c.Bytes)
	f.stringMap("Parameters", c.Parameters)
	f.volumeOptions(Volume{Capabilities: c.Capabilities, Topologies: c.Topologies, FSType: c.FSType, MountFlags: c.MountFlags, SecretRef: c.SecretRef})
	return f.err("class")
}

func (c DeleteClass) String() string { return fmt.Sprintf("delete class %q", c.Name) }

// Validate implements [Command].
func (c DeleteClass) Validate() error {
	var f faults
	f.id("Name", c.Name)
	return f.err("class deletion")
}
