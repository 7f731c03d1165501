package raftnode

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"

	"github.com/volclaim/volclaim/internal/server/raftnode/wire"
)

// Keys in the stable store. The first is raft's.
const (
	keyTerm      = "CurrentTerm"
	keyServerID  = "volclaim.ServerID"
	keyClusterID = "volclaim.ClusterID"
	keyFormer    = "volclaim.FormerClusterIDs"
	keySnapshot  = "volclaim.Snapshot"
)

// get returns nil for a missing key.
func get(stable raft.StableStore, key string) ([]byte, error) {
	value, err := stable.Get([]byte(key))
	if errors.Is(err, raftboltdb.ErrKeyNotFound) {
		return nil, nil
	}
	return value, err
}

// identity says which server of which cluster a directory is.
//
// Raft takes two entries with the same index and term to be equal, which holds only within one
// cluster. Without a cluster ID, joining two clusters would mix their logs in silence.
type identity struct {
	server string
	stable raft.StableStore

	// former has the IDs of the clusters that it has seceded from, one after the other. It does not change while a node runs.
	former []byte

	mu      sync.Mutex
	cluster wire.ClusterID
}

// loadIdentity reads the identity, and gives a new directory the wanted ID.
func loadIdentity(stable raft.StableStore, want string) (*identity, error) {
	server, err := get(stable, keyServerID)
	if err != nil {
		return nil, err
	}
	if len(server) == 0 {
		server = []byte(cmp.Or(want, strings.ToLower(rand.Text())))
		if err := stable.Set([]byte(keyServerID), server); err != nil {
			return nil, err
		}
	}
	if want != "" && want != string(server) {
		return nil, fmt.Errorf("it belongs to server %q, not %q: use that ID, or another directory", server, want)
	}
	id := &identity{server: string(server), stable: stable}
	if id.former, err = get(stable, keyFormer); err != nil {
		return nil, err
	}
	cluster, err := get(stable, keyClusterID)
	copy(id.cluster[:], cluster)
	return id, err
}

func (id *identity) clusterID() wire.ClusterID {
	id.mu.Lock()
	defer id.mu.Unlock()
	return id.cluster
}

// found makes this server the first of a new cluster.
func (id *identity) found() error {
	id.mu.Lock()
	defer id.mu.Unlock()
	var cluster wire.ClusterID
	_, _ = rand.Read(cluster[:]) // It never fails.
	return id.save(cluster)
}

// isEmpty reports whether the directory belongs to no cluster yet.
func (id *identity) isEmpty() bool { return id.clusterID() == wire.ClusterID{} }

var errOtherCluster = errors.New("the two servers belong to different clusters: one that joins must start empty, without Bootstrap")

var errLeftBehind = errors.New("the cluster was recovered without this server, whose records are out of date: " +
	"start it again with an empty directory, and have it join")

// admit refuses a peer of another cluster. A server of none listens to all, but see [Node.enlist].
func (id *identity) admit(hello wire.Hello) error {
	peerIsEmpty := hello.Cluster == wire.ClusterID{}
	if id.isEmpty() || hello.Cluster == id.clusterID() || peerIsEmpty && hello.Stream == wire.Calls {
		return nil
	}
	for former := range slices.Chunk(id.former, len(hello.Cluster)) {
		if bytes.Equal(former, hello.Cluster[:]) {
			return errLeftBehind
		}
	}
	return errOtherCluster
}

// enter makes this server one of a cluster, for the life of its directory.
func (id *identity) enter(cluster wire.ClusterID) error {
	id.mu.Lock()
	defer id.mu.Unlock()
	switch id.cluster {
	case cluster:
		return nil
	case wire.ClusterID{}:
		return id.save(cluster)
	}
	return errOtherCluster
}

// secede takes this server into the cluster that some survivors make of its present one, so that they refuse
// the servers that were lost. Each survivor comes to the same ID by itself, also if it does this twice.
func (id *identity) secede(survivors []raft.Server) error {
	id.mu.Lock()
	defer id.mu.Unlock()
	var names []string
	for _, s := range survivors {
		names = append(names, string(s.ID))
	}
	slices.Sort(names)
	cluster, sum := id.cluster, sha256.Sum256([]byte(strings.Join(names, "\n")))
	copy(cluster[len(cluster)/2:], sum[:])
	id.former = append(id.former, id.cluster[:]...)
	if err := id.stable.Set([]byte(keyFormer), id.former); err != nil {
		return err
	}
	return id.save(cluster)
}

func (id *identity) save(cluster wire.ClusterID) error {
	if err := id.stable.Set([]byte(keyClusterID), cluster[:]); err != nil {
		return err
	}
	id.cluster = cluster
	return nil
}
