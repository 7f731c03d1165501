package main

import (
	"math"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"
)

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

// percentile returns the least value that so many percent of all do not exceed.
func percentile(all []time.Duration, percent int) time.Duration {
	return slices.Sorted(slices.Values(all))[(len(all)*percent+99)/100-1]
}

// together has the callers share n pieces of work.
func together(callers, n int, do func(i int)) {
	var next atomic.Int64
	var all sync.WaitGroup
	for range callers {
		all.Go(func() {
			for i := int(next.Add(1)) - 1; i < n; i = int(next.Add(1)) - 1 {
				do(i)
			}
		})
	}
	all.Wait()
}

// steadily begins n pieces of work, one in each interval, and returns what they
// measured. None waits for an earlier one, so a slow spell does not lower the load.
func steadily(interval time.Duration, n int, do func(i int) time.Duration) []time.Duration {
	measured := make([]time.Duration, n)
	var all sync.WaitGroup
	began := time.Now()
	for i := range n {
		time.Sleep(time.Until(began.Add(time.Duration(i) * interval)))
		all.Go(func() { measured[i] = do(i) })
	}
	all.Wait()
	return measured
}
