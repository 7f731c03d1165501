package agent

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/volclaim/volclaim/internal/agents/link"
	"github.com/volclaim/volclaim/internal/agents/verb"
	"github.com/volclaim/volclaim/internal/test/csitest"
	"github.com/volclaim/volclaim/internal/test/namespace"
	"github.com/volclaim/volclaim/structs"
)

// contain is what a container's runtime does: the process has the volume at a path of its own, and no file open.
const contain = `mount --bind "$1" "$(mktemp -d)"`

func TestAProcessThatHasTheVolumeHoldsItUp(t *testing.T) {
	if !namespace.Enter(t) {
		return
	}
	for name, test := range map[string]struct {
		namespace bool
		script    string
		vanishes  bool
		forgets   bool
	}{
		"an open file":        {script: `exec 3>"$1/log"`},
		"its directory":       {script: `cd "$1"`},
		"a container":         {namespace: true, script: contain},
		"a part in one":       {namespace: true, script: `mkdir "$1/part"; set -- "$1/part"; ` + contain},
		"a copy in use":       {namespace: true, script: `cd "$1"`},
		"a detached mount":    {script: `cd "$1"`, vanishes: true},
		"a detached copy":     {namespace: true, script: `exec 3>"$1/log"; umount -l "$1"`},
		"only in a container": {namespace: true, script: contain, vanishes: true},
		"with no journal":     {namespace: true, script: contain, forgets: true},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			q := r.mounted()
			pid, end := shell(t, test.namespace, test.script, q.TargetPath)
			if test.vanishes {
				require.NoError(t, unix.Unmount(q.TargetPath, unix.MNT_DETACH))
			}
			if test.forgets {
				require.NoError(t, r.agent.Close())
				require.NoError(t, os.Remove(filepath.Join(r.cfg.Dir, "journal.json")))
				r.start()
			}
			for range 2 {
				err := r.try(verb.Unmount.Name, link.UnmountRequest{NodeRequest: q, Stop: true})
				assert.ErrorContains(t, err, fmt.Sprintf(`process %d ("sh")`, pid))
				assert.ErrorIs(t, err, structs.ErrNoEffect)
			}
			assert.Empty(t, csitest.Requests[spec.NodeUnpublishVolumeRequest](r.plugin))
			end()
			r.release(q)
		})
	}
}

func TestOnlyTheLastUseWaitsForAContainer(t *testing.T) {
	if !namespace.Enter(t) {
		return
	}
	r := newRig(t)
	first := r.mounted()
	second := r.claim(2)
	r.must(verb.Mount.Name, second)
	_, end := shell(t, true, contain, second.TargetPath)
	r.must(verb.Unmount.Name, first)
	require.ErrorContains(t, r.try(verb.Unmount.Name, second), "still in use")
	end()

	elsewhere := t.TempDir()
	require.NoError(t, bind(second.TargetPath, elsewhere))
	require.ErrorContains(t, r.try(verb.Unmount.Name, second), elsewhere)
	require.NoError(t, unix.Unmount(elsewhere, 0))
	r.release(second)
}

func TestWhatDoesNotUseTheVolumeHoldsNothingUp(t *testing.T) {
	if !namespace.Enter(t) {
		return
	}
	r := newRig(t)
	r.disk = memoryDisk(t) // the plugin binds from a mount of the host's, as for a local disk
	shell(t, true, "true", "")
	q := r.mounted()
	inheritor, _ := shell(t, true, "true", "")
	shell(t, true, `mount --rbind / "$(mktemp -d)"`, "") // as a monitor of the host does

	// Another volume is a directory in this one, and is in use.
	require.NoError(t, os.Mkdir(filepath.Join(r.disk, "inner"), 0o755))
	inner := filepath.Join(memoryDisk(t), "mount", filepath.Base(q.StagingPath))
	require.NoError(t, mountOnce(inner, func(dir string) error { return bind(filepath.Join(r.disk, "inner"), dir) }))
	shell(t, true, contain+`; cd "$1"`, inner)

	r.release(q)
	table, err := os.ReadFile(fmt.Sprintf("/proc/%d/mountinfo", inheritor))
	require.NoError(t, err)
	assert.NotContains(t, string(table), r.agent.cfg.MountRoot, "the copies have gone too")
}

func TestAProcessHoldsUpAVolumeThatIsOnlyALink(t *testing.T) {
	if !namespace.Enter(t) {
		return
	}
	f := newFixture(t).start()
	q := f.request("db")
	f.must(verb.Mount.Name, q)
	pid, end := shell(t, false, `cd "$1"`, q.TargetPath)
	assert.ErrorContains(t, f.try(verb.Unmount.Name, q), fmt.Sprint("process ", pid))
	end()
	f.must(verb.Unmount.Name, q)
}

