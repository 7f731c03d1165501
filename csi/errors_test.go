package csi_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/volclaim/volclaim/internal/test/csitest"
	"github.com/volclaim/volclaim/structs"
)

// outcome is what the watcher learns from a call.
type outcome struct{ failed, noEffect, finished, permanent bool }

var (
	unknown         = outcome{failed: true}
	refused         = outcome{failed: true, noEffect: true}
	futile          = outcome{failed: true, noEffect: true, permanent: true}
	inPlace         = outcome{failed: true, permanent: true}
	finished        = outcome{failed: true, finished: true}
	finishedForGood = outcome{failed: true, finished: true, permanent: true}
)

func outcomeOf(err error) outcome {
	return outcome{err != nil, errors.Is(err, structs.ErrNoEffect), errors.Is(err, structs.ErrFinished), errors.Is(err, structs.ErrPermanent)}
}

func TestEveryCodeOfEveryCall(t *testing.T) {
	all := func(o outcome) [6]outcome { return [6]outcome{o, o, o, o, o, o} }
	upAndDown := func(up, down outcome) [6]outcome { return [6]outcome{up, up, up, down, down, down} }
	table := map[codes.Code][6]outcome{ // attach, stage, mount, unmount, unstage, detach
		codes.Canceled:           all(unknown),
		codes.Unknown:            all(unknown),
		codes.InvalidArgument:    upAndDown(finishedForGood, futile),
		codes.DeadlineExceeded:   all(unknown),
		codes.NotFound:           upAndDown(finished, refused),
		codes.AlreadyExists:      upAndDown(inPlace, unknown),
		codes.PermissionDenied:   upAndDown(finishedForGood, futile),
		codes.ResourceExhausted:  all(unknown),
		codes.FailedPrecondition: upAndDown(finished, unknown),
		codes.Aborted:            all(unknown),
		codes.OutOfRange:         all(unknown),
		codes.Unimplemented:      upAndDown(finishedForGood, futile),
		codes.Internal:           all(unknown),
		codes.Unavailable:        all(unknown),
		codes.DataLoss:           all(unknown),
		codes.Unauthenticated:    upAndDown(finishedForGood, futile),
	}
	require.Len(t, table, int(codes.Unauthenticated))

	f := newFixture(t, csitest.Everything())
	for code, outcomes := range table {
		for i, call := range sixCalls {
			f.plugin.On(methods[call], csitest.Fail(status.Error(code, "no\n\x1b[2J")))
			err := f.call(t.Context(), call)
			require.Equal(t, outcomes[i], outcomeOf(err), "%s from %s", code, call)
			assert.Equal(t, code, status.Code(fmt.Errorf("wrapped: %w", err)))
			assert.Equal(t, code == codes.NotFound, errors.Is(err, structs.ErrNotFound), err)
			assert.Equal(t, code == codes.Aborted, errors.Is(err, structs.ErrBusy), err)
			recovery, ok := strings.CutPrefix(err.Error(), fmt.Sprintf(`%s: %s: "no\n\x1b[2J"`, methods[call], code))
			assert.True(t, ok, err)
			if outcomes[i] != unknown || code == codes.Aborted {
				assert.NotEmpty(t, recovery, err)
			}
		}
	}
}

func TestAnswerThatCannotBeKeptIsNotARefusal(t *testing.T) {
	f := newFixture(t, csitest.Everything())
	for size, want := range map[int]outcome{structs.MaxMapBytes: finishedForGood, 64 << 20: unknown} {
		f.plugin.On(methods[structs.CallAttach], csitest.Answer(&spec.ControllerPublishVolumeResponse{
			PublishContext: map[string]string{"device": strings.Repeat("x", size)},
		}))
		err := f.call(t.Context(), structs.CallAttach)
		assert.Equal(t, want, outcomeOf(err), err)
	}
}

// expiring is a context whose deadline passes when the test says so.
type expiring struct{ context.Context }

func (e expiring) Err() error {
	if e.Context.Err() != nil {
		return context.DeadlineExceeded
	}
	return nil
}

func TestTimeoutLeavesTheOutcomeUnknown(t *testing.T) {
	f := newFixture(t, csitest.Everything())
	for _, call := range sixCalls {
		ctx, expire := context.WithCancel(t.Context())
		f.plugin.On(methods[call], func(ctx context.Context, request any, serve grpc.UnaryHandler) (any, error) {
			_, err := serve(ctx, request)
			assert.NoError(t, err, call)
			expire()
			return csitest.Hang(ctx, request, serve)
		})
		err := f.call(expiring{ctx}, call)
		assert.Equal(t, unknown, outcomeOf(err), call)
		assert.ErrorIs(t, err, context.DeadlineExceeded, call)
	}
	assert.Empty(t, f.backend.InUse(), "each call took effect")
}

func TestCallThatWasNeverSentHadNoEffect(t *testing.T) {
	f := newFixture(t, csitest.Everything())
	f.plugin.On("GetPluginInfo", csitest.Hang)
	for _, call := range sixCalls {
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
		err := f.call(ctx, call)
		cancel()
		assert.Equal(t, refused, outcomeOf(err), call)
		assert.ErrorIs(t, err, context.DeadlineExceeded, call)
	}

	f.plugin.Stop()
	for _, call := range sixCalls {
		err := f.call(t.Context(), call)
		assert.Equal(t, refused, outcomeOf(err), call)
		assert.Equal(t, codes.Unavailable, status.Code(err), call)
		assert.ErrorContains(t, err, f.plugin.Socket(), call)
	}
	assert.Empty(t, f.leftInRoot(t))
}

func TestPluginDiesInEveryCallAndReturns(t *testing.T) {
	f := newFixture(t, csitest.Everything())
	for _, call := range sixCalls {
		stopped := make(chan struct{})
		f.plugin.On(methods[call], func(ctx context.Context, request any, serve grpc.UnaryHandler) (any, error) {
			go func() {
				defer close(stopped)
				f.plugin.Stop()
			}()
			return csitest.Hang(ctx, request, serve)
		})
		require.Equal(t, unknown, outcomeOf(f.call(t.Context(), call)), call)

		<-stopped
		f.plugin.On(methods[call], nil)
		require.NoError(t, f.plugin.Start())
		f.must(t, call)
	}
	assert.Empty(t, f.backend.InUse())
}

// Another plugin would answer that it has nothing to detach.
func TestAnotherPluginOnTheSocketGetsNoCall(t *testing.T) {
	f := newFixture(t, csitest.Everything())
	f.plugin.On("GetPluginInfo", csitest.Answer(&spec.GetPluginInfoResponse{Name: "other.example"}))
	for _, call := range sixCalls {
		err := f.call(t.Context(), call)
		assert.ErrorContains(t, err, `now belongs to "other.example"`, call)
		assert.Equal(t, refused, outcomeOf(err), call)
	}
}
