package hub

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"google.golang.org/grpc/peer"

	"github.com/volclaim/volclaim/internal/agents/link"
	"github.com/volclaim/volclaim/internal/agents/verb"
	"github.com/volclaim/volclaim/internal/core/query"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

const (
	// longestHeadStart bounds how long a node's name is kept free for the agent on record.
	longestHeadStart = 10 * time.Second

	// maxRefusals bounds the refused agents that are remembered and shown.
	maxRefusals = 256
)

// checkCluster refuses an agent of another cluster. Its leases would keep that agent's
// writers running, on disks that this cluster knows nothing of.
func checkCluster(snap *state.Snapshot, cluster string) error {
	if cluster == "" || cluster == snap.Cluster() {
		return nil
	}
	return link.Refusal(fmt.Sprintf("the agent belongs to cluster %.64q, and this is cluster %q: restore that cluster's backup here, "+
		"or stop the agent and its workloads and run \"volclaim agent leave\"", cluster, snap.Cluster()))
}

// add makes s the node's session, in place of an earlier one. Of several agents that have
// one name, it decides which is served. Whether that is another machine is the store's to say.
func (e *epoch) add(s *session, record query.Liveness) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	n, hello := e.node(s.hello.Node), &s.hello
	old, inTouch := n.session, time.Since(n.heard) < e.hub.quietAfter()
	// Who comes first to a new leader, or after an agent's restart, is a matter of chance.
	keptFree := old == nil && record.Ready() && time.Since(n.heard) < min(e.hub.quietAfter(), longestHeadStart)
	switch {
	case keptFree && !n.greeted && record.BootID != hello.BootID && record.Identity.Differs(hello.Identity):
		return errors.New("the leader is new, and waits a moment for the machine that is on record as this node")
	case keptFree && mayBeSecondAgent(hello, record):
		return errors.New("the leader waits a moment for the agent that is on record as this node, which has another directory")
	case old == nil || !inTouch:
	case old.hello.BootID != hello.BootID:
		return n.turnAway("another boot ID")
	case old.hello.Identity != hello.Identity:
		return n.turnAway("the same boot ID and another directory")
	case hello.Process == "": // version 1 says no more
	case hello.Process == old.hello.Process && hello.Search <= old.hello.Search:
		return errors.New("the agent has reached this server by another address already")
	case hello.Process == old.hello.Process:
	case hello.Process == n.copy:
		return n.turnAway("the same boot ID and a copy of its directory")
	case hello.Process == n.replaced:
		// A directory has one agent at a time, so the one that took its place has a copy.
		n.copy = old.hello.Process
	default:
		n.replaced = old.hello.Process
	}
	if old != nil {
		old.end(errors.New("the node has opened another session"))
	}
	n.session, n.admitted, n.greeted, n.heard, n.turnedAway = s, false, true, time.Now(), time.Time{}
	return nil
}

// mayBeSecondAgent reports whether an agent is on the node's machine, with another directory than the one on record. One
// that fences itself does not count: a watchdog serves one agent at a time, and resets the machine unless that gets a lease.
func mayBeSecondAgent(hello *link.Hello, record query.Liveness) bool {
	return hello.SelfFenceTime == 0 && hasOtherDirectory(hello, record)
}

// hasOtherDirectory reports whether an agent is in the boot that is on record, and its directory is not.
func hasOtherDirectory(hello *link.Hello, record query.Liveness) bool {
	known, has := record.Identity.Directory, hello.Identity.Directory
	return hello.BootID == record.BootID && known != "" && has != "" && known != has
}

// turnAway returns the error for an agent that finds another in its place. That is a
// conflict once the other has been heard from again: until then it may be dead, as after a reboot.
func (n *node) turnAway(difference string) error {
	message := fmt.Sprintf("an agent with %s is in touch as this node: do two machines have that ID?", difference)
	if n.turnedAway.IsZero() {
		n.turnedAway = time.Now()
	}
	if n.heard.After(n.turnedAway) {
		return link.Refusal(message)
	}
	return errors.New(message)
}

func (e *epoch) remove(s *session) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if n := e.nodes[s.hello.Node]; n != nil && n.session == s {
		n.session, n.admitted = nil, false
	}
}

// refusal is why an agent keeps being turned away, and when that last happened.
type refusal struct {
	why  string
	last time.Time

	// disks are those that the agent may be writing to, if it belongs to another cluster.
	disks []link.Disk
}

// noteRefusal logs a new refusal. The monitor shows it for as long as it is repeated.
func (e *epoch) noteRefusal(ctx context.Context, hello *link.Hello, why link.Refusal) {
	node := hello.Node
	snap, err := e.snapshot()
	foreign := err == nil && checkCluster(snap, hello.Cluster) != nil
	e.mu.Lock()
	defer e.mu.Unlock()
	r, known := e.refusals[node]
	if !known && len(e.refusals) == maxRefusals {
		return
	}
	if !known {
		caller, _ := peer.FromContext(ctx) // gRPC always sets it
		host, _, _ := net.SplitHostPort(caller.Addr.String())
		e.hub.cfg.Logger.Warn("an agent is turned away", "node", node, "from", host, "error", string(why))
		r.why = clip(fmt.Sprintf("%s (it calls from %s)", why, cmp.Or(host, "this machine")))
	}
	r.last = time.Now()
	if foreign {
		r.disks = hello.Disks[:min(len(hello.Disks), structs.MaxReportedMounts)]
	}
	e.refusals[node] = r
}

// holdForeign refuses a call that could harm a disk which an agent of another cluster says that it has. That
// is what the servers meet who have lost their state, if a new node joins them and the host registers its disks again.
func (e *epoch) holdForeign(call verb.Call) error {
	switch call.Verb {
	case verb.Attach.Name, verb.Stage.Name, verb.Mount.Name, verb.DeleteVolume.Name:
	default:
		return nil
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	for node, r := range e.refusals {
		if slices.Contains(r.disks, link.Disk{Plugin: call.Plugin, ExternalID: call.Disk}) {
			return unsent("node %q, which belongs to another cluster, has the disk mounted; restore that cluster's backup here, "+
				"or stop that node's workloads and have it leave its cluster", node)
		}
	}
	return nil
}

// showRefusals keeps a finding for each agent that is being turned away. If that fails, the next look tries again.
func (e *epoch) showRefusals() {
	const forgetAfter = 5 * link.MaxRedial
	var findings []query.Finding
	e.mu.Lock()
	for node, r := range e.refusals {
		if time.Since(r.last) > forgetAfter {
			delete(e.refusals, node)
		} else {
			findings = append(findings, query.Finding{Kind: structs.FindingRefusedAgent, Node: node, Detail: r.why})
		}
	}
	e.mu.Unlock()
	// Those that the last leader has shown stay until their agents have had time to come here.
	if len(findings) > 0 || time.Since(e.began) > forgetAfter {
		_ = e.show(e.ctx, "", structs.FindingRefusedAgent, findings)
	}
}
