//go:build linux || darwin

package faulttest

import (
	"bytes"
	"encoding/json"
	"flag"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/structs"
)

var kills = flag.Int("kills", 6, "how many times TestKilled strikes: in turn the leader, any server, and all at once")

// farm runs a cluster's directories as processes. It holds their ports, so
// that nothing else can take one while its server is dead.
type farm struct {
	*cluster
	ports    map[string]*os.File
	sockets  map[string]string
	children map[string]*child
	lives    int

	mu       sync.Mutex
	receipts []string
	failures map[string][]string // by server
	leading  string              // who last said so
}

type child struct {
	cmd    *exec.Cmd
	input  io.Closer
	stderr bytes.Buffer
	read   chan struct{} // closed at the end of its output
}

func newFarm(t *testing.T, size int) *farm {
	f := &farm{
		cluster: newCluster(t, size, compliant),
		ports:   map[string]*os.File{}, sockets: map[string]string{}, children: map[string]*child{}, failures: map[string][]string{},
	}
	f.apply("s0", fleet(4*election, structs.MultiNodeMultiWriter, "shared")...)
	f.agreed()
	f.stop(f.ids...)
	for _, id := range f.ids {
		listener := loopback(t)
		port, err := listener.File()
		require.NoError(t, err)
		f.ports[id], f.sockets[id] = port, listener.Addr().String()
		require.NoError(t, listener.Close())
		t.Cleanup(func() {
			if f.children[id] != nil {
				f.kill(id)
			}
			assert.NoError(t, port.Close())
		})
	}
	return f
}

func (f *farm) spawn(id string, fileLimit uint64) {
	f.lives++
	text, err := json.Marshal(orders{Root: f.root, ID: id, Sockets: f.sockets, Life: f.lives, FileLimit: fileLimit})
	require.NoError(f.t, err)
	self, err := os.Executable()
	require.NoError(f.t, err)
	c := &child{cmd: exec.Command(self), read: make(chan struct{})}
	c.cmd.Env = append(os.Environ(), childVariable+"="+string(text))
	c.cmd.ExtraFiles, c.cmd.Stderr = []*os.File{f.ports[id]}, &c.stderr
	c.input, err = c.cmd.StdinPipe()
	require.NoError(f.t, err)
	output, err := c.cmd.StdoutPipe()
	require.NoError(f.t, err)
	require.NoError(f.t, c.cmd.Start())
	f.children[id] = c
	go func() {
		defer close(c.read)
		for lines := json.NewDecoder(output); ; {
			var r report
			if err := lines.Decode(&r); err != nil {
				assert.ErrorIs(f.t, err, io.EOF)
				return
			}
			f.note(id, r)
		}
	}()
}

func (f *farm) note(id string, r report) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if r.Failure != "" {
		f.failures[id] = append(f.failures[id], r.Failure)
		return
	}
	f.receipts = append(f.receipts, r.Receipt)
	if r.Leading {
		f.leading = id
	}
}

func (f *farm) status() (receipts int, leader string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return len(f.receipts), f.leading
}

func (f *farm) awaitReceipts(n int) {
	before, _ := f.status()
	eventually(f.t, "more writes", func() bool { now, _ := f.status(); return now >= before+n })
}

// reap returns how a child ended. It must have had no complaint, from the race detector either.
func (f *farm) reap(id string) string {
	c := f.children[id]
	await(f.t, "the end of "+id, c.read)
	_ = c.cmd.Wait() // the state says it
	delete(f.children, id)
	assert.Empty(f.t, c.stderr.String())
	return c.cmd.ProcessState.String()
}

func (f *farm) kill(ids ...string) {
	for _, id := range ids {
		assert.NoError(f.t, f.children[id].cmd.Process.Signal(syscall.SIGKILL))
	}
	for _, id := range ids {
		assert.Equal(f.t, "signal: killed", f.reap(id))
	}
}

// audit opens the directories in this process, once no child is left.
func (f *farm) audit() {
	f.start(f.ids...)
	snap := f.agreed()
	require.NotEmpty(f.t, f.receipts)
	for _, id := range f.receipts {
		_, found := snap.Allocation(id)
		require.True(f.t, found, "write %s was acknowledged, and is lost", id)
	}
	f.t.Logf("all %d acknowledged writes are there, and the digests agree at index %d", len(f.receipts), snap.Index())
}

func TestKilledProcessesLoseNothing(t *testing.T) {
	t.Parallel()
	f, random := newFarm(t, 3), rand.New(rand.NewPCG(*seed, 0))
	victims := f.ids
	for strike := range *kills {
		for _, id := range victims {
			f.spawn(id, 0)
		}
		f.awaitReceipts(20 + random.IntN(200))
		switch _, leader := f.status(); {
		case strike%3 == 2 || strike == *kills-1:
			victims = f.ids
		case strike%3 == 0 && leader != "":
			victims = []string{leader}
		default:
			victims = []string{f.ids[random.IntN(len(f.ids))]}
		}
		f.kill(victims...)
	}
	assert.Empty(t, f.failures)
	t.Logf("%d strikes killed %d processes", *kills, f.lives)
	f.audit()
}

// The kernel itself refuses to let raft.db grow.
func TestAFullDiskFailsTheServerButNotItsProcess(t *testing.T) {
	t.Parallel()
	for name, size := range map[string]int{"alone": 1, "one of three": 3} {
		t.Run(name, func(t *testing.T) {
			f := newFarm(t, size)
			f.spawn("s0", 128<<10)
			for _, id := range f.others("s0") {
				f.spawn(id, 0)
			}
			eventually(t, "every caller's error", func() bool {
				f.mu.Lock()
				defer f.mu.Unlock()
				return len(f.failures["s0"]) == len(nodes)
			})
			if size > 1 {
				f.awaitReceipts(50)
			}
			f.kill(f.others("s0")...)
			require.NoError(t, f.children["s0"].input.Close())
			assert.Equal(t, "exit status 0", f.reap("s0"))

			assert.Len(t, f.failures, 1)
			for _, failure := range f.failures["s0"] {
				assert.Contains(t, failure, "file too large")
			}
			f.audit()
		})
	}
}
