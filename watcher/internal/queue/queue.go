// Package queue hands out work by key. It reads no clock, and is safe for
// concurrent use.
package queue

import (
	"container/heap"
	"container/list"
	"sync"
	"time"
)

// Queue collapses duplicates and gives a key to one worker at a time. A key
// that is added while a worker has it is handed out again afterwards.
type Queue[K comparable] struct {
	mu     sync.Mutex
	ready  list.List
	items  map[K]*item[K]
	timers timers[K]
	serial uint64
	signal chan struct{}
}

type item[K comparable] struct {
	key   K
	place *list.Element // set while in ready
	busy  bool          // a worker has it
	again bool          // added while busy

	at     time.Time
	serial uint64 // breaks ties between timers
	timer  int    // index in timers, or -1
}

// New returns an empty queue.
func New[K comparable]() *Queue[K] {
	return &Queue[K]{items: map[K]*item[K]{}, signal: make(chan struct{}, 1)}
}

// Signal delivers a value when Pull may have something new to say.
func (q *Queue[K]) Signal() <-chan struct{} { return q.signal }

// Add makes keys ready, behind those that are.
func (q *Queue[K]) Add(keys ...K) {
	defer q.lock()()
	for _, k := range keys {
		q.enqueue(q.item(k))
	}
}

// AddFirst makes a key ready, ahead of all others.
func (q *Queue[K]) AddFirst(k K) {
	defer q.lock()()
	it := q.item(k)
	q.enqueue(it)
	if it.place != nil {
		q.ready.MoveToFront(it.place)
	}
}

// AddAt makes a key ready at a time, in place of any time set before. Pulling
// the key earlier cancels that.
func (q *Queue[K]) AddAt(k K, at time.Time) {
	defer q.lock()()
	it := q.item(k)
	q.cancel(it)
	q.serial++
	it.at, it.serial = at, q.serial
	heap.Push(&q.timers, it)
}

// Pull returns a ready key, which is the caller's until Done. With none, next
// is when a key becomes ready by itself, or zero.
func (q *Queue[K]) Pull(now time.Time) (k K, ok bool, next time.Time) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for len(q.timers) > 0 && !q.timers[0].at.After(now) {
		q.enqueue(heap.Pop(&q.timers).(*item[K]))
	}
	if front := q.ready.Front(); front != nil {
		it := q.ready.Remove(front).(*item[K])
		it.place, it.busy = nil, true
		q.cancel(it)
		return it.key, true, next
	}
	if len(q.timers) > 0 {
		next = q.timers[0].at
	}
	return k, false, next
}

// Done hands a pulled key back.
func (q *Queue[K]) Done(k K) {
	defer q.lock()()
	it := q.items[k]
	again := it.again
	it.busy, it.again = false, false
	if again {
		q.enqueue(it)
	} else if it.timer < 0 {
		delete(q.items, k)
	}
}

// Busy reports whether a key was pulled and not handed back.
func (q *Queue[K]) Busy(k K) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	it := q.items[k]
	return it != nil && it.busy
}

// Count returns how many of the keys that are ready, busy or waiting for their
// time match.
func (q *Queue[K]) Count(match func(K) bool) (n int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for k := range q.items {
		if match(k) {
			n++
		}
	}
	return n
}

// lock returns the function that unlocks and signals.
func (q *Queue[K]) lock() func() {
	q.mu.Lock()
	return q.unlock
}

func (q *Queue[K]) unlock() {
	q.mu.Unlock()
	select {
	case q.signal <- struct{}{}:
	default:
	}
}

func (q *Queue[K]) item(k K) *item[K] {
	it := q.items[k]
	if it == nil {
		it = &item[K]{key: k, timer: -1}
		q.items[k] = it
	}
	return it
}

func (q *Queue[K]) enqueue(it *item[K]) {
	switch {
	case it.busy:
		it.again = true
	case it.place == nil:
		it.place = q.ready.PushBack(it)
	}
}

func (q *Queue[K]) cancel(it *item[K]) {
	if it.timer >= 0 {
		heap.Remove(&q.timers, it.timer)
	}
}

// timers implements [heap.Interface].
type timers[K comparable] []*item[K]

func (t timers[K]) Len() int { return len(t) }

func (t timers[K]) Less(i, j int) bool {
	if order := t[i].at.Compare(t[j].at); order != 0 {
		return order < 0
	}
	return t[i].serial < t[j].serial
}

func (t timers[K]) Swap(i, j int) {
	t[i], t[j] = t[j], t[i]
	t[i].timer, t[j].timer = i, j
}

func (t *timers[K]) Push(x any) {
	it := x.(*item[K])
	it.timer = len(*t)
	*t = append(*t, it)
}

func (t *timers[K]) Pop() any {
	last := len(*t) - 1
	it := (*t)[last]
	(*t)[last], *t, it.timer = nil, (*t)[:last], -1
	return it
}
