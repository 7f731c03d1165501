package upgrade

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"io"
	"net"
	"net/rpc"
	"net/rpc/jsonrpc"
	"os"
	"time"

	"github.com/volclaim/volclaim"
	"github.com/volclaim/volclaim/fsm"
	"github.com/volclaim/volclaim/structs"
)

const (
	// SnapshotEntries is small, so that a server that was away soon needs a snapshot.
	SnapshotEntries = 64

	patience = time.Minute
)

// Serve runs a server on the listener that it inherits as file 3. It answers the
// calls of [Host] on standard input and output, until the input ends.
func Serve(args []string) error {
	var cfg volclaim.ServerConfig
	flags := flag.NewFlagSet("server", flag.ContinueOnError)
	flags.StringVar(&cfg.Dir, "dir", "", "the server's directory")
	flags.StringVar(&cfg.ID, "id", "", "the server's ID")
	flags.BoolVar(&cfg.Bootstrap, "bootstrap", false, "found a cluster")
	storageAddress := flags.String("storage", "", "where the test serves the storage calls")
	if err := flags.Parse(args); err != nil {
		return err
	}
	storage, err := jsonrpc.Dial("tcp", *storageAddress)
	if err != nil {
		return err
	}
	cfg.ControllerDriver, cfg.NodeDriver, cfg.SnapshotEntries = driver{storage}, driver{storage}, SnapshotEntries
	cfg.Listener, err = net.FileListener(os.NewFile(3, "listener"))
	if err != nil {
		return err
	}
	server, err := volclaim.Open(cfg)
	if err != nil {
		return err
	}
	calls := rpc.NewServer()
	if err := calls.Register(Host{server}); err != nil {
		return errors.Join(err, server.Close())
	}
	calls.ServeCodec(jsonrpc.NewServerCodec(Pipes{os.Stdin, os.Stdout}))
	return errors.Join(server.Err(), server.Close())
}

// Pipes joins the two directions of a connection to a process.
type Pipes struct {
	io.Reader
	io.WriteCloser
}

// Host is what the test can ask of a server process.
type Host struct{ server *volclaim.Server }

// None is the argument or the result of a call that has none.
type None struct{}

func withPatience(call func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	return call(ctx)
}

// Write is commands that commit together. The release has no JSON for commands in general.
type Write struct {
	Policy      []structs.SetPolicy
	Plugins     []structs.UpsertPlugin
	Controllers []structs.UpsertController
	Nodes       []structs.UpsertNode
	NodePlugins []structs.UpsertNodePlugin
	Volumes     []structs.Register
	Plans       []structs.Plan
	Allocations []structs.UpsertAllocation
	Deletions   []structs.DeleteAllocation
	Raises      []structs.RaiseFormat
}

func add[C structs.Command](all *[]structs.Command, commands []C) {
	for _, command := range commands {
		*all = append(*all, command)
	}
}

// Apply repeats a write until its outcome is known.
func (h Host) Apply(w Write, _ *None) error {
	var commands []structs.Command
	add(&commands, w.Policy)
	add(&commands, w.Plugins)
	add(&commands, w.Controllers)
	add(&commands, w.Nodes)
	add(&commands, w.NodePlugins)
	add(&commands, w.Volumes)
	add(&commands, w.Plans)
	add(&commands, w.Allocations)
	add(&commands, w.Deletions)
	add(&commands, w.Raises)
	return withPatience(func(ctx context.Context) error {
		for {
			_, err := h.server.Apply(ctx, commands...)
			if !errors.Is(err, volclaim.ErrUnknownOutcome) || ctx.Err() != nil {
				return err
			}
		}
	})
}

// WaitMounted returns an allocation's mounts.
func (h Host) WaitMounted(allocation string, mounts *[]structs.Mount) error {
	return withPatience(func(ctx context.Context) (err error) {
		*mounts, err = h.server.WaitMounted(ctx, volclaim.MountQuery{Allocation: allocation})
		return err
	})
}

// WaitFree returns once a volume has no claim.
func (h Host) WaitFree(volume string, _ *None) error {
	return withPatience(func(ctx context.Context) error {
		return h.server.WaitFree(ctx, volclaim.FreeQuery{Volume: structs.VolumeKey{ID: volume}})
	})
}

// State sums up what a server has.
type State struct {
	Index  uint64
	Digest string
	Level  int
	// Missing lists the allocations that were asked for and are not there.
	Missing []string
}

// Read verifies the server's state, once that has every acknowledged write.
func (h Host) Read(allocations []string, state *State) error {
	return withPatience(func(ctx context.Context) error {
		snap, err := h.server.Read(ctx, volclaim.ReadOptions{})
		if err != nil {
			return err
		}
		*state = State{Index: snap.Index(), Digest: fsm.Digest(snap), Level: snap.FormatLevel()}
		for _, id := range allocations {
			if _, ok := snap.Allocation(id); !ok {
				state.Missing = append(state.Missing, id)
			}
		}
		return snap.Verify()
	})
}

// Members lists the cluster.
func (h Host) Members(_ None, members *[]volclaim.Member) error {
	return withPatience(func(ctx context.Context) (err error) {
		*members, err = h.server.Members(ctx)
		return err
	})
}

// Join adds a server.
func (h Host) Join(peer volclaim.Peer, _ *None) error {
	return withPatience(func(ctx context.Context) error { return h.server.Join(ctx, peer) })
}

// Remove takes a server out.
func (h Host) Remove(id string, _ *None) error {
	return withPatience(func(ctx context.Context) error { return h.server.Remove(ctx, id) })
}

// Transfer makes a server the leader.
func (h Host) Transfer(id string, _ *None) error {
	return withPatience(func(ctx context.Context) error { return h.server.TransferLeadership(ctx, id) })
}

// Backup returns a backup.
func (h Host) Backup(_ None, backup *[]byte) error {
	return withPatience(func(ctx context.Context) error {
		var stream bytes.Buffer
		err := h.server.Backup(ctx, &stream)
		*backup = stream.Bytes()
		return err
	})
}

// Restore restores a backup.
func (h Host) Restore(backup []byte, _ *None) error {
	return withPatience(func(ctx context.Context) error { return h.server.Restore(ctx, bytes.NewReader(backup)) })
}
