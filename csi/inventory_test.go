package csi_test

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/volclaim/volclaim/internal/test/csitest"
	"github.com/volclaim/volclaim/structs"
)

func TestInventoryPaging(t *testing.T) {
	type page = *spec.ListVolumesResponse
	aborted := status.Error(codes.Aborted, "token expired")
	for name, test := range map[string]struct {
		alter   func(call int32, p page) error
		calls   int32
		wantErr string
	}{
		"in order": {calls: 3, alter: func(int32, page) error { return nil }},
		"token expires once": {calls: 5, alter: func(call int32, _ page) error {
			return map[int32]error{2: aborted}[call]
		}},
		"token always expires": {calls: 3, wantErr: "start again", alter: func(int32, page) error { return aborted }},
		"a page fails": {calls: 2, wantErr: "Internal", alter: func(call int32, _ page) error {
			return map[int32]error{2: status.Error(codes.Internal, "")}[call]
		}},
		"entries repeat": {calls: 3, alter: func(_ int32, p page) error {
			p.Entries = append(p.Entries, p.Entries[0])
			return nil
		}},
		"a token leads past the end": {calls: 4, alter: func(call int32, p page) error {
			if call >= 3 {
				p.NextToken = fmt.Sprintf("disk-%04d", call)
			}
			if call == 4 {
				p.Entries = nil
			}
			return nil
		}},
		"goes in circles": {calls: 2, wantErr: "repeats a page token", alter: func(_ int32, p page) error {
			p.NextToken = "disk"
			return nil
		}},
	} {
		t.Run(name, func(t *testing.T) {
			features := csitest.Everything()
			features.PageSize = 500
			f := newFixture(t, features)
			for i := range 1200 {
				f.backend.Create(fmt.Sprintf("disk-%04d", i), nil, "m1")
			}
			var calls atomic.Int32
			f.plugin.On("ListVolumes", func(ctx context.Context, request any, serve grpc.UnaryHandler) (any, error) {
				answer, err := serve(ctx, request)
				if err != nil {
					return nil, err
				}
				return answer, test.alter(calls.Add(1), answer.(page))
			})

			result, err := f.client.Inventory(t.Context(), f.pluginRequest())
			assert.Equal(t, test.calls, calls.Load())
			for _, request := range csitest.Requests[spec.ListVolumesRequest](f.plugin) {
				assert.Zero(t, request.GetMaxEntries())
			}
			if test.wantErr != "" {
				assert.ErrorContains(t, err, test.wantErr)
				assert.Zero(t, result)
				return
			}
			require.NoError(t, err)
			assert.Len(t, result.Disks, 1201)
		})
	}
}

func TestListThatIsTooLargeForOneAnswerIsPaged(t *testing.T) {
	f := newFixture(t, csitest.Everything())
	for i := range 600 {
		f.backend.Create(fmt.Sprint("disk-", i), nil)
	}
	for _, cutOff := range []bool{false, true} {
		f.plugin.On("ListVolumes", func(ctx context.Context, request any, serve grpc.UnaryHandler) (any, error) {
			if request.(*spec.ListVolumesRequest).GetMaxEntries() == 0 {
				return nil, status.Error(codes.ResourceExhausted, "trying to send message larger than max")
			}
			answer, err := serve(ctx, request)
			if cutOff {
				answer.(*spec.ListVolumesResponse).NextToken = ""
			}
			return answer, err
		})
		inventory, err := f.client.Inventory(t.Context(), f.pluginRequest())
		if cutOff {
			assert.ErrorContains(t, err, "cuts it off")
			continue
		}
		require.NoError(t, err)
		assert.Len(t, inventory.Disks, 601)
	}
}

func TestInventory(t *testing.T) {
	f := newFixture(t, csitest.Everything())
	f.must(t, structs.CallAttach)
	require.NoError(t, f.provision(t.Context(), f.client, structs.CallSnapshot))
	want := structs.Inventory{
		Disks:            []structs.InventoryItem{{ExternalID: "disk", Labels: []string{"fast"}, AttachedTo: []string{"m1"}}},
		Snapshots:        []structs.InventoryItem{{ExternalID: "snap-1"}},
		ListsAttachments: true,
	}
	got, err := f.client.Inventory(t.Context(), f.pluginRequest())
	require.NoError(t, err)
	assert.Equal(t, want, got)

	f.plugin.On("ListSnapshots", csitest.Fail(status.Error(codes.Unavailable, "later")))
	_, err = f.client.Inventory(t.Context(), f.pluginRequest())
	assert.ErrorContains(t, err, "later")

	f.plugin.On("ListSnapshots", csitest.Fail(status.Error(codes.InvalidArgument, "no secrets")))
	got, err = f.client.Inventory(t.Context(), f.pluginRequest())
	require.NoError(t, err)
	want.Snapshots = nil
	assert.Equal(t, want, got)

	f = newFixture(t, csitest.Features{Controller: true, Attach: true, List: true})
	f.must(t, structs.CallAttach)
	got, err = f.client.Inventory(t.Context(), f.pluginRequest())
	require.NoError(t, err)
	assert.Equal(t, structs.Inventory{Disks: []structs.InventoryItem{{ExternalID: "disk", Labels: []string{"fast"}}}}, got)

	_, err = newFixture(t, csitest.Features{Controller: true}).client.Inventory(t.Context(), f.pluginRequest())
	assert.ErrorIs(t, err, errors.ErrUnsupported)
	assert.ErrorIs(t, err, structs.ErrNoEffect)
}
