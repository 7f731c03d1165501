package scenario

import (
	"fmt"
	"io"
	"time"
)

// shownRepeats is how often one statement's timeline shows the same event.
const shownRepeats = 3

// Timeline prints statements, and under each the events that it led to. A nil
// one prints nothing.
type Timeline struct {
	w       io.Writer
	elapsed time.Duration
	counts  map[string]int
	cut     []string // the events that were seen too often to show
}

// NewTimeline returns a timeline that writes to w.
func NewTimeline(w io.Writer) *Timeline { return &Timeline{w: w, counts: map[string]int{}} }

// Statement prints what is about to be done.
func (t *Timeline) Statement(elapsed time.Duration, text string) {
	if t != nil {
		t.Flush()
		t.print(elapsed, Printable(text))
	}
}

// Event prints what has happened. It fits [rig.Config].Log.
func (t *Timeline) Event(elapsed time.Duration, event string) {
	t.elapsed = elapsed
	switch t.counts[event]++; {
	case t.counts[event] <= shownRepeats:
		t.print(elapsed, "    "+event)
	case t.counts[event] == shownRepeats+1:
		t.cut = append(t.cut, event)
	}
}

// Flush sums up the events that were left out.
func (t *Timeline) Flush() {
	if t == nil {
		return
	}
	for _, event := range t.cut {
		t.print(t.elapsed, fmt.Sprintf("    %s (%d more like this)", event, t.counts[event]-shownRepeats))
	}
	clear(t.counts)
	t.cut = nil
}

func (t *Timeline) print(elapsed time.Duration, text string) {
	fmt.Fprintf(t.w, "%12v  %s\n", elapsed.Round(100*time.Millisecond), text)
}
