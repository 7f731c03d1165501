package admission_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/volclaim/volclaim/internal/core/admission"
	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/structs"
	"github.com/volclaim/volclaim/volclaimtest"
)

func world(t *testing.T, statements string) *tables.Tables {
	c := volclaimtest.New(t, volclaimtest.Config{})
	c.Play("plugin ebs\nnode n1 topology=zone:a\nnode n2 max-volumes=1\nvolume db\nvolume log\n" + statements)
	return tables.Of(c.Snapshot())
}

func demands(t *tables.Tables, volumes ...string) []*admission.Demand {
	var all []*admission.Demand
	for _, id := range volumes {
		all = append(all, admission.Resolve(t, structs.Allocation{}, structs.VolumeRequest{ID: id}))
	}
	return all
}

func TestTheTableOfAccessModes(t *testing.T) {
	here, there := tables.NodeRef{ID: "n1", Incarnation: 1}, tables.NodeRef{ID: "n2", Incarnation: 2}
	type shares struct{ writerHere, writerThere, readerThere bool }
	table := map[structs.AccessMode]shares{
		structs.SingleNodeReaderOnly:   {},
		structs.SingleNodeWriter:       {},
		structs.SingleNodeSingleWriter: {},
		structs.SingleNodeMultiWriter:  {writerHere: true},
		structs.MultiNodeReaderOnly:    {true, true, true},
		structs.MultiNodeSingleWriter:  {readerThere: true},
		structs.MultiNodeMultiWriter:   {true, true, true},
	}
	for _, mode := range structs.AccessModes() {
		capability := structs.Capability{Mode: mode}
		first := &tables.Claim{Node: here, Capability: capability}
		writer, reader := admission.Use{Capability: capability}, admission.Use{Capability: capability, ReadOnly: true}
		got := shares{writer.SharesWith(first, here), writer.SharesWith(first, there), reader.SharesWith(first, there)}
		assert.Equal(t, table[mode], got, mode)

		block := admission.Use{Capability: structs.Capability{Mode: mode, Block: true}, ReadOnly: true}
		assert.False(t, block.SharesWith(first, here), "a block device never shares with a file system")
	}
}

func TestTheFirstReasonThatAppliesIsGiven(t *testing.T) {
	// Each line adds a fault that goes before all those above it, and the volume with the
	// lesser fault is asked for first.
	statements := ""
	for _, step := range []struct {
		statement string
		want      structs.Reason
	}{
		{"run", structs.ReasonVolumeLimit},
		{"volume db topology=zone:a", structs.ReasonTopologyMismatch},
		{"place a1 node=n1 volumes=db", structs.ReasonInUse},
		{"pause db", structs.ReasonVolumeUnavailable},
		{"gc a1\nrun\nderegister db", structs.ReasonVolumeNotFound},
	} {
		statements += step.statement + "\n"
		w := world(t, statements)
		assert.Equal(t, step.want, admission.Admit(demands(w, "log", "db"), w.Node("n2")).Reason(), step.statement)
	}
}

func TestWhatKeepsAnAdmittedClaimWaiting(t *testing.T) {
	for statements, want := range map[string]structs.Obstacle{
		"run":            "",
		"maintenance on": structs.ObstacleMaintenance,
		"place a1 node=n1 volumes=db\nrun\nstop a1":                        structs.ObstacleClaim,
		"place a1 node=n2 volumes=log\nrun\nexit a1":                       structs.ObstacleVolumeLimit,
		"place a1 node=n2 volumes=db\nrun\nnode-fence n2\nrun\nnode-up n2": structs.ObstacleLeftover,
		"deregister db\ncreate db":                                         structs.ObstacleProvisioning,
	} {
		w := world(t, statements)
		asked := demands(w, "db")
		assert.Empty(t, admission.Admit(asked, w.Node("n2")).Reason(), statements)
		assert.Equal(t, want, admission.Predict(asked, w.Node("n2")).Wait.Obstacle, statements)
	}
}

func TestASingleNodeMultiWriterNeedsNodesThatCanMountIt(t *testing.T) {
	c := volclaimtest.New(t, volclaimtest.Config{})
	c.AddPlugin(structs.Plugin{ID: "p", Features: structs.PluginFeatures{NoSingleNodeMultiWriter: true}})
	c.Play("node n1\nvolume db modes=single-node-multi-writer,single-node-writer")
	c.Play("place a1 node=n1 volumes=db => capability-unsupported\nplace a1 node=n1 volumes=db mode=single-node-writer")
}
