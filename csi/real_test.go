package csi_test

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/csi"
	"github.com/volclaim/volclaim/internal/test/csitest"
	"github.com/volclaim/volclaim/structs"
)

// The tests named TestRealPlugin take any plugin through the whole library. The
// variables that they read are described in docs/csi.md.
func realTrial(t *testing.T) trial {
	endpoint := os.Getenv("VOLCLAIM_CSI_ENDPOINT")
	if endpoint == "" {
		t.Skip("set VOLCLAIM_CSI_ENDPOINT to a plugin's socket")
	}
	block, err := strconv.ParseBool(cmp.Or(os.Getenv("VOLCLAIM_CSI_BLOCK"), "false"))
	require.NoError(t, err, "VOLCLAIM_CSI_BLOCK")
	settleTime, err := time.ParseDuration(cmp.Or(os.Getenv("VOLCLAIM_CSI_SETTLE_TIME"), "0"))
	require.NoError(t, err, "VOLCLAIM_CSI_SETTLE_TIME")
	return trial{
		endpoint:           endpoint,
		controllerEndpoint: os.Getenv("VOLCLAIM_CSI_CONTROLLER_ENDPOINT"),
		mountParent:        os.Getenv("VOLCLAIM_CSI_MOUNT_ROOT"),
		parameters:         mapFromEnv(t, "VOLCLAIM_CSI_PARAMETERS"),
		secrets:            mapFromEnv(t, "VOLCLAIM_CSI_SECRETS"),
		block:              block,
		settleTime:         settleTime,
	}
}

func TestRealPlugin(t *testing.T) {
	tr := realTrial(t)
	claims, err := strconv.Atoi(cmp.Or(os.Getenv("VOLCLAIM_CSI_CLAIMS"), "2"))
	require.NoError(t, err, "VOLCLAIM_CSI_CLAIMS")
	require.GreaterOrEqual(t, claims, 2, "VOLCLAIM_CSI_CLAIMS")
	tr.claims(t, claims)
}

func mapFromEnv(t *testing.T, name string) map[string]string {
	t.Helper()
	var m map[string]string
	err := json.Unmarshal([]byte(cmp.Or(os.Getenv(name), "null")), &m)
	require.True(t, err == nil, "%s is not a JSON object of strings", name) //nolint:testifylint // err may quote a secret
	return m
}

// A trial is a plugin to test, on the one node n1.
type trial struct {
	endpoint           string
	controllerEndpoint string // if not the same
	mountParent        string // if not the temporary directory
	parameters         map[string]string
	secrets            map[string]string
	block              bool
	settleTime         time.Duration // if not the default
}

// strictTrial is a trial of the test plugin, which must be left empty.
func strictTrial(t *testing.T, features csitest.Features) (trial, *csitest.Backend) {
	backend := newBackend(t, features)
	t.Cleanup(func() { assert.Empty(t, backend.Contents()) })
	return trial{endpoint: serve(t, backend, csitest.Role{Machine: "m1", Controller: true}).Socket(), settleTime: 3 * time.Second}, backend
}

// instances are the clients of a trial. They are the same if it has one socket.
type instances struct{ node, controller *csi.Client }

func (i instances) all() []*csi.Client { return slices.Compact([]*csi.Client{i.node, i.controller}) }

// mountRoot returns a directory that must be left empty. It is no t.TempDir,
// which after a failure would delete through a mount.
func (tr trial) mountRoot(t *testing.T) string {
	root, err := os.MkdirTemp(tr.mountParent, "volclaim") //nolint:usetesting // see above
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, os.Remove(root), "something is left under the mount root") })
	return root
}

func (tr trial) dial(t *testing.T, root, bootID string) instances {
	secrets := func(context.Context, structs.VolumeKey, string) (map[string]string, error) { return tr.secrets, nil }
	config := csi.Config{Endpoint: tr.endpoint, Node: "n1", BootID: bootID, MountRoot: root, Secrets: secrets}
	if tr.controllerEndpoint == "" {
		config.Controller = "c1"
		both := dial(t, config)
		return instances{both, both}
	}
	return instances{dial(t, config), dial(t, csi.Config{Endpoint: tr.controllerEndpoint, Controller: "c1", Secrets: secrets})}
}

// volume specifies a volume that has yet to be made.
func (tr trial) volume(id string, plugin instances) structs.Volume {
	volume := structs.Volume{
		ID:           id,
		Plugin:       plugin.node.Info().Plugin.ID,
		Capabilities: []structs.Capability{{Mode: structs.SingleNodeWriter, Block: tr.block}},
		SecretRef:    "trial",
	}
	if here := plugin.node.Info().Node.Topology; len(here) > 0 {
		volume.Topologies = []structs.Topology{here}
	}
	return volume
}

