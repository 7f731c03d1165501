// Command bench measures volclaim against baselines taken in the same run. The
// method is in docs/performance.md.
//
//	go run ./internal/bench [-quick] [-json]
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
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
)

// sizes is how much work a run does.
type sizes struct {
	rounds, samples int // of the rows on raft
	burst           int // plans per round of throughput
	volumes, nodes  int // of the large store; the small one has a tenth
	crowd           int // other claims on the crowded volume; likewise
	fleet           int // nodes to rank
	stormNodes      int
}

var (
	full  = sizes{rounds: 9, samples: 200, burst: 6400, volumes: 100_000, nodes: 5000, crowd: 10_000, fleet: 5000, stormNodes: 1000}
	quick = sizes{rounds: 5, samples: 80, burst: 1920, volumes: 10_000, nodes: 500, crowd: 2000, fleet: 5000, stormNodes: 100}
)

// row is one figure. One without a target is there to explain another.
type row struct {
	name   string
	value  float64
	target string
	detail string
}

type report struct{ rows []row }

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
	small := flag.Bool("quick", false, "use smaller sizes, and finish within 40 seconds")
	asJSON := flag.Bool("json", false, "print one JSON object, with a number for each name")
	only := flag.String("only", "raft,storm,feasibility,growth", "the groups of rows to measure")
	profile := flag.String("cpuprofile", "", "write a CPU profile to this `file`")
	flag.Parse()
	size := full
	if *small {
		size = quick
	}
	if *profile != "" {
		check(pprof.StartCPUProfile(must(os.Create(*profile))))
		defer pprof.StopCPUProfile()
	}
	check(measure(size, strings.Split(*only, ",")).print(os.Stdout, *asJSON))
}

func measure(size sizes, groups []string) *report {
	all := map[string]func(*report, sizes){
		"raft": measureRaft, "storm": measureStorm, "feasibility": measureFeasibility, "growth": measureGrowth,
	}
	r := new(report)
	for _, name := range groups {
		if all[name] == nil {
			check(fmt.Errorf("there is no group %q: choose from raft, storm, feasibility and growth", name))
		}
		all[name](r, size)
		debug.FreeOSMemory() // so that no group pays for the one before
	}
	return r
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

func timed(f func()) time.Duration {
	began := time.Now()
	f()
	return time.Since(began)
}

func median[T time.Duration | float64](values []T) T {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

func mean(all []time.Duration) (sum time.Duration) {
	for _, d := range all {
		sum += d
	}
	return sum / time.Duration(len(all))
}

func sample(n int, take func(i int) time.Duration) []time.Duration {
	all := make([]time.Duration, n)
	for i := range all {
		all[i] = take(i)
	}
	return all
}

// pairs holds measurements that were taken in turn with their baselines.
type pairs struct{ ours, base []time.Duration }

func (p *pairs) add(ours, base time.Duration) {
	p.ours, p.base = append(p.ours, ours), append(p.base, base)
}

// ratio is the median of the ratios, so that a slow spell hits both sides alike.
func (p *pairs) ratio() float64 {
	ratios := make([]float64, len(p.ours))
	for i := range ratios {
		ratios[i] = float64(p.ours[i]) / float64(p.base[i])
	}
	return median(ratios)
}

func (p *pairs) String() string { return short(median(p.ours)) + " ÷ " + short(median(p.base)) }

// short keeps three digits.
func short(d time.Duration) string {
	return d.Round(time.Duration(math.Pow10(max(0, len(strconv.Itoa(int(d)))-3)))).String()
}
