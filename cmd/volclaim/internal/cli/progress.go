package cli

import (
	"fmt"
	"io"
	"os"
	"strings"
	"time"
	"unicode/utf8"
)

// ProgressBar draws on one line of a terminal. A nil one draws nothing.
type ProgressBar struct {
	terminal io.Writer
	now      func() time.Time
	due      time.Time // of the next drawing
	width    int       // of what is on the screen
}

// newProgressBar returns nil unless w is a terminal.
func newProgressBar(w io.Writer) *ProgressBar {
	file, ok := w.(*os.File)
	if !ok {
		return nil
	}
	if info, err := file.Stat(); err != nil || info.Mode()&os.ModeCharDevice == 0 {
		return nil
	}
	return startProgressBar(w, time.Now)
}

// startProgressBar returns a bar that short work never gets to see.
func startProgressBar(terminal io.Writer, now func() time.Time) *ProgressBar {
	return &ProgressBar{terminal: terminal, now: now, due: now().Add(500 * time.Millisecond)}
}

// Update draws how much of a task is done.
func (b *ProgressBar) Update(task string, done, total uint64) {
	if b == nil || total == 0 || b.now().Before(b.due) {
		return
	}
	const cells = 30
	part := min(float64(done)/float64(total), 1)
	line := fmt.Sprintf("reading the %-8s [%-*s] %3.0f%%", task, cells, strings.Repeat("=", int(part*cells)), 100*part)
	fmt.Fprint(b.terminal, "\r", line)
	b.due, b.width = b.now().Add(100*time.Millisecond), len(line)
}

// Clear erases what was drawn.
func (b *ProgressBar) Clear() {
	if b != nil && b.width > 0 {
		fmt.Fprint(b.terminal, "\r", strings.Repeat(" ", b.width), "\r")
		b.width = 0
	}
}

// Say draws a line of text in place of the bar, for work whose end is not known.
func (b *ProgressBar) Say(text string) {
	if b == nil || b.now().Before(b.due) {
		return
	}
	b.Clear()
	line := fmt.Sprintf("%.79s", Visible(text)) // A line that wraps could not be cleared.
	fmt.Fprint(b.terminal, line)
	b.due, b.width = b.now().Add(100*time.Millisecond), utf8.RuneCountInString(line)
}
