// Package link is what an agent and the hub say to each other: JSON messages over gRPC.
//
// The agent opens one stream, which is its session:
//
//	agent: Hello       who it is
//	hub:   Welcome     sent only by a leader that a quorum has confirmed since the Hello came
//	agent: Heartbeat   regularly; the hub answers each with an Ack
//	hub:   Call        at any time; the agent answers each with a Reply, in any order
//
// An agent has one session at a time. Only once that has ended does it say Hello again, to all
// servers at once, and it takes the first Welcome. So each of its sessions is with a leader at
// least as new as the one before. A server that does not lead holds a Hello back for a moment,
// in case it is about to. The agent keeps its connections to those, so an election costs no handshake.
//
// Version 2 adds the agent's cluster, its identity and the position that it has seen, more
// in a report of mounts, and the verbs Adopt and Idle.
package link

import (
	"encoding/json"
	"time"

	"github.com/volclaim/volclaim/structs"
)

const (
	// Version is the version of the protocol that an agent speaks.
	Version = 2

	// Version1 is the last release's, which a hub also serves.
	Version1 = 1

	// MaxBody is the limit of a call's request and of its result, in bytes.
	MaxBody = 64 << 20

	// MaxCalls is how many calls one agent can have under way.
	MaxCalls = 512

	// MaxRedial is the longest that an agent without a leader waits before it tries a server again.
	MaxRedial = time.Second

	// ConnectTimeout is how long a server that is frozen or cut off keeps an agent in doubt.
	ConnectTimeout = 3 * time.Second

	// UsageInterval is the longest time between two of an agent's usage reports, unless some volumes do not answer.
	UsageInterval = 30 * time.Second
)

// Stamp is a reading of an agent's monotonic clock. Only that agent knows when it was.
type Stamp time.Duration

// FromAgent is a message with one field set.
type FromAgent struct {
	Hello     *Hello     `json:"hello,omitempty"`
	Heartbeat *Heartbeat `json:"heartbeat,omitempty"`
	Reply     *Reply     `json:"reply,omitempty"`
}

// FromHub is a message with one field set, beside Position.
type FromHub struct {
	// Position is how far the leader's state had come when it sent the message.
	Position Position `json:"position,omitzero"`

	Welcome *Welcome `json:"welcome,omitempty"`
	Ack     *Ack     `json:"ack,omitempty"`
	Call    *Call    `json:"call,omitempty"`
}

// Hello opens a session.
type Hello struct {
	Version int    `json:"version"`
	Node    string `json:"node"`
	BootID  string `json:"boot_id"`
	Sent    Stamp  `json:"sent"`

	// Cluster is the one that the agent belongs to, or empty if it has yet to join one.
	// Seen is the latest position that a leader of that cluster has told it of.
	Cluster string   `json:"cluster,omitempty"`
	Seen    Position `json:"seen,omitzero"`

	Identity structs.Identity `json:"identity,omitzero"`

	// Process is a random ID of this run of the agent, and Search counts its searches for a leader.
	Process string `json:"process,omitempty"`
	Search  uint64 `json:"search,omitempty"`

	// Stranded says that this search has failed at every server, and that none of those gave a [Refusal].
	Stranded bool `json:"stranded,omitempty"`

	// Disks are those that the machine may be writing to. An agent names them once it has had a [Refusal].
	Disks []Disk `json:"disks,omitempty"`

	// NewJournal says that the agent remembers no earlier session, and so no promise that it made in one.
	NewJournal bool `json:"new_journal,omitempty"`

	// SelfFenceTime is as in [structs.ArmNode]. If it is set, the Welcome and
	// each Ack grant a lease, which runs from when the message they answer was sent.
	SelfFenceTime time.Duration `json:"self_fence_time,omitempty"`
}

// Disk names a disk in storage.
type Disk struct {
	Plugin     string `json:"plugin"`
	ExternalID string `json:"external_id"`
}

// Welcome accepts a session.
type Welcome struct {
	Cluster string `json:"cluster"`
	Epoch   uint64 `json:"epoch"`

	// Heartbeat is the longest time that may pass between two heartbeats.
	Heartbeat time.Duration `json:"heartbeat"`

	// NextSerial is higher than the ID of every attachment for which the node can have had
	// a call. It is [FirstSerial] for a node that is new to the cluster.
	NextSerial uint64 `json:"next_serial"`

	// OtherAgent says that one with another directory has served the node last, in this boot. The journal lacks its calls.
	OtherAgent bool `json:"other_agent,omitempty"`
}

// FirstSerial is lower than or equal to the ID of any attachment.
const FirstSerial = 1

// Heartbeat shows that an agent is alive.
type Heartbeat struct {
	Sent Stamp `json:"sent"`

	// Changed asks the hub to fetch a new [Report].
	Changed bool `json:"changed,omitempty"`
}

// Ack answers the heartbeat that was sent at Sent.
type Ack struct {
	Sent Stamp `json:"sent"`
}

// Call asks an agent to do something.
type Call struct {
	ID      uint64          `json:"id"`
	Verb    string          `json:"verb"`
	Request json.RawMessage `json:"request"`

	// Epoch is that of the leader that decided on the call.
	Epoch uint64 `json:"epoch"`

	// Deadline is on the agent's own clock. A timeout would not do: a call can
	// spend any time in the network, or in the socket of a frozen process.
	Deadline Stamp `json:"deadline"`

	// SettleTime is the plugin's.
	SettleTime time.Duration `json:"settle_time,omitempty"`
}

// Reply answers the call with the same ID.
type Reply struct {
	ID     uint64               `json:"id"`
	Result json.RawMessage      `json:"result,omitempty"`
	Error  *structs.DriverError `json:"error,omitempty"`
}

// MountsQuery asks the hub for an allocation's mounts.
type MountsQuery struct {
	Node       string `json:"node"`
	Allocation string `json:"allocation"`

	// Wait lets the hub hold the answer back for a few seconds while a claim is pending.
	Wait bool `json:"wait,omitempty"`
}

// MountsAnswer has the mounts, unless Pending or Never is set.
type MountsAnswer struct {
	Mounts []structs.Mount `json:"mounts,omitempty"`

	// These are the Claim and the Cause of a [structs.NotMountedError].
	Pending *structs.ClaimView `json:"pending,omitempty"`
	Never   string             `json:"never,omitempty"`
}

// UsageReport is how full a node's volumes are. An agent sends it to every server, outside its session.
type UsageReport struct {
	Node     string                `json:"node"`
	Cluster  string                `json:"cluster"`
	Readings []structs.UsageReport `json:"readings"`
}
