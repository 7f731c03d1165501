package watcher

import (
	"context"
	"log/slog"
	"regexp"
	"slices"
	"sync"
	"time"

	"github.com/volclaim/volclaim/structs"
)

const (
	summaryInterval = time.Minute

	// In each interval a plugin gets so many lines for single calls, and so many
	// summaries of the rest. Further causes share one more.
	singleLines  = 10
	summaryLines = 8
)

// event is a call that failed, or that succeeded after failing.
type event struct {
	message   string
	recovered bool
	plugin    string
	call      structs.Call
	cause     string
	details   []any // the attributes of a line of its own
}

func (e event) level() slog.Level {
	if e.recovered {
		return slog.LevelInfo
	}
	return slog.LevelWarn
}

// failureLog keeps an outage from flooding the log. A few failures are logged one
// by one. Many are counted, and summed up for each plugin and cause.
type failureLog struct {
	logger *slog.Logger

	mu        sync.Mutex
	budgets   map[string]lineBudget // by plugin
	summaries []summary             // in the order of their first events
}

type lineBudget struct {
	renewed time.Time
	used    int
}

type summary struct {
	example event
	pattern string // of the cause
	count   int
}

// identifiers matches the words that tell one call's error from another's with the
// same cause: those that are quoted, or have a digit or a slash.
var identifiers = regexp.MustCompile(`"[^"]*"|\S*[\d/]\S*`)

func (w *Watcher) logFailure(e event) {
	now := w.clock.now().steady
	single, first := w.failures.add(e, now)
	if single {
		w.cfg.Logger.Log(context.Background(), e.level(), e.message, e.details...)
	}
	if first {
		w.queue.AddAt(key{kind: summaryKind}, now.Add(summaryInterval))
	}
}

// add reports whether e gets a line of its own, or else whether it is the first
// that waits to be summed up.
func (l *failureLog) add(e event, now time.Time) (single, first bool) {
	pattern := identifiers.ReplaceAllString(e.cause, "*")
	l.mu.Lock()
	defer l.mu.Unlock()
	budget := l.budgets[e.plugin]
	if now.Sub(budget.renewed) >= summaryInterval {
		budget = lineBudget{renewed: now}
	}
	budget.used++
	put(&l.budgets, e.plugin, budget)
	if budget.used <= singleLines {
		return true, false
	}

	find := func() int {
		return slices.IndexFunc(l.summaries, func(s summary) bool {
			return s.pattern == pattern && s.example.plugin == e.plugin && s.example.call == e.call && s.example.message == e.message
		})
	}
	if find() < 0 && l.summariesOf(e.plugin) >= summaryLines {
		pattern, e.call = "various", ""
	}
	if i := find(); i >= 0 {
		l.summaries[i].count++
		return false, false
	}
	l.summaries = append(l.summaries, summary{e, pattern, 1})
	return false, len(l.summaries) == 1
}

func (l *failureLog) summariesOf(plugin string) (n int) {
	for _, s := range l.summaries {
		if s.example.plugin == plugin {
			n++
		}
	}
	return n
}

// flush logs the summaries.
func (l *failureLog) flush() {
	l.mu.Lock()
	summaries := l.summaries
	l.summaries = nil
	l.mu.Unlock()
	for _, s := range summaries {
		e := s.example
		l.logger.Log(context.Background(), e.level(), e.message+", again and again",
			"plugin", e.plugin, "times", s.count, "cause", s.pattern, slog.Group("example", e.details...))
	}
}
