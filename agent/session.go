package agent

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/volclaim/volclaim/agent/internal/journal"
	"github.com/volclaim/volclaim/internal/agents/link"
	"github.com/volclaim/volclaim/internal/agents/verb"
	"github.com/volclaim/volclaim/internal/server/role"
)

// A leader is given up after missedAcks heartbeats with no answer, which leaves most of a lease for finding the next.
const (
	missedAcks         = 3
	heartbeatsPerLease = 10
)

// heartbeatsPerLook is how often the certificate's dates are looked at.
const heartbeatsPerLook = 5

// session is the agent's one stream to a leader.
type session struct {
	ctx     context.Context
	end     context.CancelCauseFunc
	server  string
	client  link.Client
	stream  link.AgentStream
	replies chan *link.Reply

	hello    link.Hello
	welcome  link.Welcome
	position link.Position // the leader's latest
}

// close ends the session, and returns the first reason that was given for that.
func (s *session) close(why error) error {
	s.end(why)
	return context.Cause(s.ctx)
}

// currentSession returns the session with the leader, or nil and why there is none.
func (a *Agent) currentSession() (_ *session, whyNone error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.session, a.noSession
}

func (a *Agent) setSession(s *session, whyNone error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.session, a.noSession = s, whyNone
	if s != nil && (a.firstWelcome.IsZero() || s.welcome.OtherAgent) {
		a.firstWelcome = time.Now()
	}
}

// serve takes up a session that was welcomed, and returns why it ended. By then every
// call that came from that server has its place in line, or never will.
func (a *Agent) serve(s *session) error {
	if err := a.identity.Join(s.welcome.Cluster); err != nil {
		a.log.Warn("cannot record which cluster the agent belongs to", "error", err.Error())
	}
	if s.hello.NewJournal || s.welcome.OtherAgent {
		a.record(func(state *journal.State) { state.FirstSerial = s.welcome.NextSerial })
	}
	// If this is behind what the agent had seen, the leader has learned that from the hello.
	a.noteSeen(s.position)
	a.guard.renew(a.timeOf(s.hello.Sent))
	a.setSession(s, nil)
	a.log.Info("connected to the leader", "server", s.server)

	interval := s.welcome.Heartbeat
	if a.guard != nil {
		interval = min(interval, a.cfg.Lease/heartbeatsPerLease)
	}
	var sender sync.WaitGroup
	defer sender.Wait()
	sender.Go(func() { a.send(s, interval) })
	sender.Go(func() { a.watchCertificate(s.ctx, heartbeatsPerLook*interval) })
	a.checkJournalIsWhole()
	silence := time.AfterFunc(missedAcks*interval, func() { s.end(errors.New("it does not answer")) })
	defer silence.Stop()
	for {
		message, err := s.stream.Recv()
		if err != nil {
			return s.close(err)
		}
		if !message.Position.Follows(s.position) {
			return s.close(errors.New("its state has gone back in time")) // which the next hello shows it
		}
		s.position = message.Position
		a.noteSeen(s.position)
		if message.Ack != nil {
			silence.Reset(missedAcks * interval)
			a.guard.renew(a.timeOf(message.Ack.Sent))
		}
		if message.Call != nil {
			a.accept(s, message.Call)
		}
	}
}

// send writes heartbeats and replies until the session ends.
func (a *Agent) send(s *session, interval time.Duration) {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for {
		var message link.FromAgent
		select {
		case <-ticker.C:
			message.Heartbeat = &link.Heartbeat{Sent: a.stamp()}
		case <-a.changed:
			message.Heartbeat = &link.Heartbeat{Sent: a.stamp(), Changed: true}
		case message.Reply = <-s.replies:
		case <-s.ctx.Done():
			return
		}
		if s.stream.Send(&message) != nil {
			return // the stream is broken, and Recv says why
		}
	}
}

// watchCertificate has the hub fetch a report when the certificate nears its end, or is renewed.
// It reads a file, so it is kept apart from the heartbeats.
func (a *Agent) watchCertificate(ctx context.Context, interval time.Duration) {
	var reported time.Time
	for ; a.cfg.TLS != nil && ctx.Err() == nil; pause(ctx, interval) {
		if expiring := role.Expiring(a.cfg.TLS, time.Now()); !expiring.Equal(reported) {
			reported = expiring
			a.noteChange()
		}
	}
}

// describe serves [link.Describe].
func (a *Agent) describe(ctx context.Context, _ verb.None, _ time.Duration) (link.Report, error) {
	plugins, err := a.plugins.describe(ctx)
	if err != nil {
		return link.Report{}, err
	}
	report := link.Report{Plugins: plugins, Guarded: a.guard.guarding(), Expiring: role.Expiring(a.cfg.TLS, time.Now())}
	report.Partial = journal.View(a.journal, func(s *journal.State) bool { return s.Partial })
	report.Mounts, report.Strangers, report.Freed = a.reportMounts(), a.strangers(), a.takeFreed()
	return report, nil
}
