package scenario

import (
	"fmt"
	"io"
	"time"
)

// shownRepeats is how often one statement's timeline shows the same event.
const shownRepeats = 3

// Line is a line of a timeline. Its text is safe to print.
type Line struct {
	Elapsed time.Duration
	Text    string

	// Event says that it is something that happened, and not a statement.
	Event bool
}

// Timeline prints statements, and under each the events that it led to. A nil
// one prints nothing.
type Timeline struct {
	emit    func(Line)
	elapsed time.Duration
	counts  map[string]int
	cut     []string // the events that were seen too often to show
}

// NewTimeline returns a timeline that writes to w.
func NewTimeline(w io.Writer) *Timeline {
	return NewTimelineFunc(func(l Line) {
		if l.Event {
			l.Text = "    " + l.Text
		}
		fmt.Fprintf(w, "%12v  %s\n", l.Elapsed.Round(100*time.Millisecond), l.Text)
	})
}

// NewTimelineFunc returns a timeline that hands each line to emit.
func NewTimelineFunc(emit func(Line)) *Timeline {
	return &Timeline{emit: emit, counts: map[string]int{}}
}

// Statement prints what is about to be done.
func (t *Timeline) Statement(elapsed time.Duration, text string) {
	if t != nil {
		t.Flush()
		t.emit(Line{Elapsed: elapsed, Text: Printable(text)})
	}
}

// Event prints what has happened. It fits [rig.Config].Log.
func (t *Timeline) Event(elapsed time.Duration, event string) {
	t.elapsed = elapsed
	t.counts[event]++
	switch {
	case t.counts[event] <= shownRepeats:
		t.emit(Line{Elapsed: elapsed, Text: Printable(event), Event: true})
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
		text := fmt.Sprintf("%s (%d more like this)", Printable(event), t.counts[event]-shownRepeats)
		t.emit(Line{Elapsed: t.elapsed, Text: text, Event: true})
	}
	clear(t.counts)
	t.cut = nil
}
