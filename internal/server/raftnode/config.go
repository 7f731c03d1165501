package raftnode

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"github.com/volclaim/volclaim/internal/server/role"
)

const (
	minElectionTimeout = 10 * time.Millisecond
	maxNameBytes       = 255
	// ioTimeout bounds one exchange with a peer that needs no work of it.
	ioTimeout = 10 * time.Second
)

// Config describes a node. Only Dir and FSM are required; with nothing else
// the node is a cluster of one, and opens no socket.
type Config struct {
	// Dir holds raft.db and snapshots/. It is created if it is missing.
	Dir string
	// FSM is the replicated state, empty at first. If it is a [raft.BatchingFSM] it gets batches.
	FSM raft.FSM
	// ID names this server for the life of Dir. Empty means the one that Dir has, or a random one.
	ID string

	// Listen is the host:port for raft and for forwarded calls.
	Listen string
	// Listener is used in place of Listen. The node closes it, even if Open fails.
	Listener net.Listener
	// Advertise is the host:port that other servers dial. The default is the listener's address.
	Advertise string
	// TLS turns on mutual TLS. It needs a certificate, RootCAs, ClientCAs and
	// [tls.RequireAndVerifyClientCert]. Whoever has a certificate of those authorities
	// is trusted as a server, unless it names another role.
	// Peers are verified against ServerName, or else the host dialled.
	TLS *tls.Config
	// InsecureAllowPlaintext permits listening beyond loopback without TLS.
	// Anyone who can reach the port can then read and write everything.
	InsecureAllowPlaintext bool

	// Bootstrap founds a new cluster if Dir is empty. Set it on one server only. It is
	// implied for a node that does not listen; any other starts empty and waits to be joined.
	Bootstrap bool
	// Join lists servers of a cluster, any of which is asked to admit this one, in the
	// background and until it is a voter. [Node.WaitReady] waits for that.
	Join []string

	// Lead runs once for each term in which this node leads, after that term's barrier, and
	// once more after a Restore. It must return soon after ctx ends. Two runs never overlap.
	// It may begin before Open returns.
	Lead func(ctx context.Context)
	// Handle serves [Node.OnLeader] and [Node.ReadOnLeader] on the leader, concurrently. It may
	// be called before Open returns. If its error matches ErrNotLeader or ErrClosed, which
	// promises that it changed nothing, the request is tried again. Forwarding keeps an error's text, and
	// its match with ErrUnknownOutcome, ErrTooLarge or a context's error; other types belong in the response.
	Handle func(ctx context.Context, request []byte) ([]byte, error)

	// Level is the highest format level that the FSM understands, and CurrentLevel returns
	// the one that it is at. No server joins unless it understands that. Both default to 1.
	Level        int
	CurrentLevel func() int
	// FirstEntry, if set, begins the log of a cluster that this node founds. It is
	// written together with the founding, so no crash can come between the two.
	FirstEntry []byte

	// ElectionTimeout is how long servers go without contact before followers call an
	// election and the leader steps down. The default is 1 s, the minimum 10 ms.
	ElectionTimeout time.Duration
	// SnapshotEntries and SnapshotBytes say how much log is applied before a snapshot is taken,
	// whichever comes first. As much again is kept for slow followers. The defaults are 32,768 and 64 MiB.
	SnapshotEntries, SnapshotBytes uint64
	// Logger gets the node's and raft's messages. The default is [slog.Default].
	Logger *slog.Logger

	// Hooks lets tests inject faults.
	Hooks Hooks
}

// Hooks are seams for fault tests. Each may be nil.
type Hooks struct {
	// LogStore wraps the log, above its cache, so that it sees every read.
	LogStore func(raft.LogStore) raft.LogStore
	// StableStore wraps the store of the term and the vote.
	StableStore func(raft.StableStore) raft.StableStore
	// SnapshotStore wraps the file snapshots.
	SnapshotStore func(raft.SnapshotStore) raft.SnapshotStore
	// Dial replaces the TCP dial, beneath TLS. To intercept accepting, wrap Config.Listener.
	Dial func(ctx context.Context, address string) (net.Conn, error)

	// Level is for the layer above, which puts it in Config.Level: the server then acts as one of an older release.
	Level int
}

func (c Config) listens() bool { return c.Listen != "" || c.Listener != nil }

