// Cluster is a host with no raft of its own. It runs three volclaim servers over
// mutual TLS on loopback, and takes them through a cluster's life: joining,
// forwarded writes, a transfer of leadership, replacing a server, backup and
// restore.
//
//	go run ./docs/examples/cluster
package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"path/filepath"
	"time"

	"github.com/volclaim/volclaim"
	"github.com/volclaim/volclaim/fsm"
	"github.com/volclaim/volclaim/structs"
)

func main() {
	if err := run(context.Background(), os.Stdout); err != nil {
		log.Fatal(err)
	}
}

var db = structs.VolumeKey{ID: "db"}

type cluster struct {
	dir       string
	log       *log.Logger
	authority *authority
	mounts    *mountTable
	servers   map[string]*volclaim.Server
	backup    bytes.Buffer
}

func run(ctx context.Context, out io.Writer) (err error) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	c := &cluster{log: log.New(out, "", 0), mounts: new(mountTable), servers: map[string]*volclaim.Server{}}
	c.authority, err = newAuthority()
	if err != nil {
		return err
	}
	c.dir, err = os.MkdirTemp("", "volclaim-cluster")
	if err != nil {
		return err
	}
	defer func() {
		for _, s := range c.servers {
			err = errors.Join(err, s.Close())
		}
		err = errors.Join(err, os.RemoveAll(c.dir))
	}()

	for _, step := range []func(context.Context) error{c.form, c.claim, c.replaceLeader, c.backUp, c.restore, c.release} {
		if err := step(ctx); err != nil {
			return err
		}
	}
	return nil
}

// open starts a server. cfg says how it finds its cluster.
func (c *cluster) open(id string, cfg volclaim.ServerConfig) (s *volclaim.Server, err error) {
	cfg.ID, cfg.Dir, cfg.Listen, cfg.NodeDriver = id, filepath.Join(c.dir, id), "127.0.0.1:0", c.mounts
	cfg.TLS, err = c.authority.mutualTLS(id)
	if err != nil {
		return nil, err
	}
	s, err = volclaim.Open(cfg)
	if err == nil {
		c.servers[id] = s
	}
	return s, err
}

// form has one server found the cluster, and the others ask to join it.
func (c *cluster) form(ctx context.Context) error {
	cfg := volclaim.ServerConfig{Bootstrap: true}
	for _, id := range []string{"s1", "s2", "s3"} {
		s, err := c.open(id, cfg)
		if err != nil {
			return err
		}
		if err := s.WaitReady(ctx); err != nil {
			return err
		}
		c.log.Printf("%s is a voter, at %s", id, s.Self().Address)
		cfg = volclaim.ServerConfig{Join: []string{s.Self().Address}}
	}
	return nil
}

// apply writes through a server, which need not lead. An election may leave the
// outcome unknown, and then the commands are simply repeated.
func (c *cluster) apply(ctx context.Context, id string, commands ...structs.Command) (structs.Result, error) {
	for {
		result, err := c.servers[id].Apply(ctx, commands...)
		if !errors.Is(err, volclaim.ErrUnknownOutcome) || ctx.Err() != nil {
			return result, err
		}
	}
}

func place(allocation string) structs.Plan {
	return structs.Plan{Place: []structs.Placement{{
		Allocation: structs.Allocation{ID: allocation, Node: "n1"},
		Volumes:    []structs.VolumeRequest{{ID: db.ID}},
	}}}
}

// claim writes through one follower, and reads through the other.
func (c *cluster) claim(ctx context.Context) error {
	result, err := c.apply(ctx, "s2",
		structs.SetPolicy{SettleTime: 3 * time.Second}, // this storage answers at once
		structs.UpsertPlugin{ID: "nfs"},
		structs.UpsertNode{ID: "n1"},
		structs.UpsertNodePlugin{Plugin: "nfs", Node: "n1", ExternalNodeID: "n1", Healthy: true},
		structs.Register{ID: db.ID, Plugin: "nfs", ExternalID: "export-7"},
		place("db-1"))
	if err != nil {
		return err
	}
	mounts, err := c.servers["s3"].WaitMounted(ctx, volclaim.MountQuery{
		Allocation: "db-1", ReadOptions: volclaim.ReadOptions{Local: true, MinIndex: result.Index},
	})
	if err != nil {
		return err
	}
	if len(mounts) != 1 || !c.mounts.has(mounts[0].Path) {
		return fmt.Errorf("storage does not have the mounts %v", mounts)
	}
	c.log.Printf("placed db-1 through s2; s3 says that it has its volume at %s", mounts[0].Path)

	_, err = c.apply(ctx, "s3", place("db-2"))
	if !errors.Is(err, structs.ReasonInUse) {
		return errors.Join(errors.New("a second writer was not refused as in use"), err)
	}
	c.log.Printf("refused db-2: %v", err)
	return nil
}

