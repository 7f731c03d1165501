package nodesim

import "slices"

// fault strikes a machine, or the whole cluster, and returns once it is over.
type fault struct {
	name   string
	strike func(*world, *machine)
}

var faults = []fault{
	{"leader-crashes", leaderCrashes},
	{"leader-is-deposed", leaderIsDeposed},
	{"quorum-is-lost", quorumIsLost},
	{"clock-jumps", clockJumps},
	{"restore", restore},
	{"plain-restore", plainRestore},
	{"servers-go-back", serversGoBack},
	{"servers-forget", serversForget},

	{"node-is-cut-off", nodeIsCutOff},
	{"leader-is-unreachable", leaderIsUnreachable},
	{"followers-are-silent", followersAreSilent},

	{"reboot", reboot},
	{"root-disk-is-lost", rootDiskIsLost},
	{"most-nodes-die", mostNodesDie},
	{"machine-is-replaced", machineIsReplaced},
	{"clone", clone},
	{"destroyed-node-returns", destroyedNodeReturns},
	{"destroyed-node-forgets", destroyedNodeForgets},

	{"agent-restarts", agentRestarts},
	{"agent-stays-away", agentStaysAway},
	{"second-agent", secondAgent},
	{"journal-is-lost", journalIsLost},
	{"disk-fills", diskFills},
	{"mount-root-changes", mountRootChanges},
	{"stop-misses-a-child", stopMissesAChild},

	{"mount-vanishes", mountVanishes},
	{"stage-vanishes", stageVanishes},
	{"mounts-are-covered", mountsAreCovered},
	{"mount-dies", mountDies},
	{"mount-turns-read-only", mountTurnsReadOnly},
	{"mount-hangs", mountHangs},

	{"calls-fail", callsFail},
	{"calls-land-late", callsLandLate},
	{"plugin-restarts", pluginRestarts},
	{"plugin-is-refused", pluginIsRefused},
	{"plugin-makes-links", pluginMakesLinks},
	{"stray-attachment", strayAttachment},

	{"operator-is-slow", operatorIsSlow},
	{"deletion-comes-late", deletionComesLate},
}

// clashes are the faults that no history draws together.
var clashes = map[string][]string{
	// An agent with a new directory joins whichever cluster it finds, and cannot tell that this one has lost its memory.
	"servers-forget": {"root-disk-is-lost", "machine-is-replaced", "clone", "destroyed-node-forgets", "second-agent", "journal-is-lost"},
	// Once journal, records and flags have all forgotten a mount root, nothing says where to look.
	"mount-root-changes": {"destroyed-node-forgets"},
}

func clash(a, b string) bool { return slices.Contains(clashes[a], b) || slices.Contains(clashes[b], a) }
