package demo

import (
	"fmt"
	"io"
	"strings"
	"sync"
	"time"
)

// textWidth keeps a line within 100 columns.
const textWidth = 80

// timeline prints who did what, and when. Storage speaks from the watcher's goroutines.
type timeline struct {
	mu    sync.Mutex
	out   io.Writer
	began time.Time
}

func (t *timeline) heading(n int, title string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if n > 1 {
		fmt.Fprintln(t.out)
	}
	fmt.Fprintf(t.out, "%d. %s\n", n, title)
}

func (t *timeline) say(who, format string, args ...any) {
	t.mu.Lock()
	defer t.mu.Unlock()
	margin := fmt.Sprintf("%7.2fs  %-9s ", time.Since(t.began).Seconds(), who)
	for paragraph := range strings.Lines(fmt.Sprintf(format, args...)) {
		for _, line := range wrap(paragraph) {
			fmt.Fprintln(t.out, margin+line)
			margin = strings.Repeat(" ", len(margin))
		}
	}
}

// wrap breaks a paragraph between words. An indented one hangs, so that its
// lines are not taken for the next item of its list.
func wrap(paragraph string) (lines []string) {
	indent := paragraph[:len(paragraph)-len(strings.TrimLeft(paragraph, " "))]
	hanging := indent
	if indent != "" {
		hanging += "  "
	}
	for _, word := range strings.Fields(paragraph) {
		switch last := len(lines) - 1; {
		case last < 0:
			lines = append(lines, indent+word)
		case len(lines[last])+1+len(word) > textWidth:
			lines = append(lines, hanging+word)
		default:
			lines[last] += " " + word
		}
	}
	return lines
}
