package replay

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/fsm"
	"github.com/volclaim/volclaim/structs"
)

// A store drops the events of an entry that has tens of thousands. One that was
// restored after the entry lacks them in the same way.
func TestEventsThatTheStoreHasDropped(t *testing.T) {
	r, err := Open(t.Context(), "testdata/incident", Config{})
	require.NoError(t, err)
	defer func() { assert.NoError(t, r.Close()) }()

	before, seen := r.at, map[structs.ClaimState]bool{}
	_, err = r.Find(t.Context(), func(step Step) bool {
		last := map[structs.ClaimKey]structs.ClaimEvent{}
		for _, e := range step.Events {
			last[e.Claim], seen[e.State] = e, true
		}
		restored := fsm.New()
		restored.Install(step.State)
		events, _ := eventsBetween(before.State, step.State)
		assert.Len(t, events, len(last), "at index %d", step.Index)
		for _, e := range events {
			assert.Equal(t, last[e.Claim], e)
		}
		before = step
		return false
	})
	assert.ErrorIs(t, err, ErrNotFound)
	assert.Len(t, seen, 5, "every state of a claim")
}
