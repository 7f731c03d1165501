package state_test

import (
	"fmt"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/internal/core/eventlog"
	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

func TestEventsAreCopies(t *testing.T) {
	store, _, write := writable(mounted(t, ""))
	write(structs.DeleteAllocation{ID: "a1"})
	for range 2 {
		events := heldEvents(t, store).OfVolume(db.Canonical())
		require.Len(t, events, 1)
		assert.Equal(t, "n1", events[0].Claim.Node)
		events[0].Claim.Node = "changed by a reader"
	}
}

func TestAWriteWakesNoWatcherOfAnotherVolume(t *testing.T) {
	store, _, write := writable(mounted(t, "node n2 max-volumes=3\nvolume v1\nvolume v2\nvolume v3\nrun"))
	watch := func(volumes ...structs.VolumeKey) <-chan struct{} {
		snap, err := store.Snapshot()
		require.NoError(t, err)
		return snap.Changed(t.Context(), volumes...)
	}
	var ofOne []<-chan struct{}
	for i := range 20_000 { // enough to share every hash
		ofOne = append(ofOne, watch(structs.VolumeKey{ID: fmt.Sprint("other-", i)}))
	}
	ofTwo := watch(db, structs.VolumeKey{ID: "other"})
	woken := func() (n int) {
		for _, changed := range ofOne {
			if fired(changed) {
				n++
			}
		}
		return n
	}

	write(onN2("b1", "v1"))
	assert.Zero(t, woken())
	assert.False(t, fired(ofTwo))
	write(onN2("b2", "v2"))
	assert.Zero(t, woken())
	assert.True(t, fired(ofTwo), "two volumes no longer fit on n2")
	write(onN2("b3", "v3"))
	assert.Equal(t, len(ofOne), woken(), "n2 is full")

	ofDB := watch(db)
	write(structs.UpsertNode{ID: "n2", Draining: true})
	assert.True(t, fired(ofDB), "any node may be where it is wanted")
}

func TestAWriteDoesNotWaitForAReader(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, writer := state.NewStore()
		slow, asked := make(chan struct{}), 0
		go func() {
			_, err := store.Wait(t.Context(), func(s *state.Snapshot) bool {
				asked++
				if s.Index() > 0 {
					<-slow
				}
				return s.Index() == 3
			})
			assert.NoError(t, err)
		}()
		for index := range uint64(3) {
			synctest.Wait()
			writer.Apply(state.Batch{Index: index + 1})
		}
		close(slow)
		synctest.Wait()
		assert.Equal(t, 3, asked, "at first, after the first write, and once for the other two")
	})
}

func TestMaintenanceWakesTheWatchersOfVolumes(t *testing.T) {
	c := mounted(t, "")
	for _, toggle := range []func(){c.StartMaintenance, c.EndMaintenance} {
		changed := c.Snapshot().Changed(t.Context(), structs.VolumeKey{ID: "any"})
		toggle()
		assert.True(t, fired(changed))
	}
}

func heldEvents(t *testing.T, store *state.Store) *eventlog.Log {
	snap, err := store.Snapshot()
	require.NoError(t, err)
	return &tables.Of(snap).Events
}
