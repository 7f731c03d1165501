package csi

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/volclaim/volclaim/structs"
)

// rpc is a CSI call, by its name in the specification.
type rpc string

const (
	getPluginInfo              rpc = "GetPluginInfo"
	getPluginCapabilities      rpc = "GetPluginCapabilities"
	probe                      rpc = "Probe"
	controllerGetCapabilities  rpc = "ControllerGetCapabilities"
	controllerPublish          rpc = "ControllerPublishVolume"
	controllerUnpublish        rpc = "ControllerUnpublishVolume"
	validateVolumeCapabilities rpc = "ValidateVolumeCapabilities"
	listVolumes                rpc = "ListVolumes"
	listSnapshots              rpc = "ListSnapshots"
	getCapacity                rpc = "GetCapacity"
	createVolume               rpc = "CreateVolume"
	deleteVolume               rpc = "DeleteVolume"
	controllerExpand           rpc = "ControllerExpandVolume"
	controllerModify           rpc = "ControllerModifyVolume"
	createSnapshot             rpc = "CreateSnapshot"
	deleteSnapshot             rpc = "DeleteSnapshot"
	nodeExpand                 rpc = "NodeExpandVolume"
	nodeGetCapabilities        rpc = "NodeGetCapabilities"
	nodeGetInfo                rpc = "NodeGetInfo"
	nodeGetVolumeHealth        rpc = "NodeGetVolumeHealth"
	nodeGetVolumeStats         rpc = "NodeGetVolumeStats"
	nodeStage                  rpc = "NodeStageVolume"
	nodeUnstage                rpc = "NodeUnstageVolume"
	nodePublish                rpc = "NodePublishVolume"
	nodeUnpublish              rpc = "NodeUnpublishVolume"
)

// meaning is what an error code says of a call. The zero value, for a code of
// which the specification says nothing, is an unknown outcome that is worth a retry.
type meaning struct {
	// outcome is [structs.ErrNoEffect], [structs.ErrFinished], or nil for unknown.
	outcome error

	// kind is [structs.ErrPermanent], [structs.ErrNotFound], [structs.ErrBusy], [structs.ErrFull] or nil.
	kind     error
	recovery string
}

// These are the answers that the specification defines as a refusal.
func refusedForNow(recovery string) meaning { return meaning{structs.ErrNoEffect, nil, recovery} }
func refusedForGood(recovery string) meaning {
	return meaning{structs.ErrNoEffect, structs.ErrPermanent, recovery}
}

// anyCall holds the codes that mean the same from every call.
var anyCall = map[codes.Code]meaning{
	codes.InvalidArgument:  refusedForGood("correct the volume's specification before a retry"),
	codes.PermissionDenied: refusedForGood("grant the identity in the secrets permission for this call"),
	codes.Unauthenticated:  refusedForGood("correct or renew the secrets"),
	codes.Unimplemented:    refusedForGood("the plugin does not serve this call; check its capabilities and the role that it was started in"),
	codes.Aborted:          {kind: structs.ErrBusy, recovery: "another call for the volume is pending; retry with backoff"},
	codes.DeadlineExceeded: {recovery: "the plugin may still be working on it; retry with backoff"},
	codes.Unavailable:      {recovery: "check that the plugin is running and can reach its backend"},
}

var (
	noVolume       = meaning{structs.ErrNoEffect, structs.ErrNotFound, "check that the external ID is right and that the volume still exists"}
	noVolumeOrNode = meaning{structs.ErrNoEffect, structs.ErrNotFound, "check that the external IDs are right and that the volume and the machine still exist"}
	noSource       = refusedForNow("check that the source still exists")
	overCapability = refusedForNow("validate the volume's capabilities, or wait until its other use on this node has ended")
	badSize        = refusedForGood("ask for a size that the backend supports")
	lostPlace      = refusedForNow("the page token is no longer valid; start again")

	// In these two the call did nothing, but something is there. To report no
	// effect would spare it the reverse call.
	incompatible = meaning{kind: structs.ErrPermanent, recovery: "the volume is there already with another capability or read-only flag; undo that, or claim it in the same way"}
	nameTaken    = meaning{kind: structs.ErrPermanent, recovery: "storage has something else under this name; look at it there"}

	// RESOURCE_EXHAUSTED is also how a cloud throttles a plugin that polls for the
	// end of a call, so the call may yet take effect.
	machineFull = meaning{recovery: "the machine may be at its volume limit; detach another volume from it"}
	backendFull = meaning{kind: structs.ErrFull, recovery: "the backend may be out of room or quota; free some"}
)

