package volclaim_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim"
	"github.com/volclaim/volclaim/fsm"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

func backup(t *testing.T, s *server) []byte {
	t.Helper()
	var stream bytes.Buffer
	require.NoError(t, s.Backup(bounded(t), &stream))
	return stream.Bytes()
}

func TestRestoreTakesTheClusterBack(t *testing.T) {
	site := newSite(t)
	leader, b, c := site.trio(steady)
	leader.apply(place("a1", "n1"))
	mounts := leader.mounted("a1")
	saved := backup(t, b)
	later := leader.apply(volume("later"))

	require.ErrorIs(t, b.Restore(bounded(t), bytes.NewReader(saved)), volclaim.ErrNotLeader)
	require.True(t, has(c.read(), "later"))
	woken := background(func() error {
		return errorOf(c.Wait(t.Context(), func(snap *state.Snapshot) bool { return !has(snap, "later") }))
	})

	require.NoError(t, leader.Restore(bounded(t), bytes.NewReader(saved)))
	for _, s := range []*server{c, b, leader} {
		snap := s.read()
		require.False(t, has(snap, "later"))
		require.Greater(t, snap.Index(), later, "indexes go on rising")
		require.Equal(t, mounts, s.mounted("a1"))
	}
	require.NoError(t, receive(t, woken))

	c.apply(structs.DeleteAllocation{ID: "a1"})
	c.awaitFree() // so a watcher runs on the restored state
	require.Len(t, roles(t, c), 3)
	requireAgreement(t, leader, b, c)
}

func TestRestoreIntoAShorterLog(t *testing.T) {
	site := newSite(t)
	old := site.open()
	old.apply(append(world(), place("a1", "n1"))...)
	mounts := old.mounted("a1")
	for i := range 50 {
		old.apply(volume(fmt.Sprint("v", i)))
	}
	saved, index := backup(t, old), old.read().Index()
	require.NoError(t, old.Close())

	a, b, c := site.trio(steady)
	require.Less(t, a.read().Index(), index)
	require.NoError(t, a.Restore(bounded(t), bytes.NewReader(saved)))
	require.Equal(t, mounts, b.mounted("a1"))
	require.Greater(t, c.apply(volume("logs")), index)
	requireAgreement(t, a, b, c)

	for _, s := range []*server{a, b, c} {
		require.NoError(t, s.Close())
	}
	require.NoError(t, volclaim.RecoverQuorum(volclaim.ServerConfig{Dir: b.cfg.Dir}))
	snap := site.open(like(b)).read()
	require.True(t, has(snap, "v49") && has(snap, "logs"), "the restore reached a follower's disk")
}

func TestBadBackupChangesNothing(t *testing.T) {
	s := newSite(t).open()
	s.apply(world()...)
	good := backup(t, s)
	s.apply(volume("later"))
	digest := fsm.Digest(s.read())

	flipped := slices.Clone(good)
	flipped[len(flipped)/2] ^= 1
	for name, stream := range map[string]io.Reader{
		"empty":      strings.NewReader(""),
		"text":       strings.NewReader("not a backup, but long enough to be the start of one"),
		"truncated":  bytes.NewReader(good[:len(good)-1]),
		"flipped":    bytes.NewReader(flipped),
		"doubled":    bytes.NewReader(slices.Concat(good, good)),
		"unreadable": io.MultiReader(bytes.NewReader(good), iotest.ErrReader(errors.New("a bad sector"))),
	} {
		err := s.Restore(bounded(t), stream)
		require.Error(t, err, name)
		require.NotErrorIs(t, err, volclaim.ErrUnknownOutcome, name)
		require.Equal(t, digest, fsm.Digest(s.read()), name)
	}
	require.NoError(t, s.Restore(bounded(t), bytes.NewReader(good)))
	require.False(t, has(s.read(), "later"))
}

func TestBackupReportsItsWritersError(t *testing.T) {
	s := newSite(t).open()
	r, w := io.Pipe()
	errFull := errors.New("the disk is full")
	require.NoError(t, r.CloseWithError(errFull))
	require.ErrorIs(t, s.Backup(bounded(t), w), errFull)
}

func TestCloseDoesNotWaitForAStalledBackup(t *testing.T) {
	s := newSite(t).open()
	r, w := io.Pipe()
	restore := background(func() error { return s.Restore(t.Context(), r) })
	require.NoError(t, errorOf(w.Write([]byte("x"))))
	require.NoError(t, receive(t, background(s.Close)))
	require.NoError(t, w.Close())
	require.Error(t, receive(t, restore))
}

// Whoever followed the events up to a restore has a wrong picture after it,
// whether the backup is older than the last event seen or newer.
func TestRestoreIsAGapInTheEvents(t *testing.T) {
	site := newSite(t)
	s := site.open()
	early := s.apply(world()...)
	s.apply(place("a1", "n1"))
	s.mounted("a1")
	saved := backup(t, s)
	s.apply(structs.Plan{Stop: []string{"a1"}})
	late := s.read().Index()
	blocked := background(func() error { return errorOf(s.Events(t.Context(), volclaim.EventQuery{After: late})) })

	require.NoError(t, s.Restore(bounded(t), bytes.NewReader(saved)))
	resume := s.read().Index()
	s.apply(structs.DeleteAllocation{ID: "a1"})
	require.ErrorIs(t, receive(t, blocked), state.ErrGap)
	for _, after := range []uint64{early, late} {
		require.ErrorIs(t, errorOf(s.Events(bounded(t), volclaim.EventQuery{After: after})), state.ErrGap)
	}
	events, err := s.Events(bounded(t), volclaim.EventQuery{After: resume})
	require.NoError(t, err)
	require.Equal(t, structs.ClaimPast, events[0].State)
}
