package tables

import (
	"slices"

	"github.com/volclaim/volclaim/structs"
)

// LeftMounts is the mounts of a leftover, oldest first. Nil has none, and takes no room in the many sites without a leftover.
//
// They are undone one at a time, from the front, and each step makes a new version of
// the site. So the versions share the mounts that nothing has happened to yet, and
// a step costs the same however many those are.
type LeftMounts struct {
	front []LeftMount // this version's own

	// Invariant: each of these is [LeftMount.atRest], and none is ever changed.
	shared []LeftMount
}

// atRest reports whether a mount is still to be undone, and has no intent, no failure and no need for a checkpoint.
func (m *LeftMount) atRest() bool {
	return m.Mount.MayExist() && m.Mount.Intent == Idle && m.Mount.Failure == nil && !m.Mount.NeedsCheckpoint(false)
}

// Len returns the number of mounts.
func (l *LeftMounts) Len() int {
	if l == nil {
		return 0
	}
	return len(l.front) + len(l.shared)
}

// All yields the mounts.
func (l *LeftMounts) All(yield func(LeftMount) bool) {
	for i := 0; i < l.Len() && yield(*l.at(i)); {
		i++
	}
}

func (l *LeftMounts) at(i int) *LeftMount {
	if i < len(l.front) {
		return &l.front[i]
	}
	return &l.shared[i-len(l.front)]
}

// Stirred returns the first mounts, which include all that are undone, have an intent or a failure,
// or need a checkpoint. In a clone of the site they may be changed.
func (l *LeftMounts) Stirred() []LeftMount { return l.own(0) }

// Edit returns the mount of a claim, to be changed in a clone of the site, or nil.
func (l *LeftMounts) Edit(claim structs.ClaimKey) *LeftMount {
	for i := range l.Len() {
		if l.at(i).Claim == claim {
			return &l.own(i + 1)[i]
		}
	}
	return nil
}

// EditAll returns all mounts, to be changed in a clone of the site.
func (l *LeftMounts) EditAll() []LeftMount { return l.own(l.Len()) }

// own returns the front, once that has at least n mounts.
func (l *LeftMounts) own(n int) []LeftMount {
	if l == nil {
		return nil
	}
	if more := n - len(l.front); more > 0 {
		l.front, l.shared = append(l.front, l.shared[:more]...), l.shared[more:]
	}
	return l.front
}

// With returns the mounts and one more. l is used up.
func (l *LeftMounts) With(m LeftMount) *LeftMounts { return &LeftMounts{front: append(l.EditAll(), m)} }

// DropUndone forgets the mounts that no longer exist.
func (l *LeftMounts) DropUndone() {
	if l != nil {
		l.front = slices.DeleteFunc(l.front, func(m LeftMount) bool { return !m.Mount.MayExist() })
	}
}

func (l *LeftMounts) clone() *LeftMounts {
	if l.Len() == 0 {
		return nil
	}
	if len(l.shared) > 0 {
		return &LeftMounts{slices.Clone(l.front), l.shared}
	}
	stirred := len(l.front)
	for stirred > 0 && l.front[stirred-1].atRest() {
		stirred--
	}
	return &LeftMounts{slices.Clone(l.front[:stirred]), slices.Clone(l.front[stirred:])}
}

func (l *LeftMounts) equal(other *LeftMounts) bool {
	if l.Len() != other.Len() {
		return false
	}
	// From where both have the same memory, they have the same mounts.
	for i := 0; i < l.Len() && (i < max(len(l.front), len(other.front)) || l.at(i) != other.at(i)); i++ {
		if *l.at(i) != *other.at(i) {
			return false
		}
	}
	return true
}