// byCall holds the codes that the specification defines for one call only.
var byCall = map[rpc]map[codes.Code]meaning{
	controllerPublish: {
		codes.NotFound:           noVolumeOrNode,
		codes.AlreadyExists:      incompatible,
		codes.FailedPrecondition: refusedForNow("the volume is attached to another machine; detach it there"),
		codes.ResourceExhausted:  machineFull,
	},
	nodeStage:                  {codes.NotFound: noVolume, codes.AlreadyExists: incompatible, codes.FailedPrecondition: overCapability},
	nodePublish:                {codes.NotFound: noVolume, codes.AlreadyExists: incompatible, codes.FailedPrecondition: overCapability},
	nodeUnpublish:              {codes.NotFound: noVolume},
	nodeUnstage:                {codes.NotFound: noVolume},
	controllerUnpublish:        {codes.NotFound: noVolumeOrNode},
	validateVolumeCapabilities: {codes.NotFound: noVolume},

	createVolume:   {codes.NotFound: noSource, codes.AlreadyExists: nameTaken, codes.ResourceExhausted: backendFull, codes.OutOfRange: badSize},
	createSnapshot: {codes.NotFound: noSource, codes.AlreadyExists: nameTaken, codes.ResourceExhausted: backendFull},
	deleteVolume:   {codes.NotFound: noVolume, codes.FailedPrecondition: refusedForNow("the volume is in use, or the backend wants its snapshots deleted first")},
	deleteSnapshot: {codes.NotFound: noVolume, codes.FailedPrecondition: refusedForNow("the snapshot is in use; delete what the backend made from it")},
	controllerExpand: {
		codes.NotFound: noVolume, codes.OutOfRange: badSize,
		codes.FailedPrecondition: refusedForNow("the backend expands a volume only while it is attached nowhere"),
	},
	controllerModify: {codes.NotFound: noVolume, codes.InvalidArgument: refusedForGood("ask for parameters that the backend supports")},
	nodeExpand: {
		codes.NotFound: noVolume, codes.OutOfRange: badSize,
		codes.FailedPrecondition: refusedForNow("the file system cannot grow while it is in use"),
	},

	listVolumes:               {codes.Aborted: lostPlace},
	listSnapshots:             {codes.Aborted: lostPlace},
	probe:                     {codes.FailedPrecondition: refusedForNow("the plugin is unhealthy or lacks a dependency, and may need a restart")},
	controllerGetCapabilities: {codes.Unimplemented: refusedForGood("this socket serves no controller; leave Config.Controller empty")},
	nodeGetCapabilities:       {codes.Unimplemented: refusedForGood("this socket serves no node calls; set Config.ControllerOnly")},
}

func (r rpc) meaning(s *status.Status) meaning {
	// gRPC itself uses the codes of a refusal when it drops an answer or a
	// stream, possibly after the plugin has done the work.
	if strings.Contains(s.Message(), "larger than max") || strings.Contains(s.Message(), "RST_STREAM") {
		return meaning{}
	}
	m, defined := byCall[r][s.Code()]
	if !defined {
		m = anyCall[s.Code()]
	}

	// A cloud's plugin does the work, then polls for its end, and passes on any
	// error that it meets there. So no answer proves that a set-up had no effect.
	// A create is believed when it finds fault with the request, which could
	// otherwise never be corrected, but not when it is denied.
	setsUp := r == controllerPublish || r == nodeStage || r == nodePublish
	creates := r == createVolume || r == createSnapshot
	denied := s.Code() == codes.PermissionDenied || s.Code() == codes.Unauthenticated
	if m.outcome != nil && (setsUp || creates && denied) {
		m.outcome = structs.ErrFinished
	}
	return m
}

// unusableAnswer is the error for a success whose answer cannot be recorded.
func (r rpc) unusableAnswer(invalid error) error {
	return mark(fmt.Errorf("%s succeeded with an %w", r, invalid), structs.ErrFinished, structs.ErrPermanent)
}

// failure is an error that has been made safe to show and to store. It never
// holds the plugin's own error.
type failure struct {
	message string
	code    codes.Code
	wrapped []error
}

func (f *failure) Error() string   { return f.message }
func (f *failure) Unwrap() []error { return f.wrapped }

// GRPCStatus makes the code visible to status.Code.
func (f *failure) GRPCStatus() *status.Status { return status.New(f.code, f.message) }

// failed turns the error of a call that carried nothing sensitive into a failure.
func (c *Client) failed(ctx context.Context, call rpc, err error) error {
	return call.failed(ctx, err, c.redactor(nil, nil))
}

func (r rpc) failed(ctx context.Context, err error, redact func(string) string) error {
	s := status.Convert(err)
	m := r.meaning(s)
	f := &failure{code: s.Code(), message: fmt.Sprintf("%s: %s: %q", r, s.Code(), redact(s.Message()))}
	if m.recovery != "" {
		f.message += " (" + m.recovery + ")"
	}
	for _, err := range []error{m.outcome, m.kind} {
		if err != nil {
			f.wrapped = append(f.wrapped, err)
		}
	}
	if ctx.Err() != nil {
		f.wrapped = append(f.wrapped, ctx.Err())
	} else if s.Code() == codes.DeadlineExceeded {
		f.wrapped = append(f.wrapped, context.DeadlineExceeded) // the plugin's timer can fire before ours
	}
	return f
}

func cannotConnect(path string, err error) error {
	cause := err
	if inner := errors.Unwrap(err); inner != nil {
		cause = inner // without the path, which is quoted here
	}
	return &failure{code: codes.Unavailable, message: fmt.Sprintf("cannot connect to %q: %v", path, cause), wrapped: []error{err}}
}

// errUnreachable marks the failure of one instance, where another might succeed.
var errUnreachable = errors.New("instance unreachable")

func mark(err error, marks ...error) error {
	return &failure{code: status.Code(err), message: err.Error(), wrapped: append(marks, err)}
}

// unsent marks an error that arose before the storage call was sent.
func unsent(err error) error { return mark(err, structs.ErrNoEffect) }

// futile marks a request that was not sent, and never will be as it stands.
func futile(err error) error { return mark(err, structs.ErrNoEffect, structs.ErrPermanent) }

// unreachable marks a request that was not sent because the instance did not answer.
func unreachable(err error) error { return mark(err, structs.ErrNoEffect, errUnreachable) }
