package faulttest

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim"
	"github.com/volclaim/volclaim/internal/sim/storagesim"
	"github.com/volclaim/volclaim/structs"
)

func prompt(_ context.Context, _ structs.Call, land func() error) error { return land() }

// newBlindCluster is led by s0, which never notices that it is cut off, and
// goes on believing that it leads.
func newBlindCluster(t *testing.T, storage *storagesim.Storage, blind conduct) *cluster {
	return newCluster(t, 3, func(cfg *volclaim.ServerConfig) {
		driver{storage, prompt}.install(cfg)
		if cfg.ID == "s0" {
			cfg.ElectionTimeout = time.Hour
			driver{storage, blind}.install(cfg)
		} else {
			cfg.ElectionTimeout = 5 * election // so that load alone does not depose s0
		}
	})
}

// depose cuts s0 off, and returns a time just before another server took over.
func (c *cluster) depose() time.Time {
	before := time.Now()
	c.split(isolating("s0"))
	eventually(c.t, "a new leader", func() bool {
		now := time.Now()
		if c.server("s1").Leading() || c.server("s2").Leading() {
			return true
		}
		before = now
		return false
	})
	return before
}

func TestADeposedLeaderAnswersNothingButLocalReads(t *testing.T) {
	t.Parallel()
	c, h := newBlindCluster(t, storagesim.New(storagesim.Config{}), prompt), newHistory()
	c.apply("s0", fleet(election, structs.SingleNodeWriter, "db")...)
	deposed := c.server("s0")
	require.Equal(t, accepted, h.write(within(t, patience), t, deposed, request{Volume: "db", Place: "a", Node: "n1"}))
	c.depose()
	for h.write(within(t, patience), t, c.server("s1"), request{Volume: "db", End: "a"}) != accepted {
		require.Less(t, h.count(unknown, failed), 10)
	}
	require.True(t, deposed.Leading())

	// Its own state would refuse this claim, and show "a" to this read.
	assert.Equal(t, failed, h.write(within(t, election), t, deposed, request{Volume: "db", Place: "b", Node: "n2"}))
	seen, _ := h.read(within(t, election), deposed, "db", volclaim.ReadOptions{})
	assert.Equal(t, failed, seen.Outcome)
	assert.Equal(t, porcupine.Ok, h.check())

	seen, _ = h.read(within(t, patience), deposed, "db", volclaim.ReadOptions{Local: true})
	assert.Equal(t, "a", seen.Holder)
	assert.Equal(t, porcupine.Illegal, h.check())
}

// The old leader's driver repeats its call for most of the time that the
// host's duty allows, while the new leader moves the volume to another node.
func TestADeposedLeaderThatKeepsCallingStorageSharesNothing(t *testing.T) {
	t.Parallel()
	const settle = 1500 * time.Millisecond
	for _, stuck := range []structs.Call{structs.CallAttach, structs.CallStage, structs.CallMount} {
		t.Run(string(stuck), func(t *testing.T) {
			t.Parallel()
			storage, calling := storagesim.New(storagesim.Config{}), make(chan func() error, 1)
			c := newBlindCluster(t, storage, func(ctx context.Context, call structs.Call, land func() error) error {
				if call != stuck {
					return land()
				}
				select {
				case calling <- land:
				default:
				}
				<-ctx.Done()
				return ctx.Err()
			})
			c.apply("s0", fleet(settle, structs.SingleNodeWriter, "db")...)
			c.apply("s0", place("a", "n1", "db"))
			eventually(t, "the call", func() bool { return len(calling) > 0 })
			land := <-calling
			limit := c.depose().Add(settle)
			var repeats sync.WaitGroup
			defer repeats.Wait()
			repeats.Go(func() {
				for pace := time.Tick(time.Millisecond); time.Until(limit) > settle/4; <-pace {
					_ = land()
				}
			})
			storage.StartAllocation("b", "n2")
			c.apply("s1", structs.DeleteAllocation{ID: "a"}, place("b", "n2", "db"))
			eventually(t, "the detach", func() bool {
				return storage.Calls(storagesim.Tally{Call: structs.CallDetach}) > 0 || storage.Err() != nil
			})
			require.NoError(t, storage.Err())
			require.False(t, time.Now().Before(limit), "the volume was detached while the old call could still land")
			c.waitMounted("s1", "b")
			repeats.Wait()
			require.NoError(t, storage.Err())
			assert.Equal(t, []string{"n2"}, storage.Attached(diskOf("db")))

			c.split(nil)
			storage.EndAllocation("b")
			c.apply("s1", structs.DeleteAllocation{ID: "b"})
			c.requireReleased("s1", storage, "db")
			c.agreed()

			// The waiting was needed: past the settle time, the same call does harm.
			_ = land()
			assert.True(t, storage.Err() != nil || len(storage.Attached(diskOf("db"))) > 0)
		})
	}
}
