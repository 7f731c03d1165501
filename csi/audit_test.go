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

	"github.com/volclaim/volclaim/csi"
	"github.com/volclaim/volclaim/internal/test/csitest"
	"github.com/volclaim/volclaim/structs"
)

func record(id, machine string, confirmed bool) structs.AttachmentView {
	return structs.AttachmentView{
		Volume: structs.VolumeKey{ID: id}.Canonical(), Plugin: csitest.Name, ExternalID: id, ExternalNodeID: machine, Confirmed: confirmed,
	}
}

// drift sets up one difference of each kind, beside records that are in order.
func drift(backend *csitest.Backend) csi.AuditRequest {
	backend.Create("agreed", nil, "m1")
	backend.Create("attaching", nil, "m1")
	backend.Create("detaching", nil)
	backend.Create("moved", nil, "m2")
	backend.Create("idle", nil, "m3")
	backend.Create("foreign", nil, "m1")
	elsewhere := record("foreign", "m1", true)
	elsewhere.Plugin = "other"
	return csi.AuditRequest{
		Attachments: []structs.AttachmentView{
			record("agreed", "m1", true), record("attaching", "m1", false), record("detaching", "m1", false),
			record("moved", "m1", true), record("deleted", "m1", true), elsewhere,
		},
		Volumes: []structs.Volume{
			{ID: "idle", Plugin: csitest.Name, ExternalID: "idle"},
			{ID: "deleted", Plugin: csitest.Name, ExternalID: "deleted"},
			{ID: "theirs", Plugin: "other", ExternalID: "theirs"},
		},
	}
}

func TestAuditFindsDriftBothWaysAndChangesNothing(t *testing.T) {
	f := newFixture(t, csitest.Everything())
	records := drift(f.backend)
	before := f.backend.InUse()
	result, err := f.client.Audit(t.Context(), records)
	require.NoError(t, err)

	foreign := record("foreign", "m1", false)
	foreign.Volume = structs.VolumeKey{}
	assert.Equal(t, csi.AuditResult{
		AttachmentsCompared: true,
		Unrecorded:          []structs.AttachmentView{foreign, record("idle", "m3", false), record("moved", "m2", false)},
		Missing:             []structs.AttachmentView{record("deleted", "m1", true), record("moved", "m1", true)},
		MissingVolumes:      []structs.VolumeKey{{Namespace: "default", ID: "deleted"}},
	}, result)
	assert.Equal(t, before, f.backend.InUse())
}

func TestAuditKeepsToThePluginsCapabilities(t *testing.T) {
	f := newFixture(t, csitest.Features{Controller: true, Attach: true, List: true})
	result, err := f.client.Audit(t.Context(), drift(f.backend))
	require.NoError(t, err)
	assert.Equal(t, csi.AuditResult{
		Missing:        []structs.AttachmentView{record("deleted", "m1", true)},
		MissingVolumes: []structs.VolumeKey{{Namespace: "default", ID: "deleted"}},
	}, result)

	for _, features := range []csitest.Features{{}, {Controller: true}} {
		_, err := newFixture(t, features).client.Audit(t.Context(), csi.AuditRequest{})
		assert.ErrorIs(t, err, errors.ErrUnsupported)
	}
}

func TestAuditPaging(t *testing.T) {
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
		"each listing skips another entry": {calls: 6, alter: func(call int32, p page) error {
			if call == 2 || call == 6 {
				p.Entries = p.Entries[1:]
			}
			return nil
		}},
		"cut off with no token": {calls: 2, alter: func(_ int32, p page) error {
			p.NextToken = ""
			return nil
		}},
		"goes in circles": {calls: 2, wantErr: "repeats a page token", alter: func(_ int32, p page) error {
			p.NextToken = "disk"
			return nil
		}},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, csitest.Everything())
			var records csi.AuditRequest
			for i := range 1200 {
				id := fmt.Sprintf("disk-%04d", i)
				f.backend.Create(id, nil, "m1")
				records.Attachments = append(records.Attachments, record(id, "m1", true))
			}
			var calls atomic.Int32
			f.plugin.On("ListVolumes", func(ctx context.Context, request any, serve grpc.UnaryHandler) (any, error) {
				answer, err := serve(ctx, request)
				if err != nil {
					return nil, err
				}
				return answer, test.alter(calls.Add(1), answer.(page))
			})

			result, err := f.client.Audit(t.Context(), records)
			assert.Equal(t, test.calls, calls.Load())
			if test.wantErr != "" {
				assert.ErrorContains(t, err, test.wantErr)
				assert.Zero(t, result)
				return
			}
			require.NoError(t, err)
			assert.Equal(t, csi.AuditResult{AttachmentsCompared: true}, result)
		})
	}
}
