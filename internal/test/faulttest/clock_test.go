package faulttest

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/internal/sim/storagesim"
	"github.com/volclaim/volclaim/structs"
)

// doubtfulAttach is a driver whose attaches take effect and then fail, with an unknown outcome, until it is mended.
type doubtfulAttach struct {
	mended     atomic.Bool
	firstBegan atomic.Pointer[time.Time]
}

func (d *doubtfulAttach) conduct(_ context.Context, call structs.Call, land func() error) error {
	began := time.Now()
	err := land()
	if call != structs.CallAttach || d.mended.Load() {
		return err
	}
	d.firstBegan.CompareAndSwap(nil, &began)
	return errors.New("connection reset")
}

// newDoubtfulCluster returns once an attach of allocation a has failed, under a leader whose clock is ahead by skew.
func newDoubtfulCluster(t *testing.T, settle, skew time.Duration) (*cluster, *storagesim.Storage, *doubtfulAttach) {
	storage, attach := storagesim.New(storagesim.Config{}), new(doubtfulAttach)
	c := newCluster(t, 3, driver{storage, attach.conduct}.install)
	for _, id := range c.ids {
		c.setClock(id, skew)
	}
	c.apply("s0", fleet(settle, structs.SingleNodeWriter, "db")...)
	c.apply("s0", place("a", "n1", "db"))
	c.awaitBlocker("a", "connection reset")
	return c, storage, attach
}

func TestRetriesGoOnAfterTheClockStepsBack(t *testing.T) {
	t.Parallel()
	c, _, attach := newDoubtfulCluster(t, time.Second, 0)
	c.setClock(c.leader(), -time.Hour)
	attach.mended.Store(true)
	c.waitMounted("s0", "a")
	c.agreed()
}

func TestDeadlinesOfAClockThatWasAheadLastOnlyTheSettleTime(t *testing.T) {
	t.Parallel()
	for name, then := range map[string]func(*cluster){
		"under the same leader": func(*cluster) {},
		"under the next leader": func(c *cluster) { require.NoError(c.t, c.server("s0").TransferLeadership(within(c.t, patience), "")) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c, storage, _ := newDoubtfulCluster(t, time.Second, 24*time.Hour)
			for _, id := range c.ids {
				c.setClock(id, 0)
			}
			then(c)
			c.apply("s0", structs.DeleteAllocation{ID: "a"})
			c.requireReleased("s0", storage, "db")
			c.agreed()
		})
	}
}

func TestAStepForwardDoesNotCutTheSettleTimeShort(t *testing.T) {
	t.Parallel()
	const settle = 4 * time.Second
	c, storage, attach := newDoubtfulCluster(t, settle, 0)
	for _, id := range c.ids {
		c.setClock(id, 24*time.Hour)
	}
	c.apply("s0", structs.DeleteAllocation{ID: "a"})
	eventually(t, "the detach", func() bool { return storage.Calls(storagesim.Tally{Call: structs.CallDetach}) > 0 })
	// The watcher reads its clock a moment before the driver does.
	require.Greater(t, time.Since(*attach.firstBegan.Load()), settle*3/4, "the attach could still have landed")
	c.requireReleased("s0", storage, "db")
}
