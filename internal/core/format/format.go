// Package format names all that differs between format levels.
//
// A level covers behaviour as well as encoding, because servers of two releases
// must reach the same state from the same log. So each rule exists once, and asks
// a predicate of this file where levels differ. A released level's answers never change.
package format

// Level is a cluster's format level.
type Level int

// The levels.
const (
	Level1 Level = 1
	Level2 Level = 2
	Level3 Level = 3
)

// If returns l if a command uses fields that came with l, and otherwise the lowest level.
func (l Level) If(used bool) Level {
	if used {
		return l
	}
	return Level1
}

// StoresCodes reports whether the state holds codes where level 1 holds English
// sentences, whose wording could otherwise never change.
func (l Level) StoresCodes() bool { return l >= Level2 }

// FoldsASCIIOnly reports whether topology keys ignore the case of A to Z only.
// Level 1 uses Go's Unicode tables, which change with Go's releases.
func (l Level) FoldsASCIIOnly() bool { return l >= Level2 }

// KnowsFinishedCalls reports whether a result may say that a failed call is
// finished, that it found nothing, and which controller took it.
func (l Level) KnowsFinishedCalls() bool { return l >= Level2 }

// EndsDeadlinesEarly reports whether a checkpoint may say that a deadline is over.
func (l Level) EndsDeadlinesEarly() bool { return l >= Level2 }

// MendsSteps reports whether confirmed steps are repeated after a reboot and
// beneath a step that keeps failing, and an attachment is rebuilt if that fails too.
func (l Level) MendsSteps() bool { return l >= Level2 }

// AppliesCorrections reports whether a change to a volume, a node or a plugin
// reaches the claims that are not yet mounted.
func (l Level) AppliesCorrections() bool { return l >= Level2 }

// TracksMachines reports whether a site remembers its machine's boot, so that a
// replaced machine and a reboot under a new node ID are noticed.
func (l Level) TracksMachines() bool { return l >= Level2 }

// AdoptsOverPastClaims reports whether an adoption takes over an attachment that
// only past claims use, and replaces its allocation's waiting claim.
func (l Level) AdoptsOverPastClaims() bool { return l >= Level2 }

// RemembersDeletions reports whether a sync knows which nodes and allocations
// were deleted after its lists were made, and says what it skipped.
func (l Level) RemembersDeletions() bool { return l >= Level2 }

// ForcesDeregisteredVolumes reports whether a force-release reaches the leftovers
// of a volume that is no longer registered.
func (l Level) ForcesDeregisteredVolumes() bool { return l >= Level2 }

// Provisions reports whether volumes can be created and deleted, and so note
// when they were added.
func (l Level) Provisions() bool { return l >= Level2 }

// FindingsHoldDisks reports whether a reported mount or a stray attachment keeps
// the claims waiting that could conflict with it.
func (l Level) FindingsHoldDisks() bool { return l >= Level3 }

// ChecksRestores reports whether maintenance lasts until every node and every
// reported mount is accounted for.
func (l Level) ChecksRestores() bool { return l >= Level3 }

// KnowsIdentities reports whether a machine can be told from another that has its
// external IDs, and from its own reboot.
func (l Level) KnowsIdentities() bool { return l >= Level3 }

// ChecksDecisions reports whether one rule holds for every command that rests on someone's
// word: it is stale if what it names was used since, and goes on record if it changes anything.
func (l Level) ChecksDecisions() bool { return l >= Level3 }

// KeepsFences reports whether a node stays fenced until it reboots, or a report
// names the state that said what it had to stop.
func (l Level) KeepsFences() bool { return l >= Level3 }

// RepairsAtOnce reports whether a repair ends the backoff of the calls that have failed.
func (l Level) RepairsAtOnce() bool { return l >= Level3 }

// MendsAtOnce reports whether a result may say that a call has failed for good, which
// has the steps beneath it repeated without further attempts.
func (l Level) MendsAtOnce() bool { return l >= Level3 }

// GuardsEarlierDisks reports whether a create waits after a restore, if the volume may
// have got a disk since the backup under a name that the records lack.
func (l Level) GuardsEarlierDisks() bool { return l >= Level3 }

// AdoptsOverOtherCapabilities reports whether an attachment that an adoption takes over
// becomes that of the adopted claim, read-only or not, whatever it was made as.
func (l Level) AdoptsOverOtherCapabilities() bool { return l >= Level3 }

// TrustsFirstWatcher reports whether a cluster's first watcher takes the intents that
// it finds for untried, and so need not wait for them to settle.
func (l Level) TrustsFirstWatcher() bool { return l >= Level3 }

// CountsSettleTime reports whether a deadline lasts until the watcher says that it is
// over, and not only until its date, and whether calls wait for the settle time after a restore.
func (l Level) CountsSettleTime() bool { return l >= Level3 }

// KnowsLocalDisks reports whether a call about a local disk waits for the controller that
// has it, and a volume whose place is full can be made in another.
func (l Level) KnowsLocalDisks() bool { return l >= Level3 }

// ChecksSizes reports whether a disk is never asked to be smaller than it may be, is grown if
// it was made too small, and has its file system grown only through a writable mount.
func (l Level) ChecksSizes() bool { return l >= Level3 }

// NamesAsKubernetes reports whether disks and snapshots get names of the shape that
// Kubernetes gives. Some plugins delete no others.
func (l Level) NamesAsKubernetes() bool { return l >= Level3 }

// DatesSnapshots reports whether a snapshot notes when it was taken.
func (l Level) DatesSnapshots() bool { return l >= Level3 }

// WaitsForCopies reports whether a call that copies data has a longer timeout than others, and
// a settle time to match.
func (l Level) WaitsForCopies() bool { return l >= Level3 }
