package csi_test

import (
	"errors"
	"testing"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/csi"
	"github.com/volclaim/volclaim/internal/test/csitest"
	"github.com/volclaim/volclaim/structs"
)

func TestRequestForAnotherMachineIsNotSent(t *testing.T) {
	for name, test := range map[string]struct{ ourBoot, boot, machine, want string }{
		"replaced":                   {"b2", "b1", "m0", `for boot "b1" of node "n1", but this is boot "b2"`},
		"rebooted":                   {"b2", "b1", "m1", `for boot "b1"`},
		"no boot ID in the request":  {"b2", "", "m0", `for machine "m0", but node "n1" is now machine "m1"`},
		"the kernel's by default":    {"", "b1", "m1", `for boot "b1"`},
		"no boot ID is set anywhere": {"", "", "m0", `for machine "m0"`},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, csitest.Everything(), func(c *csi.Config) { c.BootID = test.ourBoot })
			f.node.BootID, f.node.ExternalNodeID = test.boot, test.machine
			errs := []error{f.provision(t.Context(), f.client, structs.CallNodeExpand)}
			for _, call := range sixCalls[1:5] {
				f.plugin.On(methods[call], csitest.Fail(errors.New("it was sent")))
				errs = append(errs, f.call(t.Context(), call))
			}
			for _, err := range errs {
				assert.ErrorContains(t, err, test.want)
				assert.Equal(t, refused, outcomeOf(err))
			}
			assert.Empty(t, f.leftInRoot(t))
		})
	}
}

func TestCorrectedExternalIDStillAllowsTheTeardown(t *testing.T) {
	for name, bootID := range map[string]string{"by the same client": "", "by a new client in the same boot": "b1"} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, csitest.Everything(), func(c *csi.Config) { c.BootID = bootID })
			f.node.BootID = bootID
			f.must(t, wayUp...)

			f.plugin.Stop()
			f.plugin.On("NodeGetInfo", csitest.Answer(&spec.NodeGetInfoResponse{NodeId: "corrected"}))
			require.NoError(t, f.plugin.Start())
			if bootID != "" {
				f.client = dial(t, f.config)
			}
			f.node.ExternalNodeID = "corrected"
			f.must(t, structs.CallStage)

			f.node.ExternalNodeID = "m1"
			f.must(t, wayDown...)
			assert.Empty(t, f.backend.InUse())
		})
	}
}
