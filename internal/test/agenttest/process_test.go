package agenttest

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"net/rpc"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/volclaim/volclaim/agent"
	"github.com/volclaim/volclaim/internal/server/authority"
	"github.com/volclaim/volclaim/internal/test/csitest"
	"github.com/volclaim/volclaim/structs"
)

// specVariable turns this test binary into a process of agents.
const specVariable = "VOLCLAIM_TEST_AGENT"

func TestMain(m *testing.M) {
	if spec := os.Getenv(specVariable); spec != "" {
		if err := runChild(spec); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		return
	}
	// The tests mostly wait for timers, so more run at once than there are cores. -parallel overrides this.
	if err := flag.Set("test.parallel", "6"); err != nil {
		panic(err)
	}
	goleak.VerifyTestMain(m)
}

// agentSpec is all that another process needs to run an agent.
type agentSpec struct {
	Node, Dir, BootID string
	Servers           []string
	Times             times
	Fencing           bool

	// Fleet, if set, is how many idle agents to run in place of the one.
	Fleet int

	CACert, CAKey []byte
}

func (s agentSpec) config(ca authority.Authority, stop func(context.Context, agent.StopRequest) error, w agent.Watchdog) agent.Config {
	cfg := agent.Config{
		Node: s.Node, Servers: s.Servers, TLS: tlsFor(ca, nodeRole(s.Node)), Dir: s.Dir, BootID: s.BootID,
		Stop: stop, PluginsWithoutMounts: []string{csitest.Name}, CheckInterval: s.Times.Check,
	}
	if s.Fencing {
		cfg.Watchdog, cfg.Lease, cfg.WatchdogTimeout = w, s.Times.Lease, s.Times.Watchdog
	}
	return cfg
}

// The child has two sockets to this process. It calls its machine on one, and is called on the other.
const machineFD, agentFD = 3, 4

func runChild(text string) error {
	var spec agentSpec
	if err := json.Unmarshal([]byte(text), &spec); err != nil {
		return err
	}
	leaf, certErr := x509.ParseCertificate(spec.CACert)
	key, keyErr := x509.ParsePKCS8PrivateKey(spec.CAKey)
	if err := errors.Join(certErr, keyErr); err != nil {
		return err
	}
	ca := authority.Authority{Root: tls.Certificate{Leaf: leaf, PrivateKey: key}}
	if spec.Fleet > 0 {
		err := startFleet(spec, ca)
		if err == nil {
			_, err = io.Copy(io.Discard, os.NewFile(agentFD, "agent"))
		}
		return err
	}
	host := remoteMachine{rpc.NewClient(os.NewFile(machineFD, "machine"))}
	a, err := agent.Start(spec.config(ca, host.stop, host))
	if err != nil {
		return err
	}
	serveRPC(AgentService{a}, os.NewFile(agentFD, "agent")) // until the test's process is gone
	return nil
}

func serveRPC(service any, conn io.ReadWriteCloser) {
	server := rpc.NewServer()
	if err := server.RegisterName("Service", service); err != nil {
		panic(err)
	}
	server.ServeConn(conn)
}

// AgentService is served by the child.
type AgentService struct{ agent *agent.Agent }

func (s AgentService) WaitMounted(allocation string, mounts *[]structs.Mount) (err error) {
	*mounts, err = s.agent.WaitMounted(context.Background(), allocation)
	return err
}

// MachineService is served to the child: the writers and the watchdog must outlive it.
type MachineService struct{ watchdog watchdog }

func (s MachineService) Stop(r agent.StopRequest, _ *bool) error {
	return s.watchdog.m.stop(context.Background(), r)
}
func (s MachineService) Arm(timeout time.Duration, _ *bool) error { return s.watchdog.Arm(timeout) }
func (s MachineService) Disarm(_ bool, _ *bool) error             { return s.watchdog.Disarm() }

type remoteMachine struct{ client *rpc.Client }

func (m remoteMachine) stop(_ context.Context, r agent.StopRequest) error {
	return m.client.Call("Service.Stop", r, nil)
}
func (m remoteMachine) Arm(timeout time.Duration) error {
	return m.client.Call("Service.Arm", timeout, nil)
}
func (m remoteMachine) Disarm() error { return m.client.Call("Service.Disarm", true, nil) }

// process is an agent that can be frozen and killed.
type process struct {
	cmd    *exec.Cmd
	client *rpc.Client
	calls  net.Conn // from the child to its machine
	served sync.WaitGroup
}

func socketPair(t testing.TB) (ours net.Conn, theirs *os.File) {
	syscall.ForkLock.RLock()
	fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	syscall.CloseOnExec(fds[0])
	syscall.CloseOnExec(fds[1])
	syscall.ForkLock.RUnlock()
	require.NoError(t, err)
	file := os.NewFile(uintptr(fds[0]), "ours")
	ours, err = net.FileConn(file)
	require.NoError(t, errors.Join(err, file.Close()))
	return ours, os.NewFile(uintptr(fds[1]), "theirs")
}

func (c *cluster) spawn(spec agentSpec, log io.Writer) *process {
	var err error
	spec.CACert = c.ca.Root.Leaf.Raw
	spec.CAKey, err = x509.MarshalPKCS8PrivateKey(c.ca.Root.PrivateKey)
	require.NoError(c.t, err)
	text, err := json.Marshal(spec)
	require.NoError(c.t, err)

	calls, machineEnd := socketPair(c.t)
	requests, agentEnd := socketPair(c.t)
	p := &process{cmd: exec.Command(os.Args[0]), client: rpc.NewClient(requests), calls: calls}
	p.cmd.Env = append(os.Environ(), specVariable+"="+string(text))
	p.cmd.ExtraFiles, p.cmd.Stderr = []*os.File{machineEnd, agentEnd}, log
	require.NoError(c.t, errors.Join(p.cmd.Start(), machineEnd.Close(), agentEnd.Close()))
	return p
}

func (m *machine) spawnAgent() *process {
	p, service := m.c.spawn(m.spec(), &m.c.logs), MachineService{watchdog{m, m.boots()}}
	p.served.Go(func() { serveRPC(service, p.calls) })
	return p
}

func (p *process) WaitMounted(ctx context.Context, allocation string) ([]structs.Mount, error) {
	var mounts []structs.Mount
	select {
	case call := <-p.client.Go("Service.WaitMounted", allocation, &mounts, nil).Done:
		return mounts, call.Error
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// Close is SIGKILL.
func (p *process) Close() error {
	err := p.cmd.Process.Kill()
	_, _, _ = p.cmd.Wait(), p.client.Close(), p.calls.Close()
	p.served.Wait()
	if state := p.cmd.ProcessState; state.Exited() {
		return fmt.Errorf("the agent had ended by itself: %v", state)
	}
	return err
}

// signal does nothing if the machine has been reset meanwhile.
func (m *machine) signal(s syscall.Signal) {
	if p, ok := m.currentAgent().(*process); ok {
		_ = p.cmd.Process.Signal(s)
	}
}
