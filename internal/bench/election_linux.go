package main

import (
	"bufio"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"sync"
	"time"

	"github.com/volclaim/volclaim"
	"github.com/volclaim/volclaim/agent"
	"github.com/volclaim/volclaim/csi"
	"github.com/volclaim/volclaim/internal/agents/machine"
	"github.com/volclaim/volclaim/internal/core/query"
	"github.com/volclaim/volclaim/internal/server/authority"
	"github.com/volclaim/volclaim/internal/server/role"
	"github.com/volclaim/volclaim/structs"
)

const (
	// lease is the agents' default.
	lease = 20 * time.Second

	// joiningTogether is how many agents start before the next ones wait for them.
	joiningTogether = 100

	fleetTimeout = 3 * time.Minute
)

func measureElection(r *report, size sizes) {
	few, _ := electionCost(size.agents / 10)
	many, unleased := electionCost(size.agents)
	r.add("election_growth", float64(many)/float64(few), "≤ 15", "%v ÷ %v of the servers' CPU, at %d and %d agents", short(many), short(few), size.agents, size.agents/10)
	r.add("election_lease", float64(unleased)/float64(lease), "≤ 0.5", "%v ÷ %v", short(unleased), lease)
}

// electionCost stops the leader of three servers and so many agents. It returns the servers' CPU
// time until the next leader has had an answer from each agent, and the time until each had a lease.
func electionCost(agents int) (cpu, unleased time.Duration) {
	ca := must(authority.New("bench", time.Hour))
	s := startSite(servers, tlsFor(ca, role.Role{Kind: role.Server}))
	defer s.close()
	epoch := query.Epoch(must(s.Read(background, local)))
	child := exec.Command(must(os.Executable()))
	child.Env, child.Stderr = append(os.Environ(), asFleet+"=1"), os.Stderr
	orders, news := must(child.StdinPipe()), bufio.NewScanner(must(child.StdoutPipe()))
	check(child.Start())
	awaitLeases := func() {
		defer time.AfterFunc(fleetTimeout, func() { _ = child.Process.Kill() }).Stop()
		if !news.Scan() {
			check(fmt.Errorf("%d agents have ended, or had no lease within %v: this machine may be too small for them", agents, fleetTimeout))
		}
	}
	check(json.NewEncoder(orders).Encode(fleet{agents, s.addresses, s.root, ca.Root.Leaf.Raw, must(x509.MarshalPKCS8PrivateKey(ca.Root.PrivateKey))}))
	awaitLeases()
	s.awaitAnswers(agents)
	if query.Epoch(must(s.Read(background, volclaim.ReadOptions{}))) != epoch {
		check(errors.New("the first server has lost the lead too soon"))
	}

	runtime.GC()
	before := ownCPU()
	unleased = timed(func() {
		s.server[0].close()
		awaitLeases()
	})
	s.server = s.server[1:]
	s.awaitAnswers(agents)
	cpu = ownCPU() - before
	check(errors.Join(orders.Close(), child.Wait()))
	return cpu, unleased
}

// awaitAnswers returns once the leader has all agents on record as fencing themselves, and each has answered a call.
func (s *site) awaitAnswers(agents int) {
	for deadline := time.Now().Add(fleetTimeout); time.Now().Before(deadline); time.Sleep(100 * time.Millisecond) {
		for _, server := range s.server {
			armed := 0
			for node := range query.AllLiveness(must(server.Read(background, local))) {
				if node.SelfFenceTime != 0 {
					armed++
				}
			}
			if armed < agents {
				continue
			}
			if answered, _ := server.hub.EarlierCallsFinished(background, 0); answered { // a follower's hub says no
				return
			}
		}
	}
	check(errors.New("some agents do not answer the leader"))
}

// fleet is the order to start agents.
type fleet struct {
	Size             int
	Servers          []string
	Dir              string
	Certificate, Key []byte // of the authority
}

// runFleet runs agents until its input ends. It prints a line when all of them have had a lease, and again when all
// have had one from another server than the first. They are real but for their directories, plugins and watchdogs.
func runFleet() {
	var f fleet
	orders := json.NewDecoder(os.Stdin)
	check(orders.Decode(&f))
	go f.run()
	_ = orders.Decode(new(fleet)) // it fails when the input ends
}

