package csi_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/csi"
	"github.com/volclaim/volclaim/internal/test/csitest"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

func TestStrictPluginThroughTheLibrary(t *testing.T) {
	for name, test := range map[string]struct {
		features     csitest.Features
		block, split bool
	}{
		"every step":         {features: csitest.Everything()},
		"block device":       {features: csitest.Everything(), block: true},
		"two sockets":        {features: csitest.Everything(), split: true},
		"no attach":          {features: csitest.Features{Controller: true, Stage: true, List: true}, split: true},
		"no stage":           {features: csitest.Features{Controller: true, Attach: true}, split: true},
		"no attach or stage": {features: csitest.Features{Controller: true}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			backend := newBackend(t, test.features)
			t.Cleanup(func() { assert.Empty(t, backend.Contents()) })
			tr := trial{block: test.block}
			tr.endpoint = serve(t, backend, csitest.Role{Machine: "m1", Controller: !test.split}).Socket()
			if test.split {
				tr.controllerEndpoint = serve(t, backend, csitest.Role{Controller: true}).Socket()
			}
			tr.claims(t, 3)
		})
	}
}

func (f *fixture) volume() structs.Register {
	a := f.node.Attachment
	return structs.Register{ID: db.ID, Plugin: a.Plugin, ExternalID: a.ExternalID, Context: a.Context, MountFlags: a.MountFlags, SecretRef: a.SecretRef}
}

func TestVolumeMovesOnceItsPluginIsBack(t *testing.T) {
	t.Parallel()
	f := newFixture(t, csitest.Everything())
	second := serve(t, f.backend, csitest.Role{Machine: "m2", Controller: true})
	c := newCluster(t, f.client, dial(t, csi.Config{Endpoint: second.Socket(), Node: "n2", Controller: "c2", MountRoot: t.TempDir()}))
	c.apply(f.volume())
	c.place("old", "n1")
	write(t, filepath.Join(c.mounted("old"), "proof"), "moved")

	f.plugin.Stop()
	c.apply(structs.DeleteAllocation{ID: "old"})
	c.place("new", "n2")
	assert.Equal(t, "n1", c.blocked(structs.ObstaclePluginUnhealthy).Node)

	require.NoError(t, f.plugin.Start())
	assert.Equal(t, "moved", read(t, filepath.Join(c.mounted("new"), "proof"), 5))
	assert.Equal(t, []string{"disk attached on m2", "disk mounted on m2", "disk staged on m2"}, f.backend.InUse())
	assert.Empty(t, f.leftInRoot(t))
}

func TestEchoedSecretsReachNoRecord(t *testing.T) {
	t.Parallel()
	f, _ := newSecretFixture(t)
	f.plugin.On("NodeStageVolume", echoSecrets)
	c := newCluster(t, f.client)
	c.apply(f.volume())
	c.place("a1", "n1")

	blocker := c.blocked(structs.ObstacleCallFailing)
	assert.Contains(t, blocker.LastError, "login with")
	assertNoSecret(t, blocker.String()+blocker.LastError)
	require.NoError(t, c.servers[0].Close())
	assert.Contains(t, c.log.String(), "login with")
	assertNoSecret(t, c.log.String()+f.log.String())

	var stored strings.Builder
	require.NoError(t, filepath.WalkDir(c.dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := os.ReadFile(path)
		stored.Write(content)
		return err
	}))
	onDisk := func(text string) bool { return strings.Contains(stored.String(), text) }
	assert.True(t, onDisk("login with"), "the error is in the raft log")
	assert.False(t, onDisk("tr0ub4dor"), "the secret is in the raft log")
	assert.False(t, onDisk(flagValue+" failed"), "the echo of the flag is in the raft log")
}

func TestNodeOnlyInstanceKeepsWhatTheControllerSaid(t *testing.T) {
	t.Parallel()
	features := csitest.Everything()
	features.HideControllers, features.NoNodeWriterModes = true, true
	backend := newBackend(t, features)
	node := dial(t, csi.Config{Endpoint: serve(t, backend, csitest.Role{Machine: "m1"}).Socket(), Node: "n1"})
	controller := dial(t, csi.Config{Endpoint: serve(t, backend, csitest.Role{Controller: true}).Socket(), Controller: "c1"})
	c := newCluster(t, node, controller)
	c.apply(csi.Commands(node.Info())...)

	plugin, _ := c.state().Plugin(csitest.Name)
	assert.True(t, plugin.Plugin.Attach)
	assert.True(t, plugin.Plugin.Features.Create)

	// The nodes cannot mount for several writers, so such a claim is not even admitted.
	c.apply(structs.Register{ID: db.ID, Plugin: csitest.Name, ExternalID: "disk", Capabilities: []structs.Capability{{Mode: structs.SingleNodeMultiWriter}}})
	err := c.tryApply(t.Context(), []structs.Command{structs.Plan{Place: placement("a1", "n1", db.ID)}})
	assert.ErrorIs(t, err, structs.ReasonCapabilityUnsupported)
}

func TestSuccessorIsStagedAgainAfterAQuickRestart(t *testing.T) {
	t.Parallel()
	f := newFixture(t, csitest.Everything())
	c := newCluster(t, f.client)
	c.apply(f.volume())
	c.place("old", "n1")
	c.mounted("old")

	f.awaitProbes(t, 2) // so the watch has connected
	restarted := c.state().Index()
	f.plugin.Stop()
	require.NoError(t, f.plugin.Start())
	c.await("ill health and health", func(s *state.Snapshot) bool { return s.Index() >= restarted+2 })

	c.apply(structs.DeleteAllocation{ID: "old"}, structs.Plan{Place: placement("new", "n1", db.ID)})
	c.mounted("new")
	assert.Len(t, csitest.Requests[spec.NodeStageVolumeRequest](f.plugin), 2)
}

func TestNewExternalIDIsACorrectionOnlyWithinOneBoot(t *testing.T) {
	t.Parallel()
	for _, bootID := range []string{"boot-1", "boot-2"} {
		t.Run(bootID, func(t *testing.T) {
			f := newFixture(t, csitest.Everything(), func(c *csi.Config) { c.BootID = "boot-1" })
			c := openCluster(t, func(router driver) driver { return router })
			unwatch := c.connect("boot-1", f.client)
			c.apply(f.volume())
			c.place("a1", "n1")
			c.mounted("a1")

			unwatch()
			f.plugin.On("NodeGetInfo", csitest.Answer(&spec.NodeGetInfoResponse{NodeId: "m2"}))
			f.config.BootID = bootID
			c.connect(bootID, dial(t, f.config))
			if bootID == "boot-1" {
				c.end("a1", db)
				assert.Empty(t, f.backend.InUse())
				return
			}
			c.apply(structs.DeleteAllocation{ID: "a1"})
			c.blocked(structs.ObstacleMachineReplaced)
			assert.Len(t, f.backend.InUse(), 3)
		})
	}
}
