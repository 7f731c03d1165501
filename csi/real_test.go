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

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/volclaim/volclaim/csi"
	"github.com/volclaim/volclaim/structs"
)

// TestRealPlugin takes any plugin through the whole library. The variables that
// it reads are described in docs/csi.md.
func TestRealPlugin(t *testing.T) {
	endpoint := os.Getenv("VOLCLAIM_CSI_ENDPOINT")
	if endpoint == "" {
		t.Skip("set VOLCLAIM_CSI_ENDPOINT to a plugin's socket")
	}
	claims, err := strconv.Atoi(cmp.Or(os.Getenv("VOLCLAIM_CSI_CLAIMS"), "2"))
	require.NoError(t, err, "VOLCLAIM_CSI_CLAIMS")
	require.GreaterOrEqual(t, claims, 2, "VOLCLAIM_CSI_CLAIMS")
	block, err := strconv.ParseBool(cmp.Or(os.Getenv("VOLCLAIM_CSI_BLOCK"), "false"))
	require.NoError(t, err, "VOLCLAIM_CSI_BLOCK")

	trial{
		endpoint:           endpoint,
		controllerEndpoint: os.Getenv("VOLCLAIM_CSI_CONTROLLER_ENDPOINT"),
		mountParent:        os.Getenv("VOLCLAIM_CSI_MOUNT_ROOT"),
		parameters:         mapFromEnv(t, "VOLCLAIM_CSI_PARAMETERS"),
		secrets:            mapFromEnv(t, "VOLCLAIM_CSI_SECRETS"),
		block:              block,
		claims:             claims,
	}.run(t)
}

func mapFromEnv(t *testing.T, name string) map[string]string {
	t.Helper()
	var m map[string]string
	err := json.Unmarshal([]byte(cmp.Or(os.Getenv(name), "null")), &m)
	require.True(t, err == nil, "%s is not a JSON object of strings", name) //nolint:testifylint // err may quote a secret
	return m
}

// A trial creates a scratch volume, writes to it under one claim, reads that
// back under each later one, and deletes it.
type trial struct {
	endpoint           string
	controllerEndpoint string // if not the same
	mountParent        string // if not the temporary directory
	parameters         map[string]string
	secrets            map[string]string
	block              bool
	claims             int
}

func (tr trial) run(t *testing.T) {
	// Not t.TempDir, which after a failure would delete through a mount.
	root, err := os.MkdirTemp(tr.mountParent, "volclaim") //nolint:usetesting // see above
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, os.Remove(root), "something is left under the mount root") })

	clients := tr.dial(t, root)
	node, controller := clients[0], clients[len(clients)-1]
	volume := tr.createVolume(t, node.Info())
	require.NoError(t, controller.Validate(t.Context(), volume))

	c := newCluster(t, clients...)
	c.apply(structs.Register(volume))
	var allocation string
	t.Cleanup(func() {
		c.end(allocation) // in case the test failed with the volume in use
		c.apply(structs.Deregister{Volume: db})
	})

	written := rand.Text()
	var releases []time.Duration
	for i := range tr.claims {
		allocation = fmt.Sprint("a", i)
		c.place(allocation, "n1")
		path := c.mounted(allocation)
		if !tr.block {
			path = filepath.Join(path, "proof")
		}
		if i == 0 {
			write(t, path, written)
			audit(t, controller, volume, c.attachments(volume.Plugin))
		}
		require.Equal(t, written, read(t, path, len(written)))

		ended := time.Now()
		c.end(allocation)
		releases = append(releases, time.Since(ended))

		left, err := os.ReadDir(root)
		require.NoError(t, err)
		require.Empty(t, left)
		require.Empty(t, c.attachments(volume.Plugin))
	}
	audit(t, controller, volume, nil)

	slices.Sort(releases)
	t.Logf("%s %s: from an allocation's end to a free volume, over %d claims: median %v, least %v, most %v",
		node.Info().Name, node.Info().Version, tr.claims, releases[len(releases)/2], releases[0], releases[len(releases)-1])
}

