package query_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/internal/core/query"
	"github.com/volclaim/volclaim/volclaimtest"
)

func TestAPathShowsItsVolume(t *testing.T) {
	c := volclaimtest.New(t, volclaimtest.Config{})
	c.Play("plugin ebs\nnode n1\nvolume db\nvolume other\nplace a1 node=n1 volumes=db\nrun\n")
	mounts := query.NodeMounts(c.Snapshot(), "n1")
	require.Len(t, mounts, 1)
	for _, mount := range mounts {
		made := mount.Request
		foreign := strings.Replace(made.TargetPath, "/db-", "/gone-", 1)

		found, unknown := query.IdentifyMounts(c.Snapshot(), "n1", []string{made.StagingPath, made.TargetPath, foreign, "/mnt/x"})
		assert.ElementsMatch(t, []string{foreign, "/mnt/x"}, unknown)
		require.Len(t, found, 1, "the stage is part of its mount")
		assert.Equal(t, []string{made.ExternalID, made.ExternalNodeID, made.StagingPath, made.TargetPath},
			[]string{found[0].ExternalID, found[0].ExternalNodeID, found[0].StagingPath, found[0].TargetPath})

		found, _ = query.IdentifyMounts(c.Snapshot(), "n1", []string{made.StagingPath + "/beneath"})
		require.Len(t, found, 1)
		assert.Equal(t, []string{made.StagingPath, ""}, []string{found[0].StagingPath, found[0].TargetPath})
	}
}
