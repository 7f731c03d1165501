//go:build linux || darwin

package faulttest

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"syscall"

	"github.com/volclaim/volclaim"
	"github.com/volclaim/volclaim/structs"
)

// childVariable makes the test binary a server. It holds [orders], as JSON.
const childVariable = "VOLCLAIM_FAULTTEST_CHILD"

type orders struct {
	Root, ID  string
	Sockets   map[string]string
	Life      int    // tells this process's allocations from those of earlier ones
	FileLimit uint64 // the size that no file can pass; zero is none
}

// report is a line of a child's output.
type report struct {
	Receipt string // of a write that was acknowledged
	Leading bool
	Failure string
}

func init() {
	text, ok := os.LookupEnv(childVariable)
	if !ok {
		return
	}
	if err := serve(text); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

// serve runs a server on the inherited listener, and loads it until the input ends.
func serve(text string) error {
	var o orders
	if err := json.Unmarshal([]byte(text), &o); err != nil {
		return err
	}
	if o.FileLimit > 0 {
		if err := syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: o.FileLimit, Max: o.FileLimit}); err != nil {
			return err
		}
	}
	listener, err := net.FileListener(os.NewFile(3, "listener"))
	if err != nil {
		return err
	}
	n := newNetwork()
	n.sockets = o.Sockets
	cfg := serverConfig(o.Root, o.ID, n, listener)
	compliant(&cfg)
	server, err := volclaim.Open(cfg)
	if err != nil {
		return err
	}

	var load sync.WaitGroup
	ctx, stop := context.WithCancel(context.Background())
	for _, node := range nodes {
		load.Go(func() {
			if err := churn(ctx, server, fmt.Sprintf("%d-%s", o.Life, node), node); ctx.Err() == nil {
				tell(report{Failure: err.Error()})
			}
		})
	}
	_, _ = io.Copy(io.Discard, os.Stdin)
	stop()
	load.Wait()
	return server.Close()
}

// compliant gives a server frequent snapshots, and drivers that just say yes:
// simulated storage would not outlive the process.
func compliant(cfg *volclaim.ServerConfig) {
	cfg.SnapshotEntries = 256
	driver{conduct: func(context.Context, structs.Call, func() error) error { return nil }}.install(cfg)
}

// receipt is a row that commits with a write and is never touched again, so
// that no later write can hide the loss of that one.
func receipt(id string) structs.Command { return structs.UpsertAllocation{ID: id, Node: "n1"} }

// churn places and ends allocations until that fails.
func churn(ctx context.Context, server *volclaim.Server, prefix, node string) error {
	for serial := 0; ; serial++ {
		id := fmt.Sprint(prefix, "-", serial)
		if err := commit(ctx, server, place(id, node, "shared"), receipt(id+"-placed")); err != nil {
			return err
		}
		tell(report{Receipt: id + "-placed", Leading: server.Leading()})
		if err := commit(ctx, server, structs.DeleteAllocation{ID: id}, receipt(id+"-ended")); err != nil {
			return err
		}
		tell(report{Receipt: id + "-ended", Leading: server.Leading()})
	}
}

// tell writes a line at once and whole, so that a kill cuts none short.
func tell(r report) { _ = json.NewEncoder(os.Stdout).Encode(r) }
