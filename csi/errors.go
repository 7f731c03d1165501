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
	nodeGetCapabilities        rpc = "NodeGetCapabilities"
	nodeGetInfo                rpc = "NodeGetInfo"
	nodeStage                  rpc = "NodeStageVolume"
	nodeUnstage                rpc = "NodeUnstageVolume"
	nodePublish                rpc = "NodePublishVolume"
	nodeUnpublish              rpc = "NodeUnpublishVolume"
)

// meaning is what the specification says of an error code. The zero value, for
// a code of which it says nothing, is an unknown outcome that is worth a retry.
type meaning struct {
	noEffect  bool
	permanent bool
	recovery  string
}

// anyCall holds the codes that mean the same from every call.
var anyCall = map[codes.Code]meaning{
	codes.InvalidArgument:  {noEffect: true, permanent: true, recovery: "correct the volume's specification before a retry"},
	codes.PermissionDenied: {noEffect: true, permanent: true, recovery: "grant the identity in the secrets permission for this call"},
	codes.Unauthenticated:  {noEffect: true, permanent: true, recovery: "correct or renew the secrets"},
	codes.Unimplemented:    {noEffect: true, permanent: true, recovery: "the plugin does not serve this call; check its capabilities and the role that it was started in"},
	codes.Aborted:          {recovery: "another call for the volume is pending; retry with backoff"},
	codes.DeadlineExceeded: {recovery: "the plugin may still be working on it; retry with backoff"},
	codes.Unavailable:      {recovery: "check that the plugin is running and can reach its backend"},
}

var (
	noVolume       = meaning{noEffect: true, recovery: "check that the external ID is right and that the volume still exists"}
	noVolumeOrNode = meaning{noEffect: true, recovery: "check that the external IDs are right and that the volume and the machine still exist"}
	overCapability = meaning{noEffect: true, recovery: "validate the volume's capabilities, or wait until its other use on this node has ended"}

	// This call did nothing, but the volume is there. To report no effect
	// would spare it the reverse call, and hand it on while it is in place.
	incompatible = meaning{permanent: true, recovery: "the volume is there already with another capability or read-only flag; undo that, or claim it in the same way"}
)

// byCall holds the codes that the specification defines for one call only.
var byCall = map[rpc]map[codes.Code]meaning{
	controllerPublish: {
		codes.NotFound:           noVolumeOrNode,
		codes.AlreadyExists:      incompatible,
		codes.FailedPrecondition: {noEffect: true, recovery: "the volume is attached to another machine; detach it there"},
		codes.ResourceExhausted:  {noEffect: true, recovery: "the machine is at its volume limit; detach another volume from it"},
	},
	nodeStage:                  {codes.NotFound: noVolume, codes.AlreadyExists: incompatible, codes.FailedPrecondition: overCapability},
	nodePublish:                {codes.NotFound: noVolume, codes.AlreadyExists: incompatible, codes.FailedPrecondition: overCapability},
	nodeUnpublish:              {codes.NotFound: noVolume},
	nodeUnstage:                {codes.NotFound: noVolume},
	controllerUnpublish:        {codes.NotFound: noVolumeOrNode},
	validateVolumeCapabilities: {codes.NotFound: noVolume},
	listVolumes:                {codes.Aborted: {noEffect: true, recovery: "the page token is no longer valid; start again"}},
	probe:                      {codes.FailedPrecondition: {noEffect: true, recovery: "the plugin is unhealthy or lacks a dependency, and may need a restart"}},
	controllerGetCapabilities:  {codes.Unimplemented: {noEffect: true, permanent: true, recovery: "this socket serves no controller; leave Config.Controller empty"}},
	nodeGetCapabilities:        {codes.Unimplemented: {noEffect: true, permanent: true, recovery: "this socket serves no node calls; set Config.ControllerOnly"}},
}

func (r rpc) meaning(s *status.Status) meaning {
	// gRPC itself uses the codes of a refusal when it drops an answer or a
	// stream, possibly after the plugin has done the work.
	if strings.Contains(s.Message(), "larger than max") || strings.Contains(s.Message(), "RST_STREAM") {
		return meaning{}
	}
	if m, ok := byCall[r][s.Code()]; ok {
		return m
	}
	return anyCall[s.Code()]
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
	if m.noEffect {
		f.wrapped = append(f.wrapped, structs.ErrNoEffect)
	}
	if m.permanent {
		f.wrapped = append(f.wrapped, structs.ErrPermanent)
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
