package csi_test

import (
	"testing"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/volclaim/volclaim/csi"
	"github.com/volclaim/volclaim/internal/test/csitest"
	"github.com/volclaim/volclaim/structs"
)

func TestRouterKeepsPluginsAndNodesApart(t *testing.T) {
	first := newFixture(t, csitest.Everything())
	second := newFixture(t, csitest.Everything(), func(c *csi.Config) { c.Plugin = "second" })
	second.change(func(a *structs.Attachment) { a.Plugin = "second" })
	elsewhere := serve(t, first.backend, csitest.Role{Machine: "m2"})

	var router csi.Router
	router.Add(first.client)
	router.Add(second.client)
	router.Add(dial(t, csi.Config{Endpoint: elsewhere.Socket(), Node: "n2", MountRoot: t.TempDir()}))
	for _, f := range []*fixture{first, second} {
		for i, call := range sixCalls {
			require.NoError(t, f.callOn(t.Context(), &router, call))
			assert.Len(t, f.backend.InUse(), []int{1, 2, 3, 2, 1, 0}[i])
		}
	}

	router.Remove(first.client)
	for _, call := range sixCalls {
		err := first.callOn(t.Context(), &router, call)
		assert.ErrorContains(t, err, "the router has no")
		assert.Equal(t, refused, outcomeOf(err))
	}
}

func TestRouterReplacesAnInstance(t *testing.T) {
	old, successor := newFixture(t, csitest.Everything()), newFixture(t, csitest.Everything())
	var router csi.Router
	router.Remove(old.client)
	router.Add(old.client)
	router.Add(successor.client)
	require.NoError(t, successor.callOn(t.Context(), &router, structs.CallAttach))
	router.Remove(old.client)
	require.NoError(t, successor.callOn(t.Context(), &router, structs.CallStage))
	assert.Empty(t, old.backend.InUse())
	assert.Len(t, successor.backend.InUse(), 2)
}

func TestRouterChoosesAmongControllers(t *testing.T) {
	f := newFixture(t, csitest.Everything())
	other := serve(t, f.backend, csitest.Role{Controller: true})
	var router csi.Router
	router.Add(dial(t, csi.Config{Endpoint: other.Socket(), Controller: "c2"}))
	router.Add(f.client)

	attach := func() (by string, err error) {
		count := func(i *csitest.Instance) int { return len(csitest.Requests[spec.ControllerPublishVolumeRequest](i)) }
		first, second := count(f.plugin), count(other)
		_, err = router.Attach(t.Context(), f.controller)
		if count(f.plugin) > first {
			by += "c1"
		}
		if count(other) > second {
			by += "c2"
		}
		return by, err
	}
	expect := func(want string, result outcome, why string) {
		t.Helper()
		by, err := attach()
		assert.Equal(t, want, by, why)
		assert.Equal(t, result, outcomeOf(err), why)
	}

	expect("c1", outcome{}, "the one that is named")
	f.plugin.On("ControllerPublishVolume", csitest.Fail(status.Error(codes.Unavailable, "backend")))
	expect("c1", unknown, "a call that was sent goes to no other")
	f.plugin.On("ControllerPublishVolume", nil)

	f.plugin.Stop()
	expect("c2", outcome{}, "the named one is dead, and nobody knows yet")

	require.NoError(t, f.plugin.Start())
	f.plugin.On("Probe", csitest.NotReady)
	watch(t, f.client).next(t)
	expect("c2", outcome{}, "the named one is unhealthy")
	other.Stop()
	expect("c1", outcome{}, "an unhealthy one is the last resort")
	f.plugin.Stop()
	expect("", refused, "none is left")
}
