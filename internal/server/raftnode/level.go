package raftnode

import (
	"context"
	"fmt"
	"strings"
)

// LevelError says that members are not known to understand a format level. Nothing was changed.
type LevelError struct {
	Level int
	// Faults has a sentence about each such member.
	Faults []string
}

func (e *LevelError) Error() string {
	return fmt.Sprintf("not every server is known to understand format level %d: %s. "+
		"Upgrade and start them, or remove them", e.Level, strings.Join(e.Faults, "; "))
}

// RaiseLevel runs commit, which may take the FSM to a format level, if every member understands
// that level. If not, it returns a [*LevelError]. No server joins in between. It works on the leader only.
//
// If ctx ends first, commit runs on, and the error is [ErrUnknownOutcome].
func (n *Node) RaiseLevel(ctx context.Context, level int, commit func(context.Context) error) error {
	return n.reconfigureToTheEnd(ctx, func() error {
		if err := n.CheckLevel(ctx, level); err != nil {
			return err
		}
		return commit(n.ctx)
	})
}

// CheckLevel returns a [*LevelError] unless the FSM is at a format level already, or
// every member that this node knows of says now that it understands it.
func (n *Node) CheckLevel(ctx context.Context, level int) error {
	if level <= n.cfg.CurrentLevel() {
		return nil
	}
	members := n.members()
	n.inspect(ctx, members)
	if err := n.interrupted(ctx); err != nil {
		return err
	}
	var faults []string
	for _, m := range members {
		switch {
		case m.Level == 0:
			faults = append(faults, m.Problem)
		case m.Level < level:
			faults = append(faults, fmt.Sprintf("server %q understands level %d", m.ID, m.Level))
		}
	}
	if len(faults) > 0 {
		return &LevelError{Level: level, Faults: faults}
	}
	return nil
}