// replaceLeader adds s4 by an operator's call, and retires s1 without an election timeout.
func (c *cluster) replaceLeader(ctx context.Context) error {
	s4, err := c.open("s4", volclaim.ServerConfig{})
	if err != nil {
		return err
	}
	s1, s3 := c.servers["s1"], c.servers["s3"]
	if err := s3.Join(ctx, s4.Self()); err != nil {
		return err
	}
	if err := s3.TransferLeadership(ctx, "s2"); err != nil {
		return err
	}
	if err := s3.Remove(ctx, "s1"); err != nil {
		return err
	}
	delete(c.servers, "s1")
	if err := s1.Close(); err != nil {
		return err
	}

	members, err := s4.Members(ctx)
	if err != nil {
		return err
	}
	for _, m := range members {
		if len(members) != len(c.servers) || c.servers[m.ID] == nil || !m.Voter {
			return fmt.Errorf("want the voters s2, s3 and s4, not %+v", members)
		}
	}
	c.log.Print("s4 has joined, leadership went to s2, and s1 is removed")
	return nil
}

// backUp saves the state, and then makes a mistake.
func (c *cluster) backUp(ctx context.Context) error {
	if err := c.servers["s4"].Backup(ctx, &c.backup); err != nil {
		return err
	}
	c.log.Printf("backed up %d bytes through s4, and then paused the volume", c.backup.Len())
	_, err := c.apply(ctx, "s4", structs.Pause(db))
	return err
}

// restore is the one call that is not forwarded.
func (c *cluster) restore(ctx context.Context) error {
	leader, saved := c.servers["s2"], c.backup.Bytes()
	if err := leader.TransferLeadership(ctx, "s2"); err != nil {
		return err
	}
	decision := structs.Decision{By: "example", Why: "the volume was paused by mistake"}
	err := leader.RestoreInMaintenance(ctx, bytes.NewReader(saved[:len(saved)/2]), decision)
	if !errors.Is(err, fsm.ErrCorrupt) {
		return errors.Join(errors.New("half a backup was not refused as damaged"), err)
	}
	c.log.Printf("half a backup is refused: %v", err)
	if err := leader.RestoreInMaintenance(ctx, bytes.NewReader(saved), decision); err != nil {
		return err
	}
	for id, s := range c.servers {
		snap, err := s.Read(ctx, volclaim.ReadOptions{})
		if err != nil {
			return err
		}
		if view, _ := snap.Volume(db); view.Status != structs.VolumeActive || len(view.WriteClaims) != 1 {
			return fmt.Errorf("%s has not gone back to the backup: %v", id, view)
		}
	}
	c.log.Print("restored the whole one: on every server the volume is active again")

	// The maintenance cannot end until each node has reported. This one has mounted nothing since the backup.
	restored, err := leader.Read(ctx, volclaim.ReadOptions{})
	if err != nil {
		return err
	}
	_, err = c.apply(ctx, "s3", structs.ReportMounts{Node: "n1", AsOf: restored.Index()},
		structs.EndMaintenance{Decision: structs.Decision{By: "example", Why: "the records are true"}})
	return err
}

// release deletes the allocation, and leaves the rest to the new leader's watcher.
func (c *cluster) release(ctx context.Context) error {
	if _, err := c.apply(ctx, "s3", structs.DeleteAllocation{ID: "db-1"}); err != nil {
		return err
	}
	if err := c.servers["s4"].WaitFree(ctx, volclaim.FreeQuery{Volume: db}); err != nil {
		return err
	}
	if left := c.mounts.count(); left > 0 {
		return fmt.Errorf("the volume is free, but storage has %d mounts", left)
	}
	c.log.Print("ok: db-1 is deleted, and its volume is unmounted and free")
	return nil
}