func (f fleet) run() {
	ca := authority.Authority{Root: tls.Certificate{
		Certificate: [][]byte{f.Certificate}, Leaf: must(x509.ParseCertificate(f.Certificate)), PrivateKey: must(x509.ParsePKCS8PrivateKey(f.Key)),
	}}
	var leased, moved sync.WaitGroup
	for i := range f.Size {
		leased.Add(1)
		moved.Add(1)
		f.start(i, ca, &leaseLog{slog.DiscardHandler, f.Servers[0], sync.OnceFunc(leased.Done), sync.OnceFunc(moved.Done)})
		if (i+1)%joiningTogether == 0 {
			leased.Wait()
		}
	}
	leased.Wait()
	runtime.GC()
	fmt.Println("leased")
	moved.Wait()
	fmt.Println("moved")
}

func (f fleet) start(i int, ca authority.Authority, log slog.Handler) {
	instance := structs.NodePlugin(addInstance(i))
	cfg := agent.Config{
		Node: instance.Node, BootID: uuid("boot", i), Servers: f.Servers, TLS: tlsFor(ca, role.Role{Kind: role.Node, Name: instance.Node}),
		Dir: filepath.Join(f.Dir, "fleet"), Logger: slog.New(log),
		Watchdog: noWatchdog{}, Stop: func(context.Context, agent.StopRequest) error { return nil },
		// The servers see nothing of these. They spare this process, which does the work of thousands of machines.
		CheckInterval: time.Minute, WatchdogTimeout: time.Minute,
	}
	*machine.Of(&cfg) = machine.Machine{
		OpenDir:    func(string) (machine.Dir, error) { return noDir{}, nil },
		Sockets:    func(string) []string { return []string{"csi.sock"} },
		DialPlugin: func(context.Context, csi.Config) (machine.Plugin, error) { return idlePlugin{node: instance}, nil },
		Dial:       dialMachine,
	}
	must(agent.Start(cfg))
}

// dialMachine waits in vain for a server that has stopped, as if its machine were off.
func dialMachine(ctx context.Context, address string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		<-ctx.Done()
	}
	return conn, err
}

// leaseLog follows an agent's sessions, each of which begins with a lease.
type leaseLog struct {
	slog.Handler
	firstServer   string
	leased, moved func()
}

func (*leaseLog) Enabled(context.Context, slog.Level) bool { return true }
func (l *leaseLog) WithAttrs([]slog.Attr) slog.Handler     { return l }

func (l *leaseLog) Handle(_ context.Context, r slog.Record) error {
	if r.Message != "connected to the leader" {
		return nil
	}
	l.leased()
	for attr := range r.Attrs {
		if attr.Key == "server" && attr.Value.String() != l.firstServer {
			l.moved()
		}
	}
	return nil
}

type noWatchdog struct{}

func (noWatchdog) Arm(time.Duration) error { return nil }
func (noWatchdog) Disarm() error           { return nil }

// noDir is empty, and forgets what is written to it.
type noDir struct{}

func (noDir) List() ([]string, error)                   { return nil, nil }
func (noDir) Read(string) ([]byte, error)               { return nil, fs.ErrNotExist }
func (noDir) Replace(string, []byte) error              { return nil }
func (noDir) Overwrite(string, int, []byte, bool) error { return nil }
func (noDir) Rename(string, string) error               { return nil }
func (noDir) Remove(string) error                       { return nil }
func (noDir) Close() error                              { return nil }

// idlePlugin is a healthy node instance that gets no calls.
type idlePlugin struct {
	machine.Plugin
	node structs.NodePlugin
}

func (p idlePlugin) Info() csi.Info {
	return csi.Info{Name: plugin, Plugin: structs.Plugin{ID: plugin, Stage: true}, Node: &p.node}
}

func (idlePlugin) Watch(ctx context.Context, _ func(context.Context, []structs.Command) error) {
	<-ctx.Done()
}
