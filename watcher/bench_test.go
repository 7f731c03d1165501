package watcher

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/fsm"
	"github.com/volclaim/volclaim/structs"
)

// BenchmarkShapes measures the watcher, with the store's part, in shapes of cluster
// that invite quadratic time. A claim should cost about the same at both sizes.
func BenchmarkShapes(b *testing.B) {
	for _, shape := range []struct {
		name    string
		prepare func(h *host, n int, drain func()) (each func(i int))
	}{
		{"a down node with many volumes", func(h *host, n int, drain func()) func(int) {
			h.placeMany(n, func(i int) (string, string, string) { return "p", fmt.Sprint("v", i), "n" })
			drain()
			h.commit(structs.SetPolicy{FenceAfter: settle}, structs.UpsertNode{ID: "n", Down: true})
			return func(i int) { h.end(fmt.Sprint("v", i, "@n")) }
		}},
		{"a down node with many claims of one volume", func(h *host, n int, drain func()) func(int) {
			h.place("p", "v", "n")
			for i := range n {
				h.commit(structs.UpsertAllocation{ID: fmt.Sprint(i), Node: "n"}, structs.Claim{Allocation: fmt.Sprint(i), Volume: structs.VolumeRequest{ID: "v"}})
			}
			drain()
			h.commit(structs.SetPolicy{FenceAfter: settle}, structs.UpsertNode{ID: "n", Down: true})
			return func(i int) { h.end(fmt.Sprint(i)) }
		}},
		{"a controller on every node", func(h *host, n int, _ func()) func(int) {
			h.place("p", "v", "n")
			for i := range n {
				node := fmt.Sprint("n", i)
				h.commit(structs.UpsertNode{ID: node}, structs.UpsertController{Plugin: "p", ID: node, Node: node, Healthy: true},
					structs.UpsertNodePlugin{Plugin: "p", Node: node, ExternalNodeID: node, Healthy: true})
			}
			return func(i int) { h.commit(claimOn("v", fmt.Sprint("n", i))) }
		}},
	} {
		for _, n := range []int{200, 2000} {
			b.Run(fmt.Sprint(shape.name, "/", n), func(b *testing.B) {
				for b.Loop() {
					b.StopTimer()
					h := &host{t: b, machine: fsm.New()}
					h.commit(structs.RaiseFormat{Level: 2})
					w, err := Start(b.Context(), h.config(healthy))
					require.NoError(b, err)
					drain := func() {
						for job, _, _ := w.Pull(); job != nil; job, _, _ = w.Pull() {
							job()
						}
					}
					each := shape.prepare(h, n, drain)
					b.StartTimer()
					for i := range n {
						each(i)
						drain()
					}
				}
				b.ReportMetric(float64(b.Elapsed())/float64(b.N*n), "ns/claim")
			})
		}
	}
}