func TestABlindAgentTakesNoLostAllocationToHaveStopped(t *testing.T) {
	if !namespace.Enter(t) { // in which it cannot see the machine's other processes
		return
	}
	r := newRig(t)
	stop := r.cfg.Stop
	r.cfg.Stop = nil
	q := r.mounted()
	assert.Contains(t, r.log.String(), "cannot see every process")
	lost := link.UnmountRequest{NodeRequest: q, Stop: true, Lost: true}
	assert.ErrorContains(t, r.try(verb.Unmount.Name, lost), "may still run")
	r.must(verb.Unmount.Name, link.UnmountRequest{NodeRequest: q, Stop: true}) // its end was seen
	r.must(verb.Unmount.Name, lost)                                            // and now it has no mount

	r.must(verb.Mount.Name, q)
	require.NoError(t, r.agent.Close())
	r.cfg.Stop = stop
	r.start()
	r.must(verb.Unmount.Name, lost)
}

func TestAFullDiskRefusesOnlyNewMounts(t *testing.T) {
	if !namespace.Enter(t) {
		return
	}
	r := newRig(t)
	r.cfg.Watchdog = new(fakeWatchdog)
	q := r.mounted()
	require.ErrorIs(t, os.WriteFile(filepath.Join(r.cfg.Dir, "filler"), make([]byte, 1<<20), 0o600), unix.ENOSPC)
	for !r.agent.journalStale.Load() { // until the journal's own room is used up too
		r.must(verb.Mount.Name, q)
	}
	assert.ErrorContains(t, r.try(verb.Mount.Name, r.claim(2)), "no space left")

	require.NoError(t, r.agent.Close())
	r.start()
	assert.False(t, r.finished(firstSerial-1, false), "it knows that it may have missed calls")
	r.must(verb.Mount.Name, q)
	assert.True(t, r.agent.guard.guarding())
	r.release(q)
	assert.Zero(t, r.stops.Load())

	// The file still has both entries. The leader undoes the one that is reported.
	require.NoError(t, r.agent.Close())
	r.start()
	r.must(verb.Unmount.Name, q)
	assert.Empty(t, r.agent.mountAt(q.StagingPath))
}

func TestALinkIsRemovedAndNotFollowed(t *testing.T) {
	if !namespace.Enter(t) {
		return
	}
	r := newRig(t)
	outside := memoryDisk(t)
	makeLink := func(path string) error {
		_ = os.Remove(path)
		return os.Symlink(outside, path)
	}
	on(r, "NodeUnpublishVolume", new(spec.NodeUnpublishVolumeResponse), func(q *spec.NodeUnpublishVolumeRequest) error {
		_ = unix.Unmount(q.GetTargetPath(), 0) // which follows a link
		return nil
	})
	on(r, "NodePublishVolume", new(spec.NodePublishVolumeResponse), func(q *spec.NodePublishVolumeRequest) error { return makeLink(q.GetTargetPath()) })
	r.start()
	q := r.claim(1)
	require.ErrorContains(t, r.try(verb.Mount.Name, q), "sees no mount")
	r.release(q)

	on(r, "NodeStageVolume", new(spec.NodeStageVolumeResponse), func(q *spec.NodeStageVolumeRequest) error { return makeLink(q.GetStagingTargetPath()) })
	r.must(verb.Stage.Name, q)
	require.ErrorContains(t, r.try(verb.Mount.Name, q), "symbolic link")
	r.release(q)
	assert.Equal(t, []string{outside}, listed(outside))
}

func TestAnotherMountRootLeavesTheMountsAlone(t *testing.T) {
	if !namespace.Enter(t) {
		return
	}
	r := newRig(t)
	q := r.mounted()
	require.NoError(t, r.agent.Close())
	r.cfg.MountRoot = filepath.Join(r.cfg.Dir, "elsewhere")
	r.start()
	require.NoError(t, r.agent.confirm(t.Context(), []structs.Mount{{Path: q.TargetPath}}))
	r.release(q)
	r.release(q) // a repeat, for which the journal has no entry
	assert.Zero(t, r.stops.Load())
}

func TestAMountThatIsCoveredDuringItsUnmountIsRemoved(t *testing.T) {
	if !namespace.Enter(t) {
		return
	}
	r := newRig(t)
	q, root := r.mounted(), r.agent.cfg.MountRoot
	on(r, "NodeUnpublishVolume", new(spec.NodeUnpublishVolumeResponse), func(*spec.NodeUnpublishVolumeRequest) error {
		return unix.Mount("cover", root, "tmpfs", 0, "")
	})
	r.release(q)
}

func TestASealDoesNotOutlastItsBoot(t *testing.T) {
	if !namespace.Enter(t) {
		return
	}
	r := newRig(t)
	r.start()
	file := filepath.Join(r.cfg.Dir, "journal.json")
	durable, err := os.ReadFile(file)
	require.NoError(t, err)
	q, kept := r.claim(1), r.claim(2)
	r.must(verb.Mount.Name, q)
	r.must(verb.Mount.Name, kept)
	require.NoError(t, r.agent.Close())

	// The power fails before the journal's last records have reached the disk.
	require.NoError(t, os.WriteFile(file, durable, 0o600))
	require.NoError(t, unix.Unmount(q.TargetPath, 0))
	require.ErrorIs(t, os.Remove(q.TargetPath), os.ErrPermission)
	r.cfg.BootID = "next"
	r.start()
	assert.NoDirExists(t, filepath.Dir(q.TargetPath))
	assert.Len(t, listed(kept.TargetPath), 1)
}

