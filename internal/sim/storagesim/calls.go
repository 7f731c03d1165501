package storagesim

import (
	"context"
	"fmt"
	"slices"

	"github.com/volclaim/volclaim/structs"
)

// call is a call on its way, with the effect that it makes or undoes.
type call struct {
	effect
	volume      structs.VolumeKey
	stagingPath string
	owner       string // the allocation's ID
	lost        bool   // to a reboot or a termination
}

func (c *call) onNode() bool {
	return c.kind != structs.CallAttach && c.kind != structs.CallDetach && c.kind != structs.CallFence
}

func (c *call) String() string {
	switch {
	case c.kind == structs.CallFence:
		return fmt.Sprintf("fence %q", c.node.id)
	case c.owner != "":
		return fmt.Sprintf("%s %q on %q for %q", c.kind, c.volume, c.node.id, c.owner)
	}
	return fmt.Sprintf("%s %q on %q", c.kind, c.volume, c.node.id)
}

func (s *Storage) newCall(kind structs.Call, r structs.NodeRequest) *call {
	c := &call{volume: r.Volume, stagingPath: r.StagingPath, effect: effect{
		kind: kind, tick: s.tick, disk: Disk{r.Plugin, r.ExternalID}, node: s.node(r.Node),
		machine: r.ExternalNodeID, capability: r.Capability,
	}}
	switch kind {
	case structs.CallStage, structs.CallUnstage:
		c.path = r.StagingPath
	case structs.CallMount, structs.CallUnmount:
		c.path, c.readOnly, c.owner, c.allocation = r.TargetPath, r.ReadOnly, r.Allocation, s.allocations[r.Allocation]
	}
	return c
}

// Attach implements [structs.ControllerDriver].
func (s *Storage) Attach(ctx context.Context, r structs.ControllerRequest) (structs.AttachResult, error) {
	err := s.serve(ctx, structs.CallAttach, structs.NodeRequest{Attachment: r.Attachment, Node: r.Node})
	return structs.AttachResult{PublishContext: map[string]string{"device": "/dev/simulated"}}, err
}

// Detach implements [structs.ControllerDriver].
func (s *Storage) Detach(ctx context.Context, r structs.ControllerRequest) error {
	return s.serve(ctx, structs.CallDetach, structs.NodeRequest{Attachment: r.Attachment, Node: r.Node})
}

// Stage implements [structs.NodeDriver].
func (s *Storage) Stage(ctx context.Context, r structs.NodeRequest) error {
	return s.serve(ctx, structs.CallStage, r)
}

// Mount implements [structs.NodeDriver].
func (s *Storage) Mount(ctx context.Context, r structs.NodeRequest) error {
	return s.serve(ctx, structs.CallMount, r)
}

// Unmount implements [structs.NodeDriver].
func (s *Storage) Unmount(ctx context.Context, r structs.NodeRequest) error {
	return s.serve(ctx, structs.CallUnmount, r)
}

// Unstage implements [structs.NodeDriver].
func (s *Storage) Unstage(ctx context.Context, r structs.NodeRequest) error {
	return s.serve(ctx, structs.CallUnstage, r)
}

// Fence implements [structs.Fencer].
func (s *Storage) Fence(ctx context.Context, r structs.FenceRequest) error {
	return s.serve(ctx, structs.CallFence, structs.NodeRequest{Node: r.Node})
}

// begin counts a call, and returns the fault that applies to it, if any.
func (s *Storage) begin(kind structs.Call, r structs.NodeRequest) (*call, *Fault, error) {
	defer s.lock()()
	c, tally := s.newCall(kind, r), tallied{Tally{kind, r.Volume, r.Node}, Disk{r.Plugin, r.ExternalID}}
	s.calls[tally]++
	switch n := c.node; {
	case kind != structs.CallFence && c.machine == "":
		return c, nil, s.violate(c, "an empty external node ID, which would mean every node")
	case !c.onNode():
	case n.status != structs.NodeReady:
		return c, nil, fmt.Errorf("%w: the node cannot be reached", structs.ErrNoEffect)
	case len(n.machines) > 0 && !slices.Contains(n.machines, c.machine) && !slices.Contains(n.former, c.machine):
		return c, nil, s.violate(c, "that node is not machine %q", c.machine)
	}
	s.underway = append(s.underway, c)
	return c, s.takeFault(tally), nil
}

var undoes = map[structs.Call]structs.Call{
	structs.CallUnmount: structs.CallMount,
	structs.CallUnstage: structs.CallStage,
	structs.CallDetach:  structs.CallAttach,
}

// land lets a call take effect.
func (s *Storage) land(c *call) (err error) {
	defer s.lock()()
	defer func() {
		s.forget(c)
		s.log(c, err)
	}()
	switch {
	case c.lost:
		return errLost
	case c.kind == structs.CallFence:
		if c.node.readyAt < c.tick && c.node.status == structs.NodeDown {
			c.node.status, c.node.cutAt = structs.NodeFenced, s.tick
		}
		return nil
	case undoes[c.kind] != "":
		return s.tearDown(c, undoes[c.kind])
	}
	return s.setUp(c)
}

// fail ends a call that will never take effect.
func (s *Storage) fail(c *call, err error) error {
	defer s.lock()()
	s.forget(c)
	s.log(c, err)
	return err
}

func (s *Storage) forget(c *call) {
	s.underway = slices.DeleteFunc(s.underway, func(other *call) bool { return other == c })
}

func (s *Storage) log(c *call, err error) {
	switch {
	case s.cfg.Log == nil:
	case err == nil:
		s.cfg.Log(c.String())
	default:
		s.cfg.Log(fmt.Sprintf("%v: %v", c, err))
	}
}
