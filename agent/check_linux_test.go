package agent

import (
	"os"
	"path/filepath"
	"sync"
	"testing"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/volclaim/volclaim/internal/agents/link"
	"github.com/volclaim/volclaim/internal/agents/verb"
	"github.com/volclaim/volclaim/internal/test/csitest"
	"github.com/volclaim/volclaim/internal/test/namespace"
	"github.com/volclaim/volclaim/structs"
)

func write(dir, name string) error { return os.WriteFile(filepath.Join(dir, name), nil, 0o600) }

func TestAMountThatIsLostIsMadeAnew(t *testing.T) {
	if !namespace.Enter(t) {
		return
	}
	for name, test := range map[string]struct {
		harm   func(root, target string) error
		sealed bool // the path then leads to the directory beneath the mount
	}{
		"unmounted":         {func(_, target string) error { return unix.Unmount(target, unix.MNT_DETACH) }, true},
		"root on itself":    {func(root, _ string) error { return bind(root, root) }, true},
		"root is covered":   {func(root, _ string) error { return unix.Mount("cover", root, "tmpfs", 0, "") }, false},
		"target is covered": {func(_, target string) error { return unix.Mount("cover", target, "tmpfs", 0, "") }, false},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			q := r.mounted()
			require.NoError(t, test.harm(r.agent.cfg.MountRoot, q.TargetPath))
			if test.sealed {
				assert.ErrorIs(t, write(q.TargetPath, "astray"), os.ErrPermission)
			}
			r.eventually("the stop", func() bool { return r.stops.Load() == 1 })
			assert.False(t, r.reported(q).Ready)

			// A plugin takes one of two stacked mounts away at each call.
			if r.try(verb.Mount.Name, q) != nil {
				r.must(verb.Mount.Name, q)
			}
			require.NoError(t, write(q.TargetPath, "data"))
			assert.FileExists(t, filepath.Join(r.disk, "data"))
			assert.EqualValues(t, 1, r.stops.Load())
			r.release(q)
		})
	}
}

func TestADeadMountIsMadeAnewWithItsStage(t *testing.T) {
	if !namespace.Enter(t) {
		return
	}
	r := newRig(t)
	server := r.useFUSE()
	first := r.mounted()
	second := r.claim(2)
	r.must(verb.Mount.Name, second)
	server.Load().die()
	r.eventually("both stops", func() bool { return r.stops.Load() == 2 })

	for _, q := range []structs.NodeRequest{first, second} {
		r.must(verb.Mount.Name, q)
		assert.NoError(t, unix.Statfs(q.TargetPath, new(unix.Statfs_t)))
	}
	assert.EqualValues(t, 2, r.stages.Load())
	r.must(verb.Unmount.Name, first)
	r.release(second)
}

func TestAMountThatHangsIsShownAndHoldsNothingUp(t *testing.T) {
	if !namespace.Enter(t) {
		return
	}
	r := newRig(t)
	server := r.useFUSE()
	hung := r.mounted()
	frozen := &server.Load().frozen
	frozen.Lock()

	r.open = func(dir string) error { return bind(r.disk, dir) }
	other := r.claim(2)
	other.ExternalID, other.StagingPath = "other", other.StagingPath+"-other"
	r.must(verb.Mount.Name, other)
	require.NoError(t, unix.Unmount(other.TargetPath, unix.MNT_DETACH))
	r.eventually("the other's stop", func() bool { return r.stops.Load() == 1 })

	r.eventually("the trouble", func() bool { return r.reported(hung).Trouble == errNoAnswer.Error() })
	assert.True(t, r.reported(hung).Ready)
	assert.ErrorContains(t, r.agent.confirm(t.Context(), []structs.Mount{{Path: hung.TargetPath}}), errNoAnswer.Error())
	frozen.Unlock()
	r.eventually("its end", func() bool { return r.reported(hung).Trouble == "" })
	assert.EqualValues(t, 1, r.stops.Load())
}

func TestASuccessorDoesNotInheritAReadOnlyStage(t *testing.T) {
	if !namespace.Enter(t) {
		return
	}
	r := newRig(t)
	r.open = func(dir string) error { return unix.Mount("disk", dir, "tmpfs", 0, "") }
	old := r.mounted()
	require.NoError(t, unix.Mount("", old.StagingPath, "", unix.MS_REMOUNT|unix.MS_RDONLY, ""))
	r.eventually("the trouble", func() bool { return r.reported(old).Trouble == troubleReadOnly })

	successor := r.claim(2)
	assert.ErrorContains(t, r.try(verb.Mount.Name, successor), troubleReadOnly)
	r.must(verb.Mount.Name, old) // a repeat
	assert.Zero(t, r.stops.Load())
	assert.EqualValues(t, 1, r.stages.Load())

	r.must(verb.Unmount.Name, old)
	r.must(verb.Mount.Name, successor)
	assert.NoError(t, write(successor.TargetPath, "data"))
	assert.Empty(t, r.reported(successor).Trouble)
}

