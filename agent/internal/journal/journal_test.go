package journal

import (
	"bytes"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/structs"
)

// memoryDir is a [machine.Dir] that counts what it is asked to write.
type memoryDir struct {
	files          map[string][]byte
	full           bool
	written, syncs int
}

func newDir() *memoryDir { return &memoryDir{files: map[string][]byte{}} }

func (d *memoryDir) List() ([]string, error) { return slices.Collect(maps.Keys(d.files)), nil }
func (d *memoryDir) Close() error            { return nil }

func (d *memoryDir) Read(name string) ([]byte, error) {
	if data, ok := d.files[name]; ok {
		return data, nil
	}
	return nil, fs.ErrNotExist
}

func (d *memoryDir) Replace(name string, data []byte) error {
	if d.full && len(data) > 0 {
		return syscall.ENOSPC
	}
	d.files[name], d.written, d.syncs = data, d.written+len(data), d.syncs+2
	return nil
}

func (d *memoryDir) Overwrite(name string, offset int, data []byte, durable bool) error {
	file, err := d.Read(name)
	if err == nil {
		d.written += copy(file[offset:offset+len(data)], data)
	}
	if durable {
		d.syncs++
	}
	return err
}

func (d *memoryDir) Rename(from, to string) error {
	data, err := d.Read(from)
	if err == nil {
		delete(d.files, from)
		d.files[to] = data
	}
	return err
}

func (d *memoryDir) Remove(name string) error {
	delete(d.files, name)
	return nil
}

func open(t *testing.T, dir *memoryDir, bootID string) *Journal {
	j, err := Open(dir, bootID)
	require.NoError(t, err)
	return j
}

// begun returns a directory whose journal has outlasted a reboot, and knows of every call.
func begun(t *testing.T) (*memoryDir, *Journal) {
	dir := newDir()
	require.NoError(t, open(t, dir, "first").Update(func(s *State) { s.FirstSerial = 7 }))
	return dir, open(t, dir, "boot")
}

func put(path string) func(*State) {
	return func(s *State) { s.Put(Mount{Request: structs.NodeRequest{TargetPath: path}}) }
}

func paths(j *Journal) (found []string) {
	for _, m := range j.state.Mounts(func(*Mount) bool { return true }) {
		found = append(found, Path(m.Request))
	}
	return found
}

func TestAJournalOfVersion1Opens(t *testing.T) {
	recorded, err := os.ReadFile("testdata/version1.json")
	require.NoError(t, err)
	for _, full := range []bool{false, true} {
		dir := newDir()
		dir.files[fileName], dir.full = slices.Clone(recorded), full
		open(t, dir, "boot-1")
		j := open(t, dir, "boot-1")
		assert.Equal(t, full, j.Lost(), "it has no room to go on in")
		assert.Equal(t, full, j.state.FirstSerial == 0)

		mounts := j.state.Mounts(func(m *Mount) bool { return m.Ready && m.Seen })
		require.Len(t, mounts, 2)
		assert.Equal(t, "db1", mounts[0].Request.Allocation)
		assert.Equal(t, mounts[0].Request.StagingPath, Path(mounts[1].Request))
		assert.Equal(t, 3*time.Minute, mounts[0].SettleTime)
		assert.True(t, j.state.MayWrite())
		require.Len(t, j.state.calls, 1)
		for _, c := range j.state.calls {
			assert.True(t, j.state.Unanswered(structs.TrackRequest{Plugin: "toy", ExternalID: c.ExternalID, ExternalNodeID: "m-n1", OnController: true}))
		}
	}
}

// An agent wrote the file. It mounted two volumes, released one, and was killed during the attach of a third.
func TestAJournalOfVersion2Opens(t *testing.T) {
	recorded, err := os.ReadFile("testdata/version2.bin")
	require.NoError(t, err)
	dir := newDir()
	dir.files[fileName] = recorded
	j := open(t, dir, "boot-1")
	assert.False(t, j.Lost())
	assert.NotZero(t, j.state.FirstSerial)
	assert.NotZero(t, j.state.Seen.Index)
	assert.Equal(t, []string{"/var/lib/volclaim/volumes"}, j.state.MountRoots)

	mounts := j.state.Mounts(func(*Mount) bool { return true })
	require.Len(t, mounts, 2)
	assert.Equal(t, "db1", mounts[0].Request.Allocation)
	assert.Equal(t, mounts[0].Request.StagingPath, Path(mounts[1].Request))
	for _, m := range mounts {
		assert.True(t, m.Ready && m.Seen)
		require.Len(t, m.Made, 1)
		assert.Equal(t, Path(m.Request), m.Made[0].Path)
	}
	require.Len(t, j.state.calls, 1)
	for _, c := range j.state.calls {
		assert.True(t, j.state.Unanswered(structs.TrackRequest{Plugin: "toy", ExternalID: c.ExternalID, ExternalNodeID: "m-n1", OnController: true}))
	}
}

