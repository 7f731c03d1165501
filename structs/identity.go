package structs

// Identity tells one machine from another that has the same node ID, and perhaps the
// same external IDs too. Either part may be empty.
type Identity struct {
	// Hardware is the ID that the firmware gives.
	Hardware string `json:"hardware,omitempty" cbor:"1,keyasint,omitempty"`

	// Directory is a random ID that the machine's agent keeps on its disk.
	Directory string `json:"directory,omitempty" cbor:"2,keyasint,omitempty"`
}

// Differs reports whether two identities are known to be of different machines. Where
// both have a hardware ID, that alone decides, so a machine can reboot with a new disk.
func (i Identity) Differs(other Identity) bool {
	if i.Hardware != "" && other.Hardware != "" {
		return i.Hardware != other.Hardware
	}
	return i.Directory != "" && other.Directory != "" && i.Directory != other.Directory
}
