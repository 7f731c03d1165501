package agent

import (
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/internal/agents/verb"
	"github.com/volclaim/volclaim/internal/test/csitest"
	"github.com/volclaim/volclaim/internal/test/namespace"
	"github.com/volclaim/volclaim/structs"
)

// can reports whether a user succeeds with a command on a path.
func can(user structs.Owner, command, path string) bool {
	cmd := exec.Command(command, path)
	cmd.Dir, cmd.SysProcAttr = "/", &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: user.UID, Gid: user.GID}}
	return cmd.Run() == nil
}

func ownerOf(t *testing.T, path string) structs.Owner {
	var stat syscall.Stat_t
	require.NoError(t, syscall.Stat(path, &stat))
	return structs.Owner{UID: stat.Uid, GID: stat.Gid}
}

func TestAVolumeIsItsOwnersAlone(t *testing.T) {
	if !namespace.Enter(t) {
		return
	}
	owner, colleague := structs.Owner{UID: 1000, GID: 50}, structs.Owner{UID: 1001, GID: 50}
	r := newRig(t)
	require.NoError(t, os.Chmod(filepath.Dir(r.cfg.Dir), 0o755))
	require.NoError(t, os.Chmod(r.disk, 0o755))
	require.NoError(t, write(r.disk, "old"))
	nobodys := r.mounted()
	assert.False(t, can(owner, "ls", nobodys.TargetPath))
	assert.False(t, can(owner, "ls", nobodys.StagingPath))

	reader, writer, older := r.claim(2), r.claim(3), r.claim(4)
	reader.Owner, reader.ReadOnly, writer.Owner = &colleague, true, &owner
	r.must(verb.Mount.Name, reader)
	assert.True(t, can(colleague, "ls", reader.TargetPath))
	assert.Zero(t, ownerOf(t, r.disk), "a reader changes nothing")

	r.must(verb.Mount.Name, writer)
	assert.True(t, can(owner, "touch", filepath.Join(writer.TargetPath, "new")))
	assert.False(t, can(colleague, "ls", writer.TargetPath))
	assert.False(t, can(owner, "touch", writer.TargetPath+"-beside"))
	assert.False(t, can(owner, "ls", writer.StagingPath))
	assert.Equal(t, owner, ownerOf(t, r.disk))
	assert.Zero(t, ownerOf(t, filepath.Join(r.disk, "old")))

	older.TargetPath = filepath.Dir(older.TargetPath)
	r.must(verb.Mount.Name, older)
	assert.True(t, can(colleague, "ls", older.TargetPath), "a path of an earlier release stays open")
	assert.EqualValues(t, 1, r.stages.Load())
}

func TestAPluginThatTakesTheGroupGetsEachSuccessors(t *testing.T) {
	if !namespace.Enter(t) {
		return
	}
	r := newRig(t)
	r.plugin.On("NodeGetCapabilities", csitest.NodeCapabilities(
		spec.NodeServiceCapability_RPC_STAGE_UNSTAGE_VOLUME, spec.NodeServiceCapability_RPC_VOLUME_MOUNT_GROUP))
	r.start()
	for i, group := range []uint32{50, 50, 60} {
		q := r.claim(i)
		q.Owner = &structs.Owner{UID: 1000, GID: group}
		r.must(verb.Mount.Name, q)
		r.must(verb.Unmount.Name, q)
	}
	var staged, mounted []string
	for _, q := range csitest.Requests[spec.NodeStageVolumeRequest](r.plugin) {
		staged = append(staged, q.GetVolumeCapability().GetMount().GetVolumeMountGroup())
	}
	for _, q := range csitest.Requests[spec.NodePublishVolumeRequest](r.plugin) {
		mounted = append(mounted, q.GetVolumeCapability().GetMount().GetVolumeMountGroup())
	}
	assert.Equal(t, []string{"50", "60"}, staged)
	assert.Equal(t, []string{"50", "50", "60"}, mounted)
	assert.EqualValues(t, 2, r.stages.Load())
	assert.Zero(t, ownerOf(t, r.disk))
}