// dial returns the node instance first and the controller last.
func (tr trial) dial(t *testing.T, root string) []*csi.Client {
	secrets := func(context.Context, structs.VolumeKey, string) (map[string]string, error) { return tr.secrets, nil }
	config := csi.Config{Endpoint: tr.endpoint, Node: "n1", MountRoot: root, Secrets: secrets}
	if tr.controllerEndpoint == "" {
		config.Controller = "c1"
		return []*csi.Client{dial(t, config)}
	}
	return []*csi.Client{dial(t, config), dial(t, csi.Config{Endpoint: tr.controllerEndpoint, Controller: "c1", Secrets: secrets})}
}

// createVolume speaks to the plugin itself, as the library creates no volumes.
func (tr trial) createVolume(t *testing.T, node csi.Info) structs.Volume {
	target := "unix:" + strings.TrimPrefix(cmp.Or(tr.controllerEndpoint, tr.endpoint), "unix:")
	conn, err := grpc.NewClient(target, grpc.WithTransportCredentials(insecure.NewCredentials()))
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, conn.Close()) })
	controller := spec.NewControllerClient(conn)

	capability := &spec.VolumeCapability{
		AccessMode: &spec.VolumeCapability_AccessMode{Mode: spec.VolumeCapability_AccessMode_SINGLE_NODE_WRITER},
		AccessType: &spec.VolumeCapability_Mount{Mount: &spec.VolumeCapability_MountVolume{}},
	}
	if tr.block {
		capability.AccessType = &spec.VolumeCapability_Block{Block: &spec.VolumeCapability_BlockVolume{}}
	}
	request := &spec.CreateVolumeRequest{
		Name:               "volclaim-" + strings.ToLower(rand.Text()),
		CapacityRange:      &spec.CapacityRange{RequiredBytes: 1 << 30},
		VolumeCapabilities: []*spec.VolumeCapability{capability},
		Parameters:         tr.parameters,
		Secrets:            tr.secrets,
	}
	if here := node.Node.Topology; len(here) > 0 {
		request.AccessibilityRequirements = &spec.TopologyRequirement{Requisite: []*spec.Topology{{Segments: here}}}
	}
	answer, err := controller.CreateVolume(patiently(t), request)
	require.NoError(t, err)
	created := answer.GetVolume()
	t.Cleanup(func() {
		_, err := controller.DeleteVolume(patiently(t), &spec.DeleteVolumeRequest{VolumeId: created.GetVolumeId(), Secrets: tr.secrets})
		assert.NoError(t, err, "delete the scratch volume %q by hand", created.GetVolumeId())
	})

	volume := structs.Volume{
		ID:           db.ID,
		Plugin:       node.Plugin.ID,
		ExternalID:   created.GetVolumeId(),
		Capabilities: []structs.Capability{{Mode: structs.SingleNodeWriter, Block: tr.block}},
		Context:      created.GetVolumeContext(),
		SecretRef:    "trial",
	}
	for _, topology := range created.GetAccessibleTopology() {
		volume.Topologies = append(volume.Topologies, topology.GetSegments())
	}
	return volume
}

// audit demands that a plugin which can list agrees about the scratch volume.
func audit(t *testing.T, controller *csi.Client, volume structs.Volume, records []structs.AttachmentView) {
	t.Helper()
	result, err := controller.Audit(patiently(t), csi.AuditRequest{Attachments: records, Volumes: []structs.Volume{volume}})
	if errors.Is(err, errors.ErrUnsupported) {
		return
	}
	require.NoError(t, err)
	assert.Empty(t, result.Missing)
	assert.Empty(t, result.MissingVolumes)
	for _, a := range result.Unrecorded {
		assert.NotEqual(t, volume.ExternalID, a.ExternalID, "attached with no record")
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
