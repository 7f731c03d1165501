package state

import (
	"fmt"

	"github.com/volclaim/volclaim/structs"
)

// Mounts returns an allocation's mounts, by volume, if all of them are ready.
// Otherwise its error is a [*structs.NotMountedError].
func (s *Snapshot) Mounts(allocation string) ([]structs.Mount, error) {
	t := s.tables()
	never := func(cause string) error { return &structs.NotMountedError{Allocation: allocation, Cause: cause} }
	switch a := t.Allocation(allocation); {
	case a == nil:
		return nil, never("it is unknown")
	case a.Spec.Status.Ended():
		return nil, never("it has ended as " + string(a.Spec.Status))
	case len(a.Revoked) > 0:
		return nil, never(fmt.Sprintf("it lost volume %q when that was forced, or its node was fenced or deleted", a.Revoked[0]))
	}

	var mounts []structs.Mount
	viewer := s.viewer()
	for row := range t.ClaimsOfAllocation(allocation).All {
		switch c := viewer.Claim(row); {
		case c.State == structs.ClaimPast: // given up, or of an earlier allocation with this ID
		case c.State == structs.ClaimMounted:
			mounts = append(mounts, structs.Mount{Claim: c.ClaimKey, Path: c.TargetPath, Block: c.Capability.Block, ReadOnly: c.ReadOnly, Owner: c.Owner})
		case c.Leaving:
			return nil, never("it was told to stop")
		default:
			return nil, &structs.NotMountedError{Allocation: allocation, Claim: &c}
		}
	}
	return mounts, nil
}
