package csi_test

import (
	"context"
	"crypto/rand"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/moby/sys/mountinfo"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/internal/test/csitest"
	"github.com/volclaim/volclaim/structs"
)

// drifter changes storage behind the records' back.
type drifter struct{ loseMounts, detach func(*drifting) }

// drifting is a cluster in which the allocation "first" has written to a scratch volume.
type drifting struct {
	*cluster
	trial   trial
	root    string
	plugin  instances
	unwatch func()
	written string

	// mount is the request that mounted the volume.
	mount structs.NodeRequest
}

func (tr trial) drift(t *testing.T, storage drifter) {
	for name, play := range map[string]func(*drifting){
		"a reboot": func(d *drifting) {
			d.reboot(storage.loseMounts)
			d.readBack("first")
		},
		"three reboots": func(d *drifting) {
			for range 3 {
				d.reboot(storage.loseMounts)
				d.readBack("first")
			}
		},
		"a reboot that also detaches": func(d *drifting) {
			d.reboot(storage.detach)
			d.readBack("first")
		},
		"a detach by hand, then a repair": func(d *drifting) {
			storage.detach(d)
			d.requireGone()
			d.apply(structs.Repair{Volume: db, Node: "n1"})
			d.readBack("first")
		},
		"a detach by hand, then a successor": func(d *drifting) {
			storage.detach(d)
			d.requireGone()
			d.apply(structs.DeleteAllocation{ID: "first"}, structs.Plan{Place: placement("second", "n1", db.ID)})
			d.readBack("second")
		},
	} {
		t.Run(name, func(t *testing.T) {
			d := tr.startDrifting(t)
			play(d)
			d.release()
			require.Empty(t, d.attachments(d.mount.Plugin))
		})
	}
}

// mountRecorder keeps the latest request to mount.
type mountRecorder struct {
	driver
	latest atomic.Pointer[structs.NodeRequest]
}

func (m *mountRecorder) Mount(ctx context.Context, r structs.NodeRequest) error {
	m.latest.Store(&r)
	return m.driver.Mount(ctx, r)
}

func (tr trial) startDrifting(t *testing.T) *drifting {
	d := &drifting{trial: tr, root: tr.mountRoot(t), written: rand.Text()}
	d.plugin = tr.dial(t, d.root, "boot-1")
	volume := tr.scratchVolume(t, d.plugin)
	recorder := &mountRecorder{}
	d.cluster = openCluster(t, func(router driver) driver {
		recorder.driver = router
		return recorder
	})
	d.unwatch = d.connect("boot-1", d.plugin.all()...)
	d.apply(structs.SetPolicy{SettleTime: tr.settleTime}, structs.Register(volume))
	t.Cleanup(d.release) // in case the test fails with the volume in use

	d.place("first", "n1")
	write(t, tr.proof(d.mounted("first")), d.written)
	d.mount = *recorder.latest.Load()
	return d
}

func (d *drifting) reboot(lose func(*drifting)) {
	d.unwatch()
	lose(d)
	d.requireGone()
	bootID := rand.Text()
	d.plugin = d.trial.dial(d.t, d.root, bootID)
	d.unwatch = d.connect(bootID, d.plugin.all()...)
}

func (d *drifting) requireGone() {
	data, _ := os.ReadFile(d.trial.proof(d.mount.TargetPath))
	require.Empty(d.t, data, "the data is still in reach")
}

func (d *drifting) readBack(allocation string) {
	require.Equal(d.t, d.written, read(d.t, d.trial.proof(d.mounted(allocation)), len(d.written)))
}

func (d *drifting) release() {
	d.apply(structs.DeleteAllocation{ID: "first"})
	d.end("second", db)
}

func TestStrictPluginRecoversFromDrift(t *testing.T) {
	t.Parallel()
	features := csitest.Everything()
	features.RememberMounts = true
	tr, backend := strictTrial(t, features)
	tr.drift(t, drifter{
		loseMounts: func(d *drifting) { require.NoError(d.t, backend.Reboot("m1")) },
		detach:     func(d *drifting) { require.NoError(d.t, backend.DetachByHand(d.mount.ExternalID, "m1")) },
	})
}

func TestRealPluginRecoversFromDrift(t *testing.T) {
	realTrial(t).drift(t, drifter{
		// A reboot takes the mounts, and does not tell the plugin.
		loseMounts: func(d *drifting) {
			root, err := filepath.EvalSymlinks(d.root)
			require.NoError(d.t, err)
			mounts, err := mountinfo.GetMounts(mountinfo.PrefixFilter(root))
			require.NoError(d.t, err)
			require.NotEmpty(d.t, mounts, "the plugin's mounts do not show in this process")
			for _, mount := range slices.Backward(mounts) {
				require.NoError(d.t, syscall.Unmount(mount.Mountpoint, 0))
			}
		},
		// A plugin may refuse to detach what it has mounted, so that is undone first.
		detach: func(d *drifting) {
			ctx := patiently(d.t)
			require.NoError(d.t, d.plugin.node.Unmount(ctx, d.mount))
			if d.mount.StagingPath != "" {
				require.NoError(d.t, d.plugin.node.Unstage(ctx, d.mount))
			}
			if d.plugin.controller.Info().Plugin.Attach {
				require.NoError(d.t, d.plugin.controller.Detach(ctx, structs.ControllerRequest{Attachment: d.mount.Attachment}))
			}
		},
	})
}