func TestAMountThatIsMeantToBeReadOnlyIsSound(t *testing.T) {
	if !namespace.Enter(t) {
		return
	}
	r := newRig(t)
	r.open = func(dir string) error { return unix.Mount("disk", dir, "tmpfs", unix.MS_RDONLY, "") }
	r.start()
	q := r.claim(1)
	q.MountFlags = []string{"noatime,ro"}
	r.must(verb.Mount.Name, q)
	assert.NoError(t, r.agent.confirm(t.Context(), []structs.Mount{{Path: q.TargetPath}}))
}

func TestAStageBeneathTheStagingPathIsChecked(t *testing.T) {
	if !namespace.Enter(t) {
		return
	}
	r := newRig(t)
	r.below = "disk"
	first := r.mounted()
	require.NoError(t, write(first.TargetPath, "data"))
	require.NoError(t, unix.Unmount(filepath.Join(first.StagingPath, r.below), unix.MNT_DETACH))

	second := r.claim(2)
	r.must(verb.Mount.Name, second)
	assert.FileExists(t, filepath.Join(second.TargetPath, "data"))
	assert.Zero(t, r.stops.Load(), "the first mount is sound")
}

func TestAMountWhoseStageWentDuringTheCallIsNotHandedOut(t *testing.T) {
	if !namespace.Enter(t) {
		return
	}
	r := newRig(t)
	require.NoError(t, write(r.mounted().TargetPath, "data"))
	var once sync.Once
	on(r, "NodePublishVolume", &spec.NodePublishVolumeResponse{}, func(q *spec.NodePublishVolumeRequest) error {
		once.Do(func() { assert.NoError(t, unix.Unmount(q.StagingTargetPath, unix.MNT_DETACH)) })
		return mountOnce(q.TargetPath, func(dir string) error { return bind(q.StagingTargetPath, dir) })
	})

	q := r.claim(2)
	assert.ErrorContains(t, r.try(verb.Mount.Name, q), "its stage went")
	r.must(verb.Mount.Name, q)
	assert.FileExists(t, filepath.Join(q.TargetPath, "data"))
}

func TestWhatThePluginSaysOfAVolumeIsShown(t *testing.T) {
	if !namespace.Enter(t) {
		return
	}
	r := newRig(t)
	q := r.mounted()
	r.plugin.On("NodeGetVolumeHealth", csitest.Answer(&spec.NodeGetVolumeHealthResponse{VolumeHealth: &spec.VolumeHealth{
		HealthStatuses: []*spec.VolumeHealth_VolumeHealthEntry{{Status: spec.VolumeHealthErrorType_DEGRADED, Reason: "PathLost"}},
	}}))
	r.eventually("the trouble", func() bool { return r.reported(q).Trouble != "" })
	assert.Contains(t, r.reported(q).Trouble, "PathLost")
	r.plugin.On("NodeGetVolumeHealth", csitest.Answer(new(spec.NodeGetVolumeHealthResponse)))
	r.eventually("its end", func() bool { return r.reported(q).Trouble == "" })
	assert.Zero(t, r.stops.Load())
}

func TestAnAdoptedMountIsCheckedAndFenced(t *testing.T) {
	if !namespace.Enter(t) {
		return
	}
	r, w := newRig(t), new(fakeWatchdog)
	r.cfg.Watchdog = w
	r.start()
	q := r.claim(1)
	q.TargetPath = filepath.Join(memoryDisk(t), "the host's own")
	require.ErrorIs(t, r.try(link.Adopt.Name, q), structs.ErrNoEffect)
	require.ErrorContains(t, r.try(verb.Mount.Name, q), "not beneath the mount root")

	require.NoError(t, mountOnce(q.TargetPath, r.open))
	r.must(link.Adopt.Name, q)
	assert.True(t, r.reported(q).Ready)
	assert.True(t, r.agent.guard.armed())
	assert.Empty(t, csitest.Requests[spec.NodePublishVolumeRequest](r.plugin))

	require.NoError(t, unix.Unmount(q.TargetPath, unix.MNT_DETACH))
	r.eventually("the stop", func() bool { return r.stops.Load() == 1 })
	r.release(q)
}

func TestAVolumeThatIsOnlyALinkIsSeenToTurnReadOnly(t *testing.T) {
	if !namespace.Enter(t) {
		return
	}
	r := newRig(t)
	r.disk, r.cfg.PluginsWithoutMounts = memoryDisk(t), []string{csitest.Name}
	on(r, "NodePublishVolume", new(spec.NodePublishVolumeResponse), func(q *spec.NodePublishVolumeRequest) error {
		return os.Symlink(r.disk, q.GetTargetPath())
	})
	q := r.mounted()
	require.NoError(t, unix.Mount("", r.disk, "", unix.MS_REMOUNT|unix.MS_BIND|unix.MS_RDONLY, ""))
	assert.Empty(t, r.agent.check(t.Context(), q.TargetPath).Trouble, "only the agent's own way to it is read-only")
	require.NoError(t, unix.Mount("", r.disk, "", unix.MS_REMOUNT|unix.MS_RDONLY, ""))
	r.eventually("it is shown", func() bool { return r.reported(q).Trouble == troubleReadOnly })
	assert.Zero(t, r.stops.Load())
}
