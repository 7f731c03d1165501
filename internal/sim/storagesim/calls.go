package storagesim

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/volclaim/volclaim/structs"
)

// call is a call on its way, with the effect that it makes or undoes.
type call struct {
	effect
	stagingPath string
	secret      string

	// lost says that its machine rebooted, or was terminated or replaced.
	lost bool

	// copies returns the external ID of what the call would copy if it landed now.
	copies func() string

	// apply makes the call take effect. The storage is locked meanwhile.
	apply func(*call) error
}

var nodeCalls = []structs.Call{structs.CallStage, structs.CallMount, structs.CallUnmount, structs.CallUnstage, structs.CallNodeExpand}

func (c *call) onNode() bool { return slices.Contains(nodeCalls, c.kind) }

func (c *call) onAttachment() bool {
	return c.kind == structs.CallAttach || c.kind == structs.CallDetach
}

func (c *call) String() string {
	switch {
	case c.kind == structs.CallFence && c.machine != "":
		return fmt.Sprintf("fence machine %q, formerly %q", c.machine, c.node.id)
	case c.kind == structs.CallFence:
		return fmt.Sprintf("fence %q", c.node.id)
	case c.owner != "":
		return fmt.Sprintf("%s %q on %q for %q", c.kind, c.volume, c.node.id, c.owner)
	case c.onNode() || c.onAttachment():
		return fmt.Sprintf("%s %q on %q", c.kind, c.volume, c.node.id)
	}
	return fmt.Sprintf("%s %q", c.kind, c.volume)
}

func (s *Storage) newCall(kind structs.Call, r structs.NodeRequest) *call {
	c := &call{stagingPath: r.StagingPath, secret: r.SecretRef, effect: effect{
		kind: kind, volume: r.Volume, tick: s.tick, disk: Disk{r.Plugin, r.ExternalID}, node: s.node(r.Node).known(r.ExternalNodeID),
		machine: r.ExternalNodeID, capability: r.Capability, flags: r.MountFlags,
	}}
	if kind == structs.CallStage || kind == structs.CallUnstage {
		c.path = r.StagingPath
	} else if c.onNode() {
		c.path, c.readOnly, c.owner, c.allocation = r.TargetPath, r.ReadOnly, r.Allocation, s.allocations[r.Allocation]
	}
	return c
}

// request is a call as the driver gets it, in the one form that fits every verb.
type request struct {
	structs.NodeRequest
	copies func() string
}

func controllerRequest(r structs.ControllerRequest) request {
	return request{NodeRequest: structs.NodeRequest{Attachment: r.Attachment, Node: r.Node}}
}

// Attach implements [structs.ControllerDriver].
func (s *Storage) Attach(ctx context.Context, r structs.ControllerRequest) (structs.AttachResult, error) {
	err := s.serve(ctx, structs.CallAttach, controllerRequest(r), s.atHome(r.Controller, s.setUp))
	return structs.AttachResult{PublishContext: PublishContext()}, err
}

// PublishContext returns what every attach answers.
func PublishContext() map[string]string { return map[string]string{"device": "/dev/simulated"} }

// Detach implements [structs.ControllerDriver].
func (s *Storage) Detach(ctx context.Context, r structs.ControllerRequest) error {
	return s.serve(ctx, structs.CallDetach, controllerRequest(r), s.atHome(r.Controller, s.undo(structs.CallAttach)))
}

// Stage implements [structs.NodeDriver].
func (s *Storage) Stage(ctx context.Context, r structs.NodeRequest) error {
	return s.serve(ctx, structs.CallStage, request{NodeRequest: r}, s.setUp)
}

// Mount implements [structs.NodeDriver].
func (s *Storage) Mount(ctx context.Context, r structs.NodeRequest) error {
	return s.serve(ctx, structs.CallMount, request{NodeRequest: r}, s.setUp)
}

