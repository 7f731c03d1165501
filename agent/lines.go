package agent

import "sync"

// lines holds a first-come, first-served line for each key. The zero value is ready to use.
type lines[K comparable] struct {
	mu   sync.Mutex
	last map[K]chan struct{} // closed when the last in line has left
}

// join takes a place at once, without waiting. The caller must call wait, which
// returns when it is its turn, and after that leave.
func (l *lines[K]) join(key K) (wait, leave func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.last == nil {
		l.last = map[K]chan struct{}{}
	}
	ahead, left := l.last[key], make(chan struct{})
	l.last[key] = left
	wait = func() {
		if ahead != nil {
			<-ahead
		}
	}
	leave = func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		close(left)
		if l.last[key] == left {
			delete(l.last, key)
		}
	}
	return wait, leave
}

// inTurn joins a line, and runs do when it is its turn.
func (l *lines[K]) inTurn(key K, do func() error) error {
	wait, leave := l.join(key)
	wait()
	defer leave()
	return do()
}
