package upgrade

import (
	"context"
	"fmt"
	"net"
	"net/rpc"
	"net/rpc/jsonrpc"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim"
	"github.com/volclaim/volclaim/internal/sim/storagesim"
	"github.com/volclaim/volclaim/internal/test/testlog"
	"github.com/volclaim/volclaim/structs"
)

const (
	root = "../../.."
	here = "internal/test/upgrade"
)

func run(t *testing.T, dir, program string, args ...string) {
	t.Helper()
	command := exec.CommandContext(t.Context(), program, args...)
	command.Dir = dir
	output, err := command.CombinedOutput()
	require.NoError(t, err, "%s", output)
}

// build returns the path of the server program, as built in a source tree.
func build(t *testing.T, tree string) string {
	program := filepath.Join(t.TempDir(), "server")
	run(t, tree, "go", "build", "-trimpath", "-o", program, "./"+here+"/server")
	return program
}

// checkOut returns the source tree of a commit, with this package added.
func checkOut(t *testing.T, commit string) string {
	tree := t.TempDir()
	run(t, root, "git", "archive", "-o", filepath.Join(tree, "source.tar"), commit)
	run(t, tree, "tar", "-xf", "source.tar")
	require.NoError(t, os.CopyFS(filepath.Join(tree, here), os.DirFS(".")))
	return tree
}

// Storage serves the drivers of all the processes.
type Storage struct{ sim *storagesim.Storage }

func (s Storage) Call(c StorageCall, result *structs.AttachResult) (err error) {
	ctx := context.Background()
	return map[structs.Call]func() error{
		structs.CallAttach:  func() error { *result, err = s.sim.Attach(ctx, c.Controller); return err },
		structs.CallDetach:  func() error { return s.sim.Detach(ctx, c.Controller) },
		structs.CallStage:   func() error { return s.sim.Stage(ctx, c.Node) },
		structs.CallMount:   func() error { return s.sim.Mount(ctx, c.Node) },
		structs.CallUnmount: func() error { return s.sim.Unmount(ctx, c.Node) },
		structs.CallUnstage: func() error { return s.sim.Unstage(ctx, c.Node) },
	}[c.Call]()
}

// cluster is server processes and their storage.
type cluster struct {
	t              *testing.T
	root           string
	storage        *storagesim.Storage
	storageAddress string
	logs           testlog.Buffer

	// ports are held by the test, so that nothing else can take one while its server is down.
	ports map[string]*net.TCPListener

	mu      sync.Mutex
	running map[string]*process
}

type process struct {
	command *exec.Cmd
	client  *rpc.Client
}

func loopback(t *testing.T) *net.TCPListener {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, listener.Close()) })
	return listener
}

func newCluster(t *testing.T) *cluster {
	listener := loopback(t)
	c := &cluster{
		t: t, root: t.TempDir(), storage: storagesim.New(storagesim.Config{}), storageAddress: listener.Addr().String(),
		ports: map[string]*net.TCPListener{}, running: map[string]*process{},
	}
	calls := rpc.NewServer()
	require.NoError(t, calls.Register(Storage{c.storage}))
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go calls.ServeCodec(jsonrpc.NewServerCodec(conn))
		}
	}()
	t.Cleanup(func() {
		for _, p := range c.running {
			_ = p.command.Wait() // The test's context has ended, which kills it.
		}
		if t.Failed() {
			t.Log(&c.logs)
		}
	})
	return c
}

func (c *cluster) start(id, program string) volclaim.Peer {
	if c.ports[id] == nil {
		c.ports[id] = loopback(c.t)
	}
	port, err := c.ports[id].File()
	require.NoError(c.t, err)
	command := exec.CommandContext(c.t.Context(), program,
		"-id", id, "-dir", filepath.Join(c.root, id), "-storage", c.storageAddress, fmt.Sprint("-bootstrap=", id == "s1"))
	command.ExtraFiles, command.Stderr = []*os.File{port}, &c.logs
	input, err := command.StdinPipe()
	require.NoError(c.t, err)
	output, err := command.StdoutPipe()
	require.NoError(c.t, err)
	require.NoError(c.t, command.Start())
	require.NoError(c.t, port.Close())

	c.mu.Lock()
	defer c.mu.Unlock()
	c.running[id] = &process{command, jsonrpc.NewClient(Pipes{output, input})}
	return volclaim.Peer{ID: id, Address: c.ports[id].Addr().String()}
}

// stop lets a server finish its calls and close. It must not have failed.
func (c *cluster) stop(id string) {
	c.mu.Lock()
	p := c.running[id]
	delete(c.running, id)
	c.mu.Unlock()
	require.NoError(c.t, p.client.Close())
	require.NoError(c.t, p.command.Wait(), id)
}

// try makes a call of [Host]. Only an [rpc.ServerError] is the server's answer.
func (c *cluster) try(id, method string, argument, result any) error {
	c.mu.Lock()
	p := c.running[id]
	c.mu.Unlock()
	if p == nil {
		return rpc.ErrShutdown
	}
	return p.client.Call("Host."+method, argument, result)
}

func (c *cluster) call(id, method string, argument, result any) {
	c.t.Helper()
	require.NoError(c.t, c.try(id, method, argument, result), "%s on %s", method, id)
}