func TestASealOutlastsTheJournalWithinItsBoot(t *testing.T) {
	if !namespace.Enter(t) {
		return
	}
	r := newRig(t)
	r.start()
	q := r.claim(1)
	r.must(verb.Mount.Name, q)
	r.forget()
	require.NoError(t, unix.Unmount(q.TargetPath, 0))
	r.start()
	assert.ErrorIs(t, os.WriteFile(filepath.Join(q.TargetPath, "astray"), nil, 0o600), os.ErrPermission)
	r.must(verb.Unmount.Name, q)
}

// forget stops the agent, and removes its journal.
func (r *rig) forget() {
	require.NoError(r.t, r.agent.Close())
	require.NoError(r.t, os.Remove(filepath.Join(r.cfg.Dir, "journal.json")))
}

func TestAMountRootThatWasLostWithTheJournalIsRecalled(t *testing.T) {
	if !namespace.Enter(t) {
		return
	}
	r := newRig(t)
	q := r.mounted()
	successor := r.claim(2)
	r.forget()
	r.cfg.MountRoot = filepath.Join(r.cfg.Dir, "elsewhere")
	r.start()
	r.must(verb.Unmount.Name, q)
	r.must(verb.Mount.Name, successor)
	r.release(successor)
}

func TestAPathOfTheHostsIsUndoneThoughTheAgentNeverHeardOfIt(t *testing.T) {
	if !namespace.Enter(t) {
		return
	}
	r := newRig(t)
	r.start()
	q, dir := r.claim(1), memoryDisk(t)
	q.StagingPath, q.TargetPath = filepath.Join(dir, "staged"), filepath.Join(dir, "mounted")
	require.NoError(t, mountOnce(q.StagingPath, r.open))
	require.NoError(t, mountOnce(q.TargetPath, r.open))
	_, end := shell(t, true, contain, q.TargetPath)
	require.ErrorContains(t, r.try(verb.Unmount.Name, q), "still in use")
	end()
	r.release(q)
	assert.Equal(t, []string{dir}, listed(dir))

	// With nothing there it counts as undone, and no plugin is let loose on the path.
	require.NoError(t, os.Mkdir(q.TargetPath, 0o755))
	r.release(q)
	assert.Len(t, csitest.Requests[spec.NodeUnpublishVolumeRequest](r.plugin), 1)
	assert.DirExists(t, q.TargetPath)
}

func TestACoveredMountIsFoundWithNoJournal(t *testing.T) {
	if !namespace.Enter(t) {
		return
	}
	for _, first := range []string{link.Adopt.Name, verb.Mount.Name, verb.Unmount.Name} {
		t.Run(first, func(t *testing.T) {
			r := newRig(t)
			q, root := r.mounted(), r.agent.cfg.MountRoot
			require.NoError(t, os.WriteFile(filepath.Join(r.disk, "table"), nil, 0o600))
			_, end := shell(t, true, contain, q.TargetPath)
			r.forget()
			require.NoError(t, bind(root, root))
			r.start()
			assert.ElementsMatch(t, []string{q.StagingPath, q.TargetPath}, r.agent.strangers())

			if err := r.try(first, q); first != link.Adopt.Name {
				assert.ErrorContains(t, err, "still in use")
			}
			r.eventually("its workload is stopped", func() bool { return r.stops.Load() > 0 })
			end()
			r.must(verb.Mount.Name, q)
			assert.FileExists(t, filepath.Join(q.TargetPath, "table"))
			r.release(q)
		})
	}
}

func TestAStageIsUndoneForAPluginThatNoLongerStages(t *testing.T) {
	if !namespace.Enter(t) {
		return
	}
	r := newRig(t)
	r.below = "disk"
	q := r.mounted()
	require.NoError(t, r.agent.Close())
	r.plugin.On("NodeGetCapabilities", csitest.NodeCapabilities())
	r.plugin.On("NodeUnstageVolume", csitest.Fail(status.Error(codes.Unimplemented, "it does not stage")))
	r.start()
	r.release(q)
	assert.NoDirExists(t, q.StagingPath)
}

func TestTheHubHearsWhenAVolumeIsNoLongerHeldUp(t *testing.T) {
	if !namespace.Enter(t) {
		return
	}
	r := newRig(t)
	q := r.mounted()
	_, end := shell(t, true, contain, q.TargetPath)
	require.ErrorContains(t, r.try(verb.Unmount.Name, q), "still in use")
	assert.Empty(t, r.agent.takeFreed())
	end()
	r.eventually("it is reported", func() bool {
		report, err := r.agent.describe(t.Context(), verb.None{}, 0)
		return err == nil && slices.Contains(report.Freed, q.Volume)
	})
	assert.Empty(t, r.agent.takeFreed())
}
