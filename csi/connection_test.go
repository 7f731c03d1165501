package csi_test

import (
	"context"
	"sync"
	"testing"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/volclaim/volclaim/internal/test/csitest"
	"github.com/volclaim/volclaim/structs"
)

func (f *fixture) awaitNoConnection(t *testing.T) {
	t.Helper()
	eventually(t, func() bool { return f.plugin.Connections() == 0 }, "every connection is closed")
}

func TestCallsAskNothingOnAKeptConnection(t *testing.T) {
	f := newFixture(t, csitest.Everything())
	watch(t, f.client).next(t)
	f.must(t, sixCalls...)
	assert.Len(t, csitest.Requests[spec.GetPluginInfoRequest](f.plugin), 2, "once by Dial and once by Watch")
	assert.Len(t, csitest.Requests[spec.NodeGetCapabilitiesRequest](f.plugin), 2)
	assert.Len(t, csitest.Requests[spec.NodeGetInfoRequest](f.plugin), 2)
}

func TestClientThatIsNeverClosedLetsGoOfItsConnections(t *testing.T) {
	t.Parallel()
	f := newFixture(t, csitest.Everything())
	f.awaitNoConnection(t)
	var calls sync.WaitGroup
	for range 20 {
		calls.Go(func() { assert.NoError(t, f.call(t.Context(), structs.CallAttach)) })
	}
	calls.Wait()
	f.awaitNoConnection(t)
	f.must(t, structs.CallDetach)
}

func TestCloseSparesACallInFlight(t *testing.T) {
	f := newFixture(t, csitest.Everything())
	f.plugin.On(methods[structs.CallAttach], func(ctx context.Context, request any, serve grpc.UnaryHandler) (any, error) {
		assert.NoError(t, f.client.Close())
		return serve(ctx, request)
	})
	f.must(t, structs.CallAttach, structs.CallDetach)
	assert.Len(t, csitest.Requests[spec.GetPluginInfoRequest](f.plugin), 3, "once by Dial and once by each call")
}

func TestRestartedPluginIsReachedAtOnce(t *testing.T) {
	f := newFixture(t, csitest.Everything())
	for range 10 {
		for _, call := range sixCalls {
			f.must(t, call)
			f.plugin.Stop()
			require.NoError(t, f.plugin.Start())
		}
	}
	f.must(t, structs.CallAttach)
	f.plugin.Stop()
	assert.Equal(t, refused, outcomeOf(f.call(t.Context(), structs.CallDetach)))
}

func TestCallWhoseContextHasEndedIsNotSent(t *testing.T) {
	f := newFixture(t, csitest.Everything())
	f.must(t, structs.CallAttach)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	assert.Equal(t, refused, outcomeOf(f.call(ctx, structs.CallDetach)))
}

// BenchmarkCall sets a call through the client beside the same on a bare connection.
func BenchmarkCall(b *testing.B) {
	f := newFixture(b, csitest.Everything())
	conn, err := grpc.NewClient(f.config.Endpoint, grpc.WithTransportCredentials(insecure.NewCredentials()))
	require.NoError(b, err)
	defer func() { assert.NoError(b, conn.Close()) }()
	bare := spec.NewControllerClient(conn)

	b.Run("bare", func(b *testing.B) {
		for b.Loop() {
			_, err := bare.ControllerUnpublishVolume(b.Context(), &spec.ControllerUnpublishVolumeRequest{VolumeId: "disk", NodeId: "m1"})
			require.NoError(b, err)
		}
	})
	b.Run("client", func(b *testing.B) {
		for b.Loop() {
			require.NoError(b, f.client.Detach(b.Context(), f.controller))
		}
	})
}
