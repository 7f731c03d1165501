package agent

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/status"

	"github.com/volclaim/volclaim/agent/internal/journal"
	"github.com/volclaim/volclaim/internal/agents/link"
	"github.com/volclaim/volclaim/structs"
)

const (
	// The pause after a server has failed grows from firstRedial to [link.MaxRedial]. It can
	// grow quickly, since a server that is about to lead holds a hello back until it does.
	firstRedial, redialGrowth = 50 * time.Millisecond, 4

	// welcomeTimeout is generous, since all agents greet a new leader at once.
	welcomeTimeout = 10 * time.Second

	// electionTime is how long a search can fail before that is worth a warning.
	electionTime = 2 * time.Second
)

// followLeader looks for the leader, and stays with it for as long as it answers.
func (a *Agent) followLeader() {
	process := fmt.Sprintf("%016x", rand.Uint64())
	for search := uint64(1); ; search++ {
		s := a.findLeader(process, search)
		if s == nil {
			return
		}
		why := a.serve(s)
		if !link.IsNotLeading(why) {
			a.connections.drop(s.server, s.client)
		}
		err := fmt.Errorf("%s: %s", s.server, status.Convert(why).Message())
		a.setSession(nil, err)
		if !pause(a.ctx, jittered(firstRedial)) {
			return
		}
		a.log.Info("lost touch with the leader", "error", err.Error())
	}
}

func jittered(d time.Duration) time.Duration { return d/2 + rand.N(d/2) }

// findLeader greets all servers, each again and again, until one welcomes the agent. So a
// server that is silent holds up no other. It returns nil if the agent is closed first.
func (a *Agent) findLeader(process string, search uint64) *session {
	type answer struct {
		server  int
		session *session
		err     error
	}
	answers := make(chan answer)
	var stranded, turnedAway atomic.Bool
	var greeters sync.WaitGroup
	defer greeters.Wait()
	ctx, found := context.WithCancel(a.ctx)
	defer found()
	for i, server := range a.cfg.Servers {
		greeters.Go(func() {
			for delay := firstRedial; ; delay = min(redialGrowth*delay, link.MaxRedial) {
				again := time.Now().Add(jittered(delay))
				hello := link.Hello{Process: process, Search: search, Stranded: stranded.Load()}
				if turnedAway.Load() {
					hello.Disks = a.writableDisks()
				}
				s, err := a.greet(ctx, server, hello)
				select {
				case answers <- answer{i, s, err}:
				case <-ctx.Done():
					if s != nil {
						s.end(errSearchOver)
					}
				}
				if s != nil || !pause(ctx, time.Until(again)) {
					return
				}
			}
		})
	}

	var warner warner
	began := time.Now()
	failures, refused := make([]error, len(a.cfg.Servers)), make([]bool, len(a.cfg.Servers)) // the latest of each
	for {
		select {
		case <-ctx.Done():
			return nil
		case answer := <-answers:
			if answer.session != nil {
				return answer.session
			}
			failures[answer.server] = fmt.Errorf("%s: %s", a.cfg.Servers[answer.server], status.Convert(answer.err).Message())
			refused[answer.server] = link.IsRefusal(answer.err)
		}
		allFailed, isRefused := !slices.Contains(failures, nil), slices.Contains(refused, true)
		turnedAway.CompareAndSwap(false, isRefused)
		stranded.Store(allFailed && !isRefused)
		a.setSession(nil, errors.Join(failures...))
		if ctx.Err() == nil && (isRefused || allFailed && time.Since(began) > electionTime) {
			warner.warn(a.log, "no server accepts this agent", errors.Join(failures...))
		}
	}
}

// greet offers one server a session. If that is welcomed before searching ends, it lasts until it is closed.
func (a *Agent) greet(searching context.Context, server string, hello link.Hello) (*session, error) {
	client, err := a.connections.to(server)
	if err != nil {
		return nil, err
	}
	s := &session{server: server, client: client, replies: make(chan *link.Reply)}
	s.ctx, s.end = context.WithCancelCause(a.ctx)
	unhook := context.AfterFunc(searching, func() { s.end(errSearchOver) })
	timeout := time.AfterFunc(link.ConnectTimeout, func() { s.end(errConnecting) })
	if s.stream, err = client.Session(s.ctx); err == nil && timeout.Stop() {
		timeout = time.AfterFunc(welcomeTimeout, func() { s.end(errors.New("it does not answer")) })
		err = a.sayHello(s, hello)
	}
	if inTime, wanted := timeout.Stop(), unhook(); !inTime || !wanted {
		<-s.ctx.Done()
	} else if err == nil {
		return s, nil
	}

	s.end(err)
	err = context.Cause(s.ctx)
	if !link.IsNotLeading(err) && !errors.Is(err, errSearchOver) && !errors.Is(err, errConnecting) {
		a.connections.drop(server, client)
	}
	return nil, err
}

// These end a greeting, and say nothing against its connection. A handshake that is under way goes on.
var (
	errSearchOver = errors.New("another server was first")
	errConnecting = errors.New("it has not accepted the connection")
)

// sayHello completes the hello and sends it, and waits for the welcome.
func (a *Agent) sayHello(s *session, hello link.Hello) error {
	hello.Version, hello.Node, hello.BootID, hello.Cluster = link.Version, a.cfg.Node, a.cfg.BootID, a.identity.Cluster()
	hello.Identity = structs.Identity{Hardware: a.cfg.hardwareID, Directory: a.identity.Directory()}
	hello.Sent, hello.SelfFenceTime = a.stamp(), a.guard.selfFenceTime()
	header := journal.View(a.journal, func(s *journal.State) journal.Header { return s.Header })
	hello.NewJournal, hello.Seen = header.FirstSerial == 0, header.Seen

	_ = s.stream.Send(&link.FromAgent{Hello: &hello}) // if it fails, Recv says why
	answer, err := s.stream.Recv()
	switch {
	case err != nil:
		return err
	case answer.Welcome == nil || answer.Welcome.Heartbeat <= 0:
		return errors.New("its first message is not a welcome")
	case hello.Cluster != "" && answer.Welcome.Cluster != hello.Cluster:
		return link.Refusal(fmt.Sprintf("it leads cluster %.64q, and this agent belongs to cluster %q", answer.Welcome.Cluster, hello.Cluster))
	}
	s.hello, s.welcome, s.position = hello, *answer.Welcome, answer.Position
	return nil
}
