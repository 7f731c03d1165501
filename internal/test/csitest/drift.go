package csitest

import (
	"errors"
	"os"
)

// Reboot takes away all that is staged or mounted on a machine. Its volumes stay
// attached.
func (b *Backend) Reboot(machine string) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	var errs []error
	for _, v := range b.volumes {
		if b.features.RememberMounts {
			for target, on := range v.mounted {
				if on == machine {
					v.remembered = append(v.remembered, lostMount{machine, target})
				}
			}
		}
		errs = append(errs, v.dropMounts(machine))
	}
	return errors.Join(errs...)
}

// DetachByHand detaches a volume from a machine, as an operator might in the
// backend's console. Its staging and mounts there go with it.
func (b *Backend) DetachByHand(id, machine string) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	v, err := b.find(id)
	if err != nil {
		return err
	}
	delete(v.attached, machine)
	return v.dropMounts(machine)
}

func (v *volume) dropMounts(machine string) error {
	v.drifted[machine] = true
	delete(v.staged, machine)
	var errs []error
	for target, on := range v.mounted {
		if on == machine {
			delete(v.mounted, target)
			errs = append(errs, os.Remove(target))
		}
	}
	return errors.Join(errs...)
}