func (c Config) withDefaults() Config {
	c.ElectionTimeout = cmp.Or(c.ElectionTimeout, time.Second)
	c.SnapshotEntries = cmp.Or(c.SnapshotEntries, 32<<10)
	c.SnapshotBytes = cmp.Or(c.SnapshotBytes, 64<<20)
	c.Logger = cmp.Or(c.Logger, slog.Default())
	c.Bootstrap = c.Bootstrap || !c.listens() && len(c.Join) == 0
	c.Level = cmp.Or(c.Level, 1)
	if c.CurrentLevel == nil {
		c.CurrentLevel = func() int { return 1 }
	}
	if c.Hooks.Dial == nil {
		c.Hooks.Dial = func(ctx context.Context, address string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "tcp", address)
		}
	}
	return c
}

// validate names every fault of c.
func (c Config) validate() error {
	var faults []error
	refuse := func(bad bool, fault string) {
		if bad {
			faults = append(faults, errors.New(fault))
		}
	}
	refuse(c.Dir == "", "Dir is empty")
	refuse(c.FSM == nil, "FSM is nil")
	refuse(c.Listen != "" && c.Listener != nil, "both Listen and Listener are set")
	refuse(!c.listens() && (c.Advertise != "" || len(c.Join) > 0), "Advertise and Join need Listen, or a listener")
	refuse(c.Bootstrap && len(c.Join) > 0, "both Bootstrap and Join are set: a server founds a cluster or joins one")
	refuse(c.ElectionTimeout < minElectionTimeout, fmt.Sprintf("ElectionTimeout is %v, below %v", c.ElectionTimeout, minElectionTimeout))
	if c.ID != "" {
		faults = append(faults, checkName("server ID", c.ID))
	}
	if c.Advertise != "" {
		faults = append(faults, checkAddress(c.Advertise))
	}
	for _, address := range c.Join {
		faults = append(faults, checkAddress(address))
	}
	if c.TLS != nil {
		faults = append(faults, role.CheckListener(c.TLS), role.CheckDialer(c.TLS))
	}
	if err := errors.Join(faults...); err != nil {
		return fmt.Errorf("invalid raft configuration: %w", err)
	}
	return nil
}

func checkName(what, name string) error {
	switch {
	case name == "":
		return fmt.Errorf("the %s is empty", what)
	case len(name) > maxNameBytes:
		return fmt.Errorf("the %s has %d bytes, and the limit is %d", what, len(name), maxNameBytes)
	case !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl):
		return fmt.Errorf("%s %q has control characters or is not UTF-8", what, name)
	}
	return nil
}

// checkAddress wants an address that another server can dial.
func checkAddress(address string) error {
	if err := checkName("address", address); err != nil {
		return err
	}
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		return fmt.Errorf("address %q is not host:port", address)
	}
	number, err := strconv.ParseUint(port, 10, 16)
	if err != nil || number == 0 {
		return fmt.Errorf("address %q needs a port from 1 to 65535", address)
	}
	if host == "" || net.ParseIP(host).IsUnspecified() {
		return fmt.Errorf("address %q names no host that another server could dial", address)
	}
	return nil
}

func (c Config) raftConfig(id string, logger hclog.Logger) *raft.Config {
	rc := raft.DefaultConfig()
	rc.LocalID = raft.ServerID(id)
	rc.Logger = logger
	rc.HeartbeatTimeout = c.ElectionTimeout
	rc.ElectionTimeout = c.ElectionTimeout
	rc.LeaderLeaseTimeout = c.ElectionTimeout
	// An idle follower learns of a commit only this late, and local reads wait for that.
	rc.CommitTimeout = min(c.ElectionTimeout/10, 20*time.Millisecond)
	rc.MaxAppendEntries = 512
	rc.ShutdownOnRemove = false
	// Raft's own slow timer stays on for the entries that compact cannot count, such as barriers.
	rc.SnapshotThreshold = c.SnapshotEntries
	rc.TrailingLogs = c.SnapshotEntries
	// storage.load restores it, since raft would fall back to an older one in silence.
	rc.NoSnapshotRestoreOnStart = true
	return rc
}

// Seams lets a public configuration carry [Hooks] without exporting them: it
// embeds Seams under an unexported alias.
type Seams struct{ hooks Hooks }

func (s *Seams) hooksOf() *Hooks { return &s.hooks }

// HooksOf returns the hooks of a configuration that embeds [Seams], to read or set.
func HooksOf(config interface{ hooksOf() *Hooks }) *Hooks { return config.hooksOf() }
