package work

import (
	"fmt"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/structs"
)

// Rewound says that the state has gone back in time with no restore into maintenance.
// The store then does what such a restore would have done.
type Rewound struct {
	// Decision says who noticed, and by what. Its AsOf is the index of the state in which
	// that was. After a later restore, the command changes nothing.
	Decision structs.Decision `json:"decision" cbor:"1,keyasint,omitempty"`

	// Nodes are known to have been in the cluster, although the state may lack them.
	Nodes []string `json:"nodes,omitempty" cbor:"2,keyasint,omitempty"`
}

func (c Rewound) String() string {
	return fmt.Sprintf("the state has gone back in time, says %q: %q", c.Decision.By, c.Decision.Why)
}

// Validate implements [structs.Command].
func (c Rewound) Validate() error {
	for _, id := range c.Nodes {
		if err := (structs.UpsertNode{ID: id}).Validate(); err != nil {
			return err
		}
	}
	return structs.StartMaintenance{Decision: c.Decision}.Validate()
}

// AfterRewind returns the commands that take a state into maintenance, if the store has seen it go back
// in time. A watcher commits them before it makes a call.
func AfterRewind(t *tables.Tables) []structs.Command {
	r := t.Rewind
	if r == nil {
		return nil
	}
	noticed := structs.Decision{
		By: "volclaim", AsOf: t.Index,
		Why: fmt.Sprintf("a backup of index %d has replaced the state of index %d, and was not made ready with ForRestore", r.ToIndex, r.FromIndex),
	}
	if !r.Level.ChecksRestores() {
		return []structs.Command{structs.StartMaintenance{Decision: noticed}}
	}
	// The backup may be from before the level was raised, which every server has understood once.
	return []structs.Command{structs.RaiseFormat{Level: int(r.Level)}, Rewound{Decision: noticed, Nodes: r.LostNodes}}
}

// SkipIndexes says how far the log had come in a history that is lost. Until it is
// there again, each repeat uses up an index.
type SkipIndexes struct {
	Through uint64 `json:"through" cbor:"1,keyasint,omitempty"`
}

func (c SkipIndexes) String() string { return fmt.Sprintf("skip the indexes through %d", c.Through) }

// Validate implements [structs.Command].
func (SkipIndexes) Validate() error { return nil }

// RestoreSettled says that no call from before a restore can land any more. The watcher has
// counted the settle time on its monotonic clock, or has the drivers' word.
type RestoreSettled struct {
	// Index is that of the restore.
	Index uint64 `json:"index" cbor:"1,keyasint,omitempty"`
}

func (RestoreSettled) String() string { return "the calls from before the restore are over" }

// Validate implements [structs.Command].
func (RestoreSettled) Validate() error { return nil }
