package main

import (
	"bufio"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/volclaim/volclaim"
	"github.com/volclaim/volclaim/agent"
	"github.com/volclaim/volclaim/hub"
	"github.com/volclaim/volclaim/internal/server/authority"
	"github.com/volclaim/volclaim/internal/server/role"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

// These variables give this program a part to play for its parent.
const (
	inNamespace = "VOLCLAIM_BENCH_NAMESPACE" // the whole run, with mounts of its own
	asAgent     = "VOLCLAIM_BENCH_AGENT"     // an agent, whose directory and server follow
	asFleet     = "VOLCLAIM_BENCH_FLEET"     // many agents, as its input says
)

// serveAsChild is true if this process is agents that have now ended, or has had the run made in a mount namespace.
func serveAsChild(wanted []string) bool {
	if dir, server, ok := strings.Cut(os.Getenv(asAgent), "\n"); ok {
		runAgent(dir, server)
		return true
	}
	if os.Getenv(asFleet) != "" {
		runFleet()
		return true
	}
	if os.Getenv(inNamespace) != "" || !slices.ContainsFunc(wanted, func(row string) bool { return strings.HasPrefix(row, "agent_") }) {
		return false
	}
	again := exec.Command(must(os.Executable()), os.Args[1:]...)
	again.Env, again.Stdout, again.Stderr = append(os.Environ(), inNamespace+"=1"), os.Stdout, os.Stderr
	again.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
	err := again.Run()
	if errors.Is(err, syscall.EPERM) {
		return false
	}
	check(err)
	return true
}

func measureAgent(r *report, size sizes) {
	if os.Getenv(inNamespace) == "" {
		fmt.Fprintln(os.Stderr, "bench: the rows on agents are left out, as they need the right to mount")
		return
	}
	if r.wants("agent_mount_latency", "agent_release_latency") {
		measureAgentLatency(r, size)
	}
	if r.wants("agent_growth", "agent_growth_release") {
		measureAgentGrowth(r, size)
	}
}

// site is servers with their hubs, and the plugin of one node.
type site struct {
	host
	root, nodeDir string
	server        []siteServer
	addresses     []string // of the hubs
	direct        directCalls
}

type siteServer struct {
	*volclaim.Server
	hub   *hub.Hub
	close func()
}

func tlsFor(ca authority.Authority, holder role.Role) *tls.Config {
	authorities := x509.NewCertPool()
	authorities.AddCert(ca.Root.Leaf)
	return authority.MutualTLS(must(ca.Issue(holder, time.Hour, "127.0.0.1")), authorities)
}

// startSite gives the hubs no TLS if secure is nil.
func startSite(size int, secure *tls.Config) *site {
	s := &site{root: must(os.MkdirTemp("", "volclaim-bench"))}
	s.nodeDir = filepath.Join(s.root, "node")
	s.direct = startPlugin(s.nodeDir)
	var first *volclaim.Server
	for i := range size {
		h := must(hub.New(hub.Config{TLS: secure, InsecureAllowPlaintext: secure == nil, Logger: silent}))
		server := must(volclaim.Open(volclaim.ServerConfig{
			Config: volclaim.Config{ControllerDriver: h, NodeDriver: h, Logger: silent},
			Dir:    filepath.Join(s.root, fmt.Sprint(i)), Listen: "127.0.0.1:0", Bootstrap: i == 0,
		}))
		if i == 0 {
			first, s.host = server, host{server.Engine}
			check(server.WaitReady(background))
		} else {
			check(first.Join(background, server.Self()))
		}
		listener, served := must(net.Listen("tcp", "127.0.0.1:0")), make(chan error)
		ctx, cancel := context.WithCancel(background)
		go func() { served <- h.Serve(ctx, server.Engine, listener) }()
		s.addresses = append(s.addresses, listener.Addr().String())
		s.server = append(s.server, siteServer{server, h, func() {
			cancel()
			check(errors.Join(server.Close(), <-served))
		}})
	}
	return s
}

func (s *site) close() {
	for _, server := range s.server {
		server.close()
	}
	s.direct.close()
	check(os.RemoveAll(s.root))
}

// addVolumes waits for the node's agent first.
func (s *site) addVolumes(count int) {
	must(s.Wait(background, func(snap *state.Snapshot) bool {
		node, _ := snap.Node(uuid("node", 0))
		return node.Status == structs.NodeReady && len(node.Plugins) > 0
	}))
	inChunks(addVolumes(count), s.apply)
}

func startAgent(dir string, hubs []string, secure *tls.Config) *agent.Agent {
	return must(agent.Start(agent.Config{
		Node: uuid("node", 0), Servers: hubs, TLS: secure, InsecureAllowPlaintext: secure == nil, Dir: dir, Logger: silent,
		Stop: func(context.Context, agent.StopRequest) error { return nil },
	}))
}

// measureAgentLatency takes one claim at a time through three servers, the hub, an agent and its plugin, with TLS.
func measureAgentLatency(r *report, size sizes) {
	ca := must(authority.New("bench", time.Hour))
	s := startSite(servers, tlsFor(ca, role.Role{Kind: role.Server}))
	defer s.close()
	stock := startStock(s.root)
	defer stock.close()
	a := startAgent(s.nodeDir, s.addresses, tlsFor(ca, role.Role{Kind: role.Node, Name: uuid("node", 0)}))
	defer func() { check(a.Close()) }()
	s.addVolumes(1)

	var mounting, releasing pairs
	lives := size.samples / 4
	for round := range size.rounds {
		var mounts, releases, directMounts, directReleases []time.Duration
		var mountEntries, releaseEntries uint64
		for i := range lives {
			c, first := newClaim(round*lives+i, 0, 0), s.index()
			plan := c.place()
			mounts = append(mounts, timed(func() {
				s.apply(plan)
				must(a.WaitMounted(background, c.ID))
			}))
			mounted := s.index()
			releases = append(releases, s.release(c))
			mountEntries, releaseEntries = mountEntries+mounted-first, releaseEntries+s.index()-mounted
			directMounts, directReleases = append(directMounts, timed(s.direct.mount)), append(directReleases, timed(s.direct.release))
		}
		commit := median(stock.latencies(size.samples))
		mounting.add(median(mounts), median(directMounts)+commit*time.Duration(mountEntries)/time.Duration(lives))
		releasing.add(median(releases), median(directReleases)+commit*time.Duration(releaseEntries)/time.Duration(lives))
	}
	r.add("agent_mount_latency", mounting.ratio(), "≤ 1.5", "%v", &mounting)
	r.add("agent_release_latency", releasing.ratio(), "≤ 1.5", "%v", &releasing)
}

// spent is what a process has used so far. Its bytes are those of files and sockets alike.
type spent struct {
	cpu   time.Duration
	bytes int64
}

func (s spent) since(earlier spent) spent { return spent{s.cpu - earlier.cpu, s.bytes - earlier.bytes} }

func ownCPU() time.Duration {
	var usage syscall.Rusage
	check(syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// runAgent answers each line of its input with what it has spent.
func runAgent(dir, server string) {
	a := startAgent(dir, []string{server}, nil)
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		var read, written int64
		must(fmt.Sscanf(string(must(os.ReadFile("/proc/self/io"))), "rchar: %d\nwchar: %d", &read, &written))
		fmt.Println(int64(ownCPU()), written)
	}
	check(a.Close())
}

// agentCost mounts n volumes one after another, and then releases them, through a new agent in a process of its own.
func agentCost(n int) (mounting, releasing spent) {
	s := startSite(1, nil)
	defer s.close()
	child := exec.Command(must(os.Executable()))
	child.Env, child.Stderr = append(os.Environ(), asAgent+"="+s.nodeDir+"\n"+s.addresses[0]), os.Stderr
	questions, answers := must(child.StdinPipe()), bufio.NewReader(must(child.StdoutPipe()))
	check(child.Start())
	ask := func() (now spent) {
		must(fmt.Fprintln(questions))
		must(fmt.Fscanln(answers, &now.cpu, &now.bytes))
		return now
	}
	s.addVolumes(n)

	idle := ask()
	for i := range n {
		s.mount(newClaim(i, 0, i))
	}
	mounted := ask()
	for i := range n {
		s.release(newClaim(i, 0, i))
	}
	released := ask()
	check(errors.Join(questions.Close(), child.Wait()))
	return mounted.since(idle), released.since(mounted)
}

func measureAgentGrowth(r *report, size sizes) {
	fewMounts, fewReleases := agentCost(size.agentMounts / 10)
	manyMounts, manyReleases := agentCost(size.agentMounts)
	add := func(name, target string, many, few spent) {
		r.add(name, max(float64(many.cpu)/float64(few.cpu), float64(many.bytes)/float64(few.bytes)), target,
			"the worse of %v ÷ %v of CPU, and %d ÷ %d kB written", short(many.cpu), short(few.cpu), many.bytes/1000, few.bytes/1000)
	}
	add("agent_growth", "≤ 15", manyMounts, fewMounts)
	add("agent_growth_release", "", manyReleases, fewReleases)
}