// Unmount implements [structs.NodeDriver].
func (s *Storage) Unmount(ctx context.Context, r structs.NodeRequest) error {
	return s.serve(ctx, structs.CallUnmount, request{NodeRequest: r}, s.undo(structs.CallMount))
}

// Unstage implements [structs.NodeDriver].
func (s *Storage) Unstage(ctx context.Context, r structs.NodeRequest) error {
	return s.serve(ctx, structs.CallUnstage, request{NodeRequest: r}, s.undo(structs.CallStage))
}

func (s *Storage) undo(kind structs.Call) func(*call) error {
	return func(c *call) error { return s.tearDown(c, kind) }
}

// FenceMachine implements [structs.Fencer].
func (s *Storage) FenceMachine(ctx context.Context, r structs.FenceRequest) error {
	machines := slices.Sorted(maps.Values(r.ExternalNodeIDs))
	if len(machines) == 0 {
		return fmt.Errorf("the request names no machine (%w)", structs.ErrNoEffect)
	}
	target := structs.NodeRequest{Node: r.Node}
	if !s.isPresentMachine(r.Node, machines) {
		target.ExternalNodeID = machines[0]
		return s.serve(ctx, structs.CallFence, request{NodeRequest: target}, func(*call) error {
			for _, m := range machines {
				s.cutMachine(r.Node, m)
			}
			return nil
		})
	}
	return s.serve(ctx, structs.CallFence, request{NodeRequest: target}, func(c *call) error {
		// If the node has come back meanwhile, what it had is cut off all the same,
		// and it answers again, as one does after a power cycle.
		n := c.node
		n.cutAt = s.tick
		if n.readyAt < c.tick && n.status == structs.NodeDown {
			n.status = structs.NodeFenced
		}
		return nil
	})
}

// isPresentMachine reports whether some external IDs name the machine that a node is now.
func (s *Storage) isPresentMachine(id string, externalIDs []string) bool {
	defer s.lock()()
	known := s.node(id).machines
	return len(known) == 0 || slices.ContainsFunc(externalIDs, func(m string) bool { return slices.Contains(known, m) })
}

// begin counts a call, and returns the fault that applies to it, if any.
func (s *Storage) begin(kind structs.Call, r request, apply func(*call) error) (*call, *Fault, error) {
	defer s.lock()()
	c := s.newCall(kind, r.NodeRequest)
	c.copies, c.apply = r.copies, apply
	tally := tallied{Tally{kind, r.Volume, r.Node}, c.disk}
	s.calls[tally]++

	switch n := s.node(r.Node); {
	case (c.onNode() || c.onAttachment()) && c.machine == "":
		return c, nil, s.violate(c, "an empty external node ID, which would mean every node")
	case !c.onNode():
	case n.status != structs.NodeReady:
		return c, nil, fmt.Errorf("%w: the node cannot be reached", structs.ErrNoEffect)
	case n != c.node:
		c.apply = onEmptyMachine
	case len(n.machines) > 0 && !n.isMachine(c.machine):
		return c, nil, s.violate(c, "that node is not machine %q", c.machine)
	case kind == structs.CallStage || kind == structs.CallMount:
		if attachment := s.disk(c.disk).find(structs.CallAttach, c.machine, ""); attachment != nil {
			attachment.builtOn = true
		}
	}
	s.underway = append(s.underway, c)
	return c, s.takeFault(tally, c), nil
}

// onEmptyMachine answers a call that is meant for a replaced machine. It reaches
// the new one, which has nothing to undo and says so, like a real driver.
func onEmptyMachine(c *call) error {
	if c.kind == structs.CallUnmount || c.kind == structs.CallUnstage {
		return nil
	}
	return fmt.Errorf("this machine does not have the disk (%w)", structs.ErrFinished)
}

// land lets a call take effect.
func (s *Storage) land(c *call) error {
	defer s.lock()()
	s.forget(c)
	err := errLost
	if !c.lost {
		err = c.apply(c)
	}
	s.log(c, err)
	return err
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