const scratchBytes = 1 << 30

// scratchVolume makes a disk for the volume db beside the records, and deletes it
// when the test ends.
func (tr trial) scratchVolume(t *testing.T, plugin instances) structs.Volume {
	volume := tr.volume(db.ID, plugin)
	request := structs.PluginRequest{Plugin: volume.Plugin, Volume: db, SecretRef: volume.SecretRef}
	disk, err := plugin.controller.CreateVolume(patiently(t), structs.CreateVolumeRequest{
		PluginRequest: request,
		Name:          "volclaim-" + strings.ToLower(rand.Text()),
		Bytes:         scratchBytes,
		Capabilities:  volume.Capabilities,
		Parameters:    tr.parameters,
		Topologies:    volume.Topologies,
	})
	require.NoError(t, err)
	t.Cleanup(func() {
		err := plugin.controller.DeleteVolume(patiently(t), structs.DeleteRequest{PluginRequest: request, ExternalID: disk.ExternalID})
		assert.NoError(t, err, "delete the scratch volume %q by hand", disk.ExternalID)
	})
	volume.ExternalID, volume.Context, volume.Topologies = disk.ExternalID, disk.Context, disk.Topologies
	return volume
}

// proof returns where to write within a mount.
func (tr trial) proof(mount string) string {
	if tr.block {
		return mount
	}
	return filepath.Join(mount, "proof")
}

// claims writes to a scratch volume under one claim, and reads that back under each later one.
func (tr trial) claims(t *testing.T, claims int) {
	root := tr.mountRoot(t)
	plugin := tr.dial(t, root, "")
	volume := tr.scratchVolume(t, plugin)
	require.NoError(t, plugin.controller.Validate(t.Context(), volume))

	c := newCluster(t, plugin.all()...)
	c.apply(structs.Register(volume))
	var allocation string
	t.Cleanup(func() {
		c.end(allocation, db) // in case the test failed with the volume in use
		c.apply(structs.Deregister{Volume: db})
	})

	written := rand.Text()
	var releases []time.Duration
	for i := range claims {
		allocation = fmt.Sprint("a", i)
		c.place(allocation, "n1")
		path := tr.proof(c.mounted(allocation))
		if i == 0 {
			write(t, path, written)
			audit(t, plugin.controller, volume, c.attachments(volume.Plugin))
		}
		require.Equal(t, written, read(t, path, len(written)))

		ended := time.Now()
		c.end(allocation, db)
		releases = append(releases, time.Since(ended))

		left, err := os.ReadDir(root)
		require.NoError(t, err)
		require.Empty(t, left)
		require.Empty(t, c.attachments(volume.Plugin))
	}
	audit(t, plugin.controller, volume, nil)

	slices.Sort(releases)
	t.Logf("%s %s: from an allocation's end to a free volume, over %d claims: median %v, least %v, most %v",
		plugin.node.Info().Name, plugin.node.Info().Version, claims, releases[len(releases)/2], releases[0], releases[len(releases)-1])
}

// audit demands that a plugin which can list agrees about the scratch volume.
func audit(t *testing.T, controller *csi.Client, volume structs.Volume, records []structs.AttachmentView) {
	t.Helper()
	inventory, err := controller.Inventory(patiently(t), structs.PluginRequest{Plugin: volume.Plugin})
	if errors.Is(err, errors.ErrUnsupported) {
		return
	}
	require.NoError(t, err)
	i := slices.IndexFunc(inventory.Disks, func(disk structs.InventoryItem) bool { return disk.ExternalID == volume.ExternalID })
	require.NotEqual(t, -1, i, "the disk is not listed")
	var machines []string
	for _, a := range records {
		machines = append(machines, a.ExternalNodeID)
	}
	if inventory.ListsAttachments {
		assert.ElementsMatch(t, machines, inventory.Disks[i].AttachedTo)
	}
}

// write and read work on a file and on a device alike.
func write(t *testing.T, path, text string) {
	t.Helper()
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_SYNC, 0o600)
	require.NoError(t, err)
	_, err = file.WriteString(text)
	require.NoError(t, errors.Join(err, file.Close()))
}

func read(t *testing.T, path string, size int) string {
	t.Helper()
	file, err := os.Open(path)
	require.NoError(t, err)
	text, err := io.ReadAll(io.LimitReader(file, int64(size)))
	require.NoError(t, errors.Join(err, file.Close()))
	return string(text)
}