func TestEachChangeCostsTheSame(t *testing.T) {
	cost := func(mounts int) *memoryDir {
		dir, j := begun(t)
		dir.written, dir.syncs = 0, 0
		for i := range mounts {
			require.NoError(t, j.Update(put(fmt.Sprint("/m/", i))))
		}
		spent := *dir
		assert.Len(t, paths(open(t, dir, "boot")), mounts)
		return &spent
	}
	few, many := cost(1000), cost(10_000)
	assert.Less(t, many.written, 15*few.written)
	assert.Less(t, many.syncs, 20)
}

func TestARecordThatIsCutShortIsDropped(t *testing.T) {
	for _, full := range []bool{false, true} {
		dir, j := begun(t)
		require.NoError(t, j.Update(put("/a")))
		start := j.end
		require.NoError(t, j.Update(put("/b/with/a/path/that/is/longer/than/what/comes/next")))
		file := dir.files[fileName]
		for end := start; end < j.end-1; end++ {
			torn := &memoryDir{files: map[string][]byte{fileName: append(slices.Clone(file[:end]), make([]byte, 2000)...)}, full: full}
			require.NoError(t, open(t, torn, "boot").Update(put("/c")))
			next := open(t, torn, "boot")
			require.Equal(t, []string{"/a", "/c"}, paths(next))
			require.False(t, next.Lost())
		}
	}
}

func TestDamageAfterTheFirstRecordCountsAsALoss(t *testing.T) {
	dir, j := begun(t)
	for _, path := range []string{"/a", "/b", "/c"} {
		require.NoError(t, j.Update(put(path)))
	}
	file := dir.files[fileName]
	file[bytes.Index(file, []byte(`"/b"`))] = 0
	j = open(t, dir, "boot")
	assert.Equal(t, []string{"/a"}, paths(j))
	assert.True(t, j.Lost() && j.state.Partial && j.state.FirstSerial == 0)
}

func TestAFullDiskLeavesRoomAndThenAMark(t *testing.T) {
	dir, j := begun(t)
	require.NoError(t, j.Update(put("/before-the-reboot")))
	dir.full = true
	require.NoError(t, open(t, dir, "next").Update(put("/a")))
	j = open(t, dir, "next")
	assert.Equal(t, []string{"/a"}, paths(j))
	assert.False(t, j.Lost())

	for j.Update(put("/a")) == nil {
		require.NotContains(t, dir.files, staleName)
	}
	require.ErrorIs(t, j.Update(put("/b")), syscall.ENOSPC)
	assert.Equal(t, []string{"/a", "/b"}, paths(j), "a change holds in memory")

	crashed := open(t, &memoryDir{files: maps.Clone(dir.files)}, "next")
	assert.Equal(t, []string{"/a"}, paths(crashed))
	assert.True(t, crashed.Lost() && crashed.state.Partial && crashed.state.FirstSerial == 0, "even though the disk has room again")

	dir.full = false
	require.NoError(t, j.Update(put("/c")))
	assert.NotContains(t, dir.files, staleName)
	j = open(t, dir, "next")
	assert.Equal(t, []string{"/a", "/b", "/c"}, paths(j))
	assert.False(t, j.Lost())
}

func TestAnIdentityNeedsNeitherAJournalNorRoom(t *testing.T) {
	dir := newDir()
	dir.full = true
	reopen := func() *Identity {
		i, err := OpenIdentity(dir)
		require.NoError(t, err)
		return i
	}
	first := reopen()
	require.NoError(t, first.Join("a/../cluster"))
	require.NoError(t, reopen().Join("another"))
	assert.Equal(t, "a/../cluster", reopen().Cluster())

	dir.full = false
	j := open(t, dir, "boot")
	require.NoError(t, j.Update(func(s *State) { s.Armed, s.FirstSerial, s.Seen.Index = true, 7, 9; put("/a")(s) }))
	_, err := Leave(dir)
	require.ErrorContains(t, err, "fences itself")

	require.NoError(t, open(t, dir, "boot").Update(func(s *State) { s.Armed = false }))
	dir.full = true
	left, err := Leave(dir)
	require.NoError(t, err)
	assert.Equal(t, "a/../cluster", left)
	assert.Empty(t, reopen().Cluster())
	assert.Equal(t, first.Directory(), reopen().Directory())
	j = open(t, dir, "boot")
	assert.Equal(t, []string{"/a"}, paths(j))
	assert.Zero(t, j.state.FirstSerial)
	assert.Zero(t, j.state.Seen)
}

func TestAnAgentCanLeaveWithAFullDiskAndNoJournal(t *testing.T) {
	dir := &memoryDir{files: map[string][]byte{clusterPrefix + "old": nil}, full: true}
	left, err := Leave(dir)
	require.NoError(t, err)
	assert.Equal(t, "old", left)
	assert.NotContains(t, dir.files, clusterPrefix+"old")
}
