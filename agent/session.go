package agent

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"google.golang.org/grpc/status"

	"github.com/volclaim/volclaim/agent/internal/journal"
	"github.com/volclaim/volclaim/internal/agents/link"
	"github.com/volclaim/volclaim/internal/agents/machine"
	"github.com/volclaim/volclaim/internal/agents/verb"
)

const (
	// The pause after a round in which no server led doubles from the first to the last.
	firstRedial, lastRedial = 50 * time.Millisecond, time.Second

	// welcomeTimeout is generous, since all agents greet a new leader at once.
	welcomeTimeout = 10 * time.Second

	// A leader is given up after this many heartbeats with no answer, which leaves
	// most of a lease for finding the next.
	missedAcks         = 3
	heartbeatsPerLease = 10
)

// session is the agent's one connection to a leader.
type session struct {
	ctx     context.Context
	client  link.Client
	epoch   uint64
	replies chan *link.Reply
}

// followLeader tries the servers in turn, and stays with the one that leads.
func (a *Agent) followLeader() {
	servers := a.cfg.Servers
	failures := make([]error, len(servers)) // the latest of each
	var warner warner
	delay, untried := firstRedial, len(servers)
	for i := 0; a.ctx.Err() == nil; i = (i + 1) % len(servers) {
		welcomed, err := a.visit(servers[i])
		failures[i] = fmt.Errorf("%s: %s", servers[i], status.Convert(err).Message())
		a.setSession(nil, errors.Join(failures...))
		if welcomed && a.ctx.Err() == nil {
			a.log.Info("lost touch with the leader", "error", failures[i].Error())
			warner.last = ""
			delay, untried = firstRedial, len(servers)
		}
		untried--
		if untried > 0 {
			continue
		}
		if delay == lastRedial { // anything briefer is an election
			warner.warn(a.log, "no server accepts this agent", errors.Join(failures...))
		}
		pause(a.ctx, delay/2+rand.N(delay/2))
		delay, untried = min(2*delay, lastRedial), len(servers)
	}
}

func (a *Agent) setSession(s *session, whyNone error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.session, a.noSession = s, whyNone
	if s != nil && a.firstWelcome.IsZero() {
		a.firstWelcome = time.Now()
	}
}

// visit offers one server a session, and serves it until it ends. When it returns,
// every call that came from that server has its place in line, or never will.
func (a *Agent) visit(address string) (welcomed bool, _ error) {
	client, err := link.NewClient(address, a.cfg.TLS, machine.Of(&a.cfg).Dial)
	if err != nil {
		return false, err
	}
	defer client.Close()
	ctx, end := context.WithCancelCause(a.ctx)
	var sender sync.WaitGroup
	defer sender.Wait()
	defer end(nil)
	silence := time.AfterFunc(welcomeTimeout, func() { end(errors.New("it does not answer")) })
	defer silence.Stop()

	stream, welcome, err := a.greet(ctx, client)
	if err != nil {
		end(err)
		return false, context.Cause(ctx)
	}
	interval := welcome.Heartbeat
	if a.guard != nil {
		interval = min(interval, a.cfg.Lease/heartbeatsPerLease)
	}
	s := &session{ctx: ctx, client: client, epoch: welcome.Epoch, replies: make(chan *link.Reply)}
	a.setSession(s, nil)
	a.log.Info("connected to the leader", "server", address)
	sender.Go(func() { a.send(s, stream, interval) })

	silence.Reset(missedAcks * interval)
	for {
		message, err := stream.Recv()
		if err != nil {
			end(err)
			return true, context.Cause(ctx)
		}
		if message.Ack != nil {
			silence.Reset(missedAcks * interval)
			a.guard.renew(a.timeOf(message.Ack.Sent))
		}
		if message.Call != nil {
			a.accept(s, message.Call)
		}
	}
}

func (a *Agent) greet(ctx context.Context, client link.Client) (link.AgentStream, *link.Welcome, error) {
	stream, err := client.Session(ctx)
	if err != nil {
		return nil, nil, err
	}
	hello := &link.Hello{
		Version: link.Version, Node: a.cfg.Node, BootID: a.cfg.BootID, Sent: a.stamp(), SelfFenceTime: a.guard.selfFenceTime(),
		NewJournal: journal.View(a.journal, func(s *journal.State) bool { return s.FirstSerial == 0 }),
	}
	_ = stream.Send(&link.FromAgent{Hello: hello}) // if it fails, Recv says why
	answer, err := stream.Recv()
	if err != nil {
		return nil, nil, err
	}
	welcome := answer.Welcome
	if welcome == nil || welcome.Heartbeat <= 0 {
		return nil, nil, errors.New("its first message is not a welcome")
	}
	a.guard.renew(a.timeOf(hello.Sent))
	if hello.NewJournal {
		a.record(func(s *journal.State) { s.FirstSerial = welcome.NextSerial })
	}
	return stream, welcome, nil
}

// send writes heartbeats and replies until the session ends.
func (a *Agent) send(s *session, stream link.AgentStream, interval time.Duration) {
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
		if stream.Send(&message) != nil {
			return // the stream is broken, and Recv says why
		}
	}
}

// describe serves [link.Describe].
func (a *Agent) describe(ctx context.Context, _ verb.None, _ time.Duration) (link.Report, error) {
	plugins, err := a.plugins.describe(ctx)
	if err != nil {
		return link.Report{}, err
	}
	report := link.Report{Plugins: plugins, Guarded: a.guard.guarding()}
	report.Partial = journal.View(a.journal, func(s *journal.State) bool { return s.Partial })
	report.Mounts = a.reportMounts()
	return report, nil
}
