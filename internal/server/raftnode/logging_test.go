package raftnode

import (
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/internal/test/testlog"
)

func TestAHealthyClusterIsQuiet(t *testing.T) {
	a, b, c := trio(t, secured(newTLS(t)), snapshotEvery(4), func(c *Config) { c.ElectionTimeout = 5 * time.Second })
	b.write(t, numbered(20)...)
	require.NoError(t, a.TransferLeadership(testContext(t), ""))
	require.NoError(t, a.Remove(testContext(t), "c"))
	for _, r := range []*rig{c, b, a} {
		require.NoError(t, r.Close())
	}
	require.Empty(t, a.logs.String()+b.logs.String()+c.logs.String())
}

func TestADeadPeerIsReported(t *testing.T) {
	a, _, c := trio(t)
	require.NoError(t, c.Close())
	eventually(t, "a warning", func() bool { return strings.Contains(a.logs.String(), c.Address()) })
}

func TestARepeatingFailureIsLoggedOncePerStep(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out testlog.Buffer
		log := newLogger(Config{Logger: slog.New(slog.NewTextHandler(&out, nil))}).forRaft()
		for range 1000 {
			log.Error("failed to heartbeat to", "peer", raft.ServerAddress("b:1"))
			log.Error("failed to appendEntries to", "peer", raft.Server{ID: "b", Address: "b:1"})
			log.With("id", 7).Error("disk trouble", "detail", hclog.Fmt("%d of %d", 1, 2))
			time.Sleep(100 * time.Millisecond)
		}
		require.Equal(t, 7, strings.Count(out.String(), "b:1"), "after 1, 2, 4, 8, 16, 32 and 64 s")
		require.Equal(t, 7, strings.Count(out.String(), `msg="disk trouble" id=7 detail="1 of 2"`), "after 0, 1, 3, 7, 15, 31 and 63 s")

		time.Sleep(time.Hour)
		log.Error("failed to heartbeat to", "peer", raft.ServerAddress("b:1"))
		require.Equal(t, 7, strings.Count(out.String(), "b:1"), "a blip after a long silence")
	})
}
