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
	assert.Empty(t, q.items)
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
