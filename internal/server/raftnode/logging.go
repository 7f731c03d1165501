package raftnode

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
)

const (
	maxLogStep = 5 * time.Minute
	// forgetAfter is the silence after which a failure counts as over.
	forgetAfter = 10 * time.Minute
	// forgetUnreportedAfter is the same for one that was never reported.
	forgetUnreportedAfter = 2 * ioTimeout
)

// logger keeps a repeating failure to one line per step, with steps that double. The rest goes to debug.
type logger struct {
	out       *slog.Logger
	firstStep time.Duration
	// stopped is set when the node stops, as every failure from then on is a consequence.
	stopped atomic.Bool

	mu       sync.Mutex
	episodes map[string]*episode
}

// episode is a run of one failure.
type episode struct {
	seen, next time.Time
	step       time.Duration
	count      int
	reported   bool
}

func newLogger(cfg Config) *logger {
	return &logger{out: cfg.Logger, firstStep: max(time.Second, 2*cfg.ElectionTimeout), episodes: map[string]*episode{}}
}

// failure logs an error now, and then once per step. Messages with the same key share the steps.
func (l *logger) failure(key, msg string, args ...any) {
	l.repeat(slog.LevelError, key, 0, msg, args)
}

// lasting logs a warning only if it outlasts the first step, as a peer that merely restarts does not.
func (l *logger) lasting(key, msg string, args ...any) {
	l.repeat(slog.LevelWarn, key, l.firstStep, msg, args)
}

func (l *logger) repeat(level slog.Level, key string, grace time.Duration, msg string, args []any) {
	count, due := l.note(key, grace)
	if !due || l.stopped.Load() {
		level = slog.LevelDebug
	} else if count > 1 {
		args = append(args, "occurrences", count)
	}
	l.out.Log(context.Background(), level, msg, args...)
}

func (l *logger) note(key string, grace time.Duration) (count int, due bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now()
	for k, e := range l.episodes {
		if silence := now.Sub(e.seen); silence > forgetAfter || !e.reported && silence > forgetUnreportedAfter+l.firstStep {
			delete(l.episodes, k)
		}
	}
	e := l.episodes[key]
	if e == nil {
		e = &episode{next: now.Add(grace), step: l.firstStep}
		l.episodes[key] = e
	}
	e.seen = now
	e.count++
	if now.Before(e.next) {
		return e.count, false
	}
	e.next, e.step, e.reported = now.Add(e.step), min(2*e.step, maxLogStep), true
	return e.count, true
}

// errorAttrs describes err, with its stack if it was a panic.
func errorAttrs(err error) []any {
	if crash, ok := errors.AsType[*panicError](err); ok {
		return []any{"error", err, "stack", string(crash.stack)}
	}
	return []any{"error", err}
}

// How raft's warnings and errors begin, for those that are not failures in themselves.
var (
	// routineMessages are part of starting, electing and catching up, or repeat a lasting one.
	routineMessages = []string{
		"heartbeat timeout reached", "no known peers", "not part of stable configuration",
		"rejecting vote request", "rejecting pre-vote request", "duplicate requestVote",
		"appendEntries rejected", "failed to get previous log", "previous log term mis-match", "clearing log suffix",
		"failed to get log", "skipping application of old log", "found temporary snapshot",
		"peer has newer term", "new leader elected",
	}
	// peerMessages matter once they last.
	peerMessages = []string{
		"failed to heartbeat to", "failed to appendEntries to", "failed to make requestVote RPC",
		"failed to install snapshot", "failed to send snapshot to", "installSnapshot rejected", "Election timeout reached",
	}
)

func beginsWithAny(msg string, prefixes []string) bool {
	for _, prefix := range prefixes {
		if strings.HasPrefix(msg, prefix) {
			return true
		}
	}
	return false
}

// forRaft returns an hclog.Logger that writes to l.
func (l *logger) forRaft() hclog.Logger {
	intercept := hclog.NewInterceptLogger(&hclog.LoggerOptions{Name: "raft", Level: hclog.Off, Output: io.Discard})
	intercept.RegisterSink(raftSink{l})
	return intercept
}

type raftSink struct{ log *logger }

func (s raftSink) Accept(_ string, level hclog.Level, msg string, args ...any) {
	routine := level < hclog.Warn || msg == "failed to contact" || beginsWithAny(msg, routineMessages)
	if routine && !s.log.out.Enabled(context.Background(), slog.LevelDebug) {
		return
	}
	attrs, peer := translate(args)
	switch {
	case routine:
		s.log.out.Debug(msg, attrs...)
	case beginsWithAny(msg, peerMessages):
		s.log.lasting("peer "+peer, msg, attrs...)
	case level == hclog.Warn:
		s.log.repeat(slog.LevelWarn, msg, 0, msg, attrs)
	default:
		s.log.failure(msg, msg, attrs...)
	}
}

// translate turns hclog's arguments into slog's, and finds the peer that they are about.
func translate(args []any) (attrs []any, peer string) {
	attrs = make([]any, len(args))
	for i, arg := range args {
		switch v := arg.(type) {
		case raft.Server:
			arg, peer = fmt.Sprintf("%s at %s", v.ID, v.Address), string(v.Address)
		case raft.ServerAddress:
			peer = string(v)
		case *raft.Raft:
			arg = v.String()
		case hclog.Format:
			if len(v) > 0 {
				arg = fmt.Sprintf(fmt.Sprint(v[0]), v[1:]...)
			}
		}
		attrs[i] = arg
	}
	return attrs, peer
}
