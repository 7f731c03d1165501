package state_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/volclaim/volclaim/structs"
)

func TestADiskOfUnknownSizeIsNeitherExpandedNorCopiedBlindly(t *testing.T) {
	r := idleVolume(t, "")
	v, _ := r.Volume(db)
	clone := structs.CreateVolume{Volume: structs.Volume{ID: "copy", Plugin: "ebs"}, FromVolume: db}
	r.refuses(structs.ReasonSizeUnknown, structs.ExpandVolume{Volume: db, Bytes: 20})
	r.refuses(structs.ReasonSizeUnknown, clone)

	v.Volume.Bytes = 100
	r.apply(structs.Register(v.Volume))
	r.refuses(structs.ReasonInvalid, structs.ExpandVolume{Volume: db, Bytes: 20})
	r.apply(structs.ExpandVolume{Volume: db, Bytes: 200}, clone)
}

func TestAPluginMayExpandOnItsNodesOnly(t *testing.T) {
	r := idleVolume(t, "place a1 node=n1 volumes=db\nrun\n")
	r.apply(structs.UpsertPlugin{ID: "ebs", Attach: true, Stage: true, Features: structs.PluginFeatures{NodeExpand: true}})
	r.apply(structs.ExpandVolume{Volume: db, Bytes: 200, Decision: new(r.decision())})
	v, _ := r.Volume(db)
	assert.Equal(t, structs.CallNodeExpand, v.Provisioning.Step)
	assert.False(t, v.Provisioning.AwaitsWriter)
}

func TestNewNamesHaveTheShapeThatPluginsExpect(t *testing.T) {
	r := idleVolume(t, "create v\nsnapshot s volume=db\n")
	const uuid = `-[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$`
	v, _ := r.Volume(structs.VolumeKey{ID: "v"})
	assert.Regexp(t, "^pvc"+uuid, v.Provisioning.Name)
	s, _ := r.VolumeSnapshot(structs.SnapshotKey{ID: "s"})
	assert.Regexp(t, "^snapshot"+uuid, s.Name)
}
