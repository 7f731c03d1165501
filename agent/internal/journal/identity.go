package journal

import (
	"crypto/rand"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"sync"

	"github.com/volclaim/volclaim/internal/agents/link"
	"github.com/volclaim/volclaim/internal/agents/machine"
)

// An identity is kept in the names of two empty files. So it outlasts the journal,
// cannot be half written, and can be recorded on a full disk.
const directoryPrefix, clusterPrefix = "id.", "cluster."

// Identity is the ID of an agent's directory, and the cluster that it belongs to. It is safe for concurrent use.
type Identity struct {
	dir       machine.Dir
	directory string

	mu      sync.Mutex
	cluster string
	stored  bool // cluster is on disk
}

// OpenIdentity reads the identity in dir, and gives a new directory its ID.
func OpenIdentity(dir machine.Dir) (*Identity, error) {
	names, err := dir.List()
	if err != nil {
		return nil, err
	}
	i := &Identity{dir: dir}
	for _, name := range names {
		if id, ok := strings.CutPrefix(name, directoryPrefix); ok {
			i.directory = id
		}
		if escaped, ok := strings.CutPrefix(name, clusterPrefix); ok {
			if i.cluster, err = url.PathUnescape(escaped); err != nil || i.stored {
				return nil, fmt.Errorf("the file %q does not name the agent's one cluster; remove it", name)
			}
			i.stored = true
		}
	}
	if i.directory == "" {
		i.directory = rand.Text()
		_ = dir.Replace(directoryPrefix+i.directory, nil) // the agent must start all the same, and Join tries again
	}
	return i, nil
}

// Directory returns the ID of the directory.
func (i *Identity) Directory() string { return i.directory }

// Cluster returns the ID of the agent's cluster, which is empty until it has joined one.
func (i *Identity) Cluster() string {
	i.mu.Lock()
	defer i.mu.Unlock()
	return i.cluster
}

// Join makes the agent belong to a cluster, unless it belongs to one already. If that
// cannot be recorded it holds for this process, and the next call tries again.
func (i *Identity) Join(cluster string) error {
	i.mu.Lock()
	defer i.mu.Unlock()
	if i.cluster == "" {
		i.cluster = cluster
	}
	if i.stored || i.cluster == "" {
		return nil
	}
	err := errors.Join(i.dir.Replace(directoryPrefix+i.directory, nil), i.dir.Replace(i.clusterFile(), nil))
	i.stored = err == nil
	return err
}

// Leave makes the agent of dir forget its cluster, and all that only holds there. It returns the cluster.
func Leave(dir machine.Dir) (cluster string, _ error) {
	names, err := dir.List()
	if err != nil || !slices.ContainsFunc(names, func(name string) bool { return strings.HasPrefix(name, clusterPrefix) }) {
		return "", err
	}
	i, err := OpenIdentity(dir)
	if err != nil {
		return "", err
	}
	j, err := Open(dir, "")
	if err != nil {
		return "", err
	}
	if j.state.Armed {
		// Its old cluster takes it to have stopped once its lease is over, which another cluster's lease would undo.
		return "", errors.New("the node fences itself, and may still be writing to volumes: run the agent until it has given them up")
	}
	// If this cannot be written, the next agent finds the journal lost, which comes to the same.
	_ = j.UpdateDurably(func(s *State) { s.FirstSerial, s.Seen = 0, link.Position{} })
	return i.cluster, dir.Remove(i.clusterFile())
}

func (i *Identity) clusterFile() string { return clusterPrefix + url.PathEscape(i.cluster) }
