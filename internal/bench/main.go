// Command bench measures volclaim against baselines taken in the same run. The
// method is in docs/performance.md.
//
//	go run ./internal/bench [-quick] [-huge] [-json] [-only NAME,…]
package main

import (
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"math"
	"os"
	"runtime/debug"
	"runtime/pprof"
	"slices"
	"strings"
	"text/tabwriter"
	"time"
)

// sizes is how much work a run does.
type sizes struct {
	rounds, samples int           // of the rows that time one thing at a time
	loadRounds      int           // of the rows under load
	burst           int           // plans or lives in such a round
	steady          time.Duration // how long a steady load lasts
	volumes, nodes  int           // of the large store; the small one has a tenth
	crowd           int           // other claims on the crowded volume; likewise
	shape           int           // the larger size of each shape; likewise
	fleet           int           // nodes to rank
	stormNodes      int
	agentMounts     int // on one agent; the smaller run has a tenth
	agents          int // in an election; likewise
	huge            bool
}

var (
	full = sizes{
		rounds: 9, samples: 200, loadRounds: 5, burst: 6400, steady: 4 * time.Second,
		volumes: 100_000, nodes: 5000, crowd: 10_000, shape: 10_000, fleet: 5000, stormNodes: 1000, agentMounts: 1000, agents: 5000,
	}
	quick = sizes{
		rounds: 5, samples: 80, loadRounds: 1, burst: 1920, steady: time.Second,
		volumes: 10_000, nodes: 500, crowd: 2000, shape: 1000, fleet: 5000, stormNodes: 100, agentMounts: 200, agents: 300,
	}
)

// group is rows that share their set-up.
type group struct {
	name    string
	measure func(*report, sizes)
	rows    []string
}

var groups = []group{
	{"raft", measureRaft, []string{
		"claim_latency", "claim_latency_mean", "mount_latency", "release_latency", "entries_per_life",
		"claim_throughput", "life_throughput", "claim_lives_per_second", "mount_latency_p99",
	}},
	{"storm", measureStorm, []string{"storm_pause"}},
	{"feasibility", measureFeasibility, []string{"feasibility", "feasibility_distinct"}},
	{"growth", measureGrowth, []string{
		"growth", "growth_claim", "growth_release", "growth_verdict", "growth_crowded_claim", "growth_new_leader",
		"idle_volume_bytes", "claimed_volume_bytes",
		"growth_snapshot", "growth_restore", "snapshot_seconds", "restore_seconds", "restore_cost",
	}},
	{"shapes", measureShapes, append(shapeNames(), "growth_shapes")},
	{"readers", measureReaders, append(readerNames(), "blocked_readers")},
	{"csi", measureCSI, []string{"csi_call"}},
	{"agent", measureAgent, []string{"agent_mount_latency", "agent_release_latency", "agent_growth", "agent_growth_release"}},
	{"election", measureElection, []string{"election_growth", "election_lease"}},
}

// row is one figure. One without a target is there to explain another.
type row struct {
	name   string
	value  float64
	target string
	detail string
}

type report struct {
	wanted []string // the names of the rows to measure
	rows   []row
}

// wants reports whether any of the rows is to be measured.
func (r *report) wants(names ...string) bool {
	return slices.ContainsFunc(names, func(name string) bool { return slices.Contains(r.wanted, name) })
}

func (r *report) add(name string, value float64, target, format string, args ...any) {
	r.rows = append(r.rows, row{name, math.Round(value*1000) / 1000, target, fmt.Sprintf(format, args...)})
}

func (r *report) print(w io.Writer, asJSON bool) error {
	if asJSON {
		values := map[string]float64{}
		for _, row := range r.rows {
			values[row.name] = row.value
		}
		return json.NewEncoder(w).Encode(values)
	}
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "name\tmeasured\ttarget\tfrom")
	for _, row := range r.rows {
		fmt.Fprintf(table, "%s\t%g\t%s\t%s\n", row.name, row.value, row.target, row.detail)
	}
	return table.Flush()
}

func main() {
	small := flag.Bool("quick", false, "use smaller sizes, and finish within 50 seconds")
	huge := flag.Bool("huge", false, "measure growth at 1,000,000 volumes against 100,000, which takes about 16 GB")
	asJSON := flag.Bool("json", false, "print one JSON object, with a number for each name")
	only := flag.String("only", "", "measure only these rows or groups of rows, and what comes with them: `names`, with commas between")
	cpuProfile := flag.String("cpuprofile", "", "write a CPU profile to this `file`")
	flag.Parse()
	if flag.NArg() > 0 {
		check(fmt.Errorf("unexpected argument %q: name rows with -only", flag.Arg(0)))
	}
	size := full
	if *small {
		size = quick
	}
	if *huge {
		size.volumes, size.nodes, size.huge = 1_000_000, 50_000, true
	}
	r := &report{wanted: must(selectRows(*only))}
	if serveAsChild(r.wanted) {
		return
	}
	if *cpuProfile != "" {
		check(pprof.StartCPUProfile(must(os.Create(*cpuProfile))))
		defer pprof.StopCPUProfile()
	}
	for _, g := range groups {
		if r.wants(g.rows...) {
			g.measure(r, size)
			debug.FreeOSMemory() // so that no group pays for the one before
		}
	}
	check(r.print(os.Stdout, *asJSON))
}

// selectRows returns the rows that a list of rows and groups names, or all if it
// is empty. A name that is both means the group.
func selectRows(list string) ([]string, error) {
	rowsOf := map[string][]string{}
	var choices strings.Builder
	for _, g := range groups {
		for _, name := range g.rows {
			rowsOf[name] = []string{name}
		}
		rowsOf[g.name], rowsOf[""] = g.rows, append(rowsOf[""], g.rows...)
		fmt.Fprintf(&choices, "\n  %s: %s", g.name, strings.Join(g.rows, " "))
	}
	var rows []string
	for name := range strings.SplitSeq(list, ",") {
		if rowsOf[name] == nil {
			return nil, fmt.Errorf("there is no row or group %q; there are:%s", name, &choices)
		}
		rows = append(rows, rowsOf[name]...)
	}
	return rows, nil
}

// check ends the run on any error: a figure from a run that went wrong is worthless.
func check(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}
