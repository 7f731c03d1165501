package queue

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

var noon = time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)

func pullAll(q *Queue[string], now time.Time) (keys []string, next time.Time) {
	for {
		k, ok, next := q.Pull(now)
		if !ok {
			return keys, next
		}
		keys = append(keys, k)
	}
}

func TestDuplicatesCollapseAndAKeyHasOneWorker(t *testing.T) {
	q := New[string]()
	q.Add("a", "b", "a")
	q.AddFirst("c")
	keys, _ := pullAll(q, noon)
	assert.Equal(t, []string{"c", "a", "b"}, keys)

	q.Add("a", "a")
	keys, _ = pullAll(q, noon)
	assert.Empty(t, keys)
	assert.True(t, q.Busy("a"))

	q.Done("a")
	q.Done("b")
	q.Done("c")
	keys, _ = pullAll(q, noon)
	assert.Equal(t, []string{"a"}, keys)
	q.Done("a")
	assert.Zero(t, q.Len())
}

func TestTimers(t *testing.T) {
	q := New[string]()
	q.AddAt("moved", noon.Add(time.Hour))
	q.AddAt("first", noon.Add(time.Minute))
	q.AddAt("moved", noon.Add(time.Minute))
	q.AddAt("early", noon.Add(time.Second))
	q.Add("early")
	keys, next := pullAll(q, noon)
	assert.Equal(t, []string{"early"}, keys)
	assert.Equal(t, noon.Add(time.Minute), next, "pulling a key cancels its timer")

	keys, next = pullAll(q, next)
	assert.Equal(t, []string{"first", "moved"}, keys)
	assert.Zero(t, next)
}

func TestGatesKeepALineAndLoseNobody(t *testing.T) {
	var g Gates[string]
	narrow, wide := Gate{Kind: "narrow", Width: 1}, Gate{Kind: "wide", Width: 2}
	both := []Gate{wide, narrow}
	assert.True(t, g.Enter("a", both))
	for _, k := range []string{"b", "c", "b", "d"} {
		assert.False(t, g.Enter(k, both))
	}
	assert.True(t, g.Enter("e", []Gate{wide}), "those in line hold no other gate")
	assert.Equal(t, 3, g.Waiting())

	g.Leave([]Gate{wide})
	g.Leave(both)
	for _, want := range []string{"b", "c"} { // b has no use for its turn
		k, _ := g.Next()
		assert.Equal(t, want, k)
	}
	assert.True(t, g.Enter("c", both))
	_, ok := g.Next()
	assert.False(t, ok)

	g.Leave(both)
	k, _ := g.Next()
	assert.Equal(t, "d", k)
	g.Next()
	assert.Empty(t, g.gates)
}
