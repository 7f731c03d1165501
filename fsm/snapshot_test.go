package fsm_test

import (
	"bytes"
	"errors"
	"io"
	"syscall"
	"testing"
	"testing/iotest"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/fsm"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

// sink is a raft.SnapshotSink on a disk with so much room.
type sink struct {
	data  bytes.Buffer
	room  int
	ended []string
}

func largeSink() *sink { return &sink{room: 1 << 20} }

func (s *sink) Write(p []byte) (int, error) {
	if s.data.Len()+len(p) > s.room {
		return 0, syscall.ENOSPC
	}
	return s.data.Write(p)
}

func (s *sink) ID() string    { return "test" }
func (s *sink) Close() error  { s.ended = append(s.ended, "closed"); return nil }
func (s *sink) Cancel() error { s.ended = append(s.ended, "cancelled"); return nil }

func snapshotOf(t *testing.T, machine *fsm.FSM) []byte {
	t.Helper()
	image, err := machine.Snapshot()
	require.NoError(t, err)
	defer image.Release()
	s := largeSink()
	require.NoError(t, image.Persist(s))
	require.Equal(t, []string{"closed"}, s.ended)
	return s.data.Bytes()
}

func restore(machine *fsm.FSM, data []byte) error {
	return machine.Restore(io.NopCloser(bytes.NewReader(data)))
}

func TestASnapshotIsAPointInTime(t *testing.T) {
	machine := claimed(t, "a1")
	want := snapshotOf(t, machine)
	image, err := machine.Snapshot()
	require.NoError(t, err)
	apply(t, machine, 11, structs.DeleteAllocation{ID: "a1"})
	s := largeSink()
	require.NoError(t, image.Persist(s))
	assert.Equal(t, want, s.data.Bytes())
	assert.NotEqual(t, want, snapshotOf(t, machine))
}

func TestASinkThatFillsUpIsCancelled(t *testing.T) {
	machine := claimed(t, "a1")
	image, err := machine.Snapshot()
	require.NoError(t, err)
	for room := range len(snapshotOf(t, machine)) {
		s := &sink{room: room}
		require.ErrorIs(t, image.Persist(s), syscall.ENOSPC)
		require.Equal(t, []string{"cancelled"}, s.ended)
	}
}

func TestASnapshotIsASectionOfTheHostsStream(t *testing.T) {
	source, s := current(t, claimed(t, "a1")), largeSink()
	require.NoError(t, fsm.WriteSnapshot(s, source))
	assert.Empty(t, s.ended)
	s.data.WriteString("the host's tables")

	for _, wrap := range []func(io.Reader) io.Reader{iotest.OneByteReader, iotest.HalfReader, func(r io.Reader) io.Reader { return r }} {
		stream := bytes.NewBuffer(s.data.Bytes())
		snap, err := fsm.ReadSnapshot(wrap(stream))
		require.NoError(t, err)
		assert.Equal(t, "the host's tables", stream.String())

		machine := claimed(t, "other")
		machine.Install(snap)
		assert.Equal(t, fsm.Digest(source), fsm.Digest(current(t, machine)))
		apply(t, machine, 11, structs.DeleteAllocation{ID: "a1"})
		assert.Equal(t, fsm.Digest(source), fsm.Digest(snap), "what was installed stays as it was")
	}
}

func TestAStreamWithoutOurSectionLeadsToAReset(t *testing.T) {
	_, err := fsm.ReadSnapshot(bytes.NewReader(nil))
	require.ErrorIs(t, err, fsm.ErrNoSnapshot)

	machine := claimed(t, "a1")
	machine.Reset()
	assert.Equal(t, snapshotOf(t, fsm.New()), snapshotOf(t, machine))
	apply(t, machine, 1, fleet...) // the index starts again too
}

func TestEveryTruncationAndBitFlipIsRefusedAndChangesNothing(t *testing.T) {
	data, machine := snapshotOf(t, claimed(t, "a1")), claimed(t, "other")
	before, changed := snapshotOf(t, machine), current(t, machine).Changed(t.Context())
	for i := range data {
		want := fsm.ErrCorrupt
		if i == 0 {
			want = fsm.ErrNoSnapshot
		}
		require.ErrorIs(t, restore(machine, data[:i]), want, "cut at %d", i)

		failing := io.MultiReader(bytes.NewReader(data[:i]), iotest.ErrReader(syscall.EIO))
		require.ErrorIs(t, machine.Restore(io.NopCloser(failing)), syscall.EIO, "unreadable from %d", i)

		for bit := range 8 {
			data[i] ^= 1 << bit
			err := restore(machine, data)
			require.True(t, errors.Is(err, fsm.ErrCorrupt) || errors.Is(err, fsm.ErrNewerFormat), "bit %d of byte %d: %v", bit, i, err)
			data[i] ^= 1 << bit
		}
	}
	assert.Equal(t, before, snapshotOf(t, machine))
	assert.False(t, closed(changed))
	assert.NoError(t, restore(machine, data))
}

func TestARestoreWakesBlockedReaders(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		machine := claimed(t, "other")
		unrelated := current(t, machine).Changed(t.Context(), structs.VolumeKey{ID: "in neither state"})
		waited := make(chan error, 1)
		go func() {
			_, err := machine.Store().Wait(t.Context(), func(s *state.Snapshot) bool { _, found := s.Allocation("a1"); return found })
			waited <- err
		}()
		synctest.Wait()
		require.Empty(t, waited)

		source := claimed(t, "a1")
		apply(t, source, 20)
		require.NoError(t, restore(machine, snapshotOf(t, source)))
		assert.NoError(t, <-waited)
		assert.True(t, closed(unrelated))
	})
}
