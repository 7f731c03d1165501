package sim

// Theme is a group of moves that a history has all of, or none.
type Theme string

// The themes.
const (
	Claims       Theme = "claims"
	Drift        Theme = "drift"
	Corrections  Theme = "corrections"
	Machines     Theme = "machines"
	Operators    Theme = "operators"
	Restores     Theme = "restores"
	Provisioning Theme = "provisioning"
	Clocks       Theme = "clocks"
	Reports      Theme = "reports"
	Decisions    Theme = "decisions"
)

// optionalThemes are those that only some histories have.
var optionalThemes = []Theme{Drift, Corrections, Machines, Operators, Restores, Provisioning, Clocks, Reports, Decisions}

// move is a kind of step, and how likely it is in an ordinary history. A step is
// one line, several that belong together, or none if the move does not fit now.
type move struct {
	weight int
	step   func(*generator) string
}

var moves = map[Theme][]move{
	Claims: {
		{8, func(g *generator) string { return "place " + g.placement() + g.maybe(3, " replaces="+g.allocation()) }},
		{30, (*generator).advance},
		{3, (*generator).adopt},
		{3, func(g *generator) string { return "stop " + g.allocation() }},
		{7, func(g *generator) string { return "exit " + g.allocation() }},
		{4, func(g *generator) string { return "lose " + g.allocation() }},
		{6, func(g *generator) string { return "gc " + g.allocation() }},
		{1, func(g *generator) string { return "touch " + g.allocation() }},
		{2, func(g *generator) string {
			return "unpublish " + g.allocation() + " " + g.pick(g.volumes...) + g.maybe(2, " unmounted")
		}},

		{4, func(g *generator) string { return g.node(g.pick(g.nodes...)) }},
		{5, func(g *generator) string { return "node-down " + g.pick(g.nodes...) }},
		{5, func(g *generator) string { return "node-up " + g.pick(g.nodes...) }},
		{1, func(g *generator) string { return "node-drain " + g.pick(g.nodes...) }},
		{2, func(g *generator) string { return "node-fence " + g.pick(g.nodes...) }},
		{2, func(g *generator) string { return "node-gc " + g.pick(g.nodes...) + g.maybe(2, " unconfirmed") }},
		{3, func(g *generator) string { return "node-reboot " + g.pick(g.nodes...) }},

		{2, func(g *generator) string { return g.pick("plugin-down ", "plugin-stop ") + g.instance() }},
		{4, func(g *generator) string { return "plugin-up " + g.instance() }},
		{1, func(*generator) string { return "plugin-gc" }},

		{3, func(g *generator) string { return g.volume(g.pick(g.volumes...)) }},
		{1, func(g *generator) string { return g.pick("pause ", "resume ", "resume ") + g.pick(g.volumes...) }},
		{2, func(g *generator) string { return "deregister " + g.pick(g.volumes...) + g.maybe(2, " force") }},
		{4, (*generator).forceRelease},
		{1, (*generator).policy},

		{10, (*generator).fault},
		{2, func(g *generator) string {
			return "fail commit how=" + g.pick("error", "unacknowledged", "late:"+g.delay(), "twice:0s", "twice:"+g.delay()) + g.times()
		}},
		{2, func(g *generator) string { // a decision that commits again when the world has moved on
			return "fail commit times=1 how=twice:" + g.delay() + "\n" + g.pick(g.forceRelease(), "node-fence "+g.pick(g.nodes...))
		}},
		{2, func(g *generator) string {
			return "sync" + g.maybe(2, " without-allocations="+g.allocation()) + g.maybe(3, " without-nodes="+g.pick(g.nodes...))
		}},
		{2, func(*generator) string { return "heal" }},
		{3, func(g *generator) string { return g.pick("failover", "failover abrupt", "restart") }},
		{8, func(*generator) string { return "run" }},
		{12, func(g *generator) string { return "wait " + g.pick("1s", "10s", "30s", "1m", "2m", "3m", "7m") }},
	},

	Drift: {
		{3, func(g *generator) string { return "storage-detach " + g.site() }},
		{3, func(g *generator) string {
			return "storage-attach " + g.pick(g.volumes...) + " node=" + g.pick(g.nodes...)
		}},
		{2, func(g *generator) string { return "storage-unmount " + g.site() }},
		{3, func(g *generator) string { return "storage-damage " + g.site() }},
		{2, func(g *generator) string { return "node-reboot " + g.pick(g.nodes...) + " detached" }},
		{3, func(g *generator) string { return "repair " + g.site() }},
		{3, func(g *generator) string {
			return "detach-stray " + g.pick(g.site(), g.pick(g.volumes...)+" node="+g.pick(g.nodes...))
		}},
		{1, func(g *generator) string {
			return "fail attach how=not-found" + g.times() + "\nfail detach how=not-found" + g.times()
		}},
		{2, func(g *generator) string { return "wait " + g.pick("12m", "25m", "65m") }},
	},

	Corrections: {
		{6, (*generator).correctVolume},
		{3, func(g *generator) string {
			return "fail " + g.pick("attach", "stage", "mount", "detach") + g.pick(" flags=f1", " flags=f2", " secret=s1") + g.maybe(3, " how=partial")
		}},
		{2, func(g *generator) string { return g.nodeOn(g.pick(g.nodes...), g.newMachine()) }},
		{1, (*generator).upgradePlugin},
		{1, func(g *generator) string { return "settle-time " + g.pick(g.plugins...) + " " + g.pick("0s", "5m") }},
	},

	Machines: {
		{5, (*generator).replaceNode},
		{2, (*generator).rejoin},
		{2, func(g *generator) string { return "node-fence " + g.pick(g.nodes...) }},
		{2, func(g *generator) string { // a fence that the node's return can overtake
			return "policy fence-after=30s\nfail fence times=1 how=" + g.pick("slow:", "tardy:", "late:", "orphan:") + g.delay()
		}},
	},

	Operators: {
		{2, func(*generator) string { return "maintenance on" }},
		{4, func(*generator) string { return "maintenance off" }},
		{6, func(g *generator) string { return "remedy pick=" + g.pick("0", "1", "2", "3", "4", "5") }},
	},

	Restores: {
		{4, (*generator).backup},
		{3, (*generator).restore},
	},

	Provisioning: {
		{6, func(g *generator) string { return g.create(g.pick(g.volumes...)) }},
		{5, func(g *generator) string { return "delete " + g.pick(g.volumes...) + g.maybe(2, " registered") }},
		{4, func(g *generator) string {
			return "expand " + g.pick(g.volumes...) + " size=" + g.pick("2", "3", "5", "8")
		}},
		{4, atLevel3((*generator).modify)},
		{2, atLevel3(func(g *generator) string { return "fail modify" + g.how() })},
		{1, atLevel3(func(g *generator) string {
			return "call-timeout " + g.pick(g.plugins...) + " " + g.pick("0s", "30s", "4m")
		})},
		{6, func(g *generator) string { return "snapshot " + g.snapshot() + " volume=" + g.pick(g.volumes...) }},
		{3, func(g *generator) string {
			return "class c1 size=" + g.pick("1", "2") + " modes=" + g.mode() + g.maybe(4, " plugin="+g.pick(g.plugins...))
		}},
		{1, func(*generator) string { return "delete-class c1" }},
		{5, func(g *generator) string { return "place " + g.placement() + " class=c1" }},
		{8, (*generator).rollback},
		{3, func(g *generator) string {
			return g.pick("rename ", "swap ") + g.pick(g.volumes...) + " " + g.pick(g.volumes...)
		}},
		{1, func(g *generator) string {
			return "label set=job:db " + g.pick("volume="+g.pick(g.volumes...), "snapshot="+g.snapshot(), "allocation="+g.allocation())
		}},
		{2, func(g *generator) string { return "delete-snapshot " + g.snapshot() }},
		{6, func(g *generator) string {
			call := g.pick("create", "create", "delete", "expand", "node-expand", "snapshot", "delete-snapshot")
			return "fail " + call + g.how() + g.maybe(6, " volume="+g.pick(g.volumes...))
		}},
	},

	Reports: {
		{6, atLevel3((*generator).unknownMount)},
		{2, atLevel3(func(g *generator) string { return g.report(g.pick(g.nodes...)) })},
		{2, atLevel3(func(g *generator) string { return "give-up " + g.pick(g.volumes...) + " node=" + g.pick(g.nodes...) })},
		{2, atLevel3(func(g *generator) string {
			return "mount-problem " + g.allocation() + " " + g.pick(g.volumes...) + g.maybe(3, " over")
		})},
	},

	Decisions: {
		{3, atLevel3(func(*generator) string { return "look" })},
		{6, atLevel3((*generator).lateDecision)},
	},

	Clocks: {
		{4, (*generator).clockStep},
	},
}

// atLevel3 holds a move back until the level has been raised. Level 2 would refuse
// it, or is known not to keep its promises under it.
func atLevel3(step func(*generator) string) func(*generator) string {
	return func(g *generator) string {
		if g.rig.Snapshot().FormatLevel() < 3 {
			return ""
		}
		return step(g)
	}
}
