package csi_test

import (
	"context"
	"errors"
	"fmt"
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

const (
	password  = `tr0ub4dor"&\3`
	flagValue = "c0rrecth0rse"
)

// vault is a host's store of one secret.
type vault struct {
	password string
	err      error
}

func (v *vault) resolve(_ context.Context, volume structs.VolumeKey, ref string) (map[string]string, error) {
	if volume.ID != "db" || ref != "vault:db" {
		return nil, errors.New("no such secret")
	}
	return map[string]string{"password": v.password}, v.err
}

func newSecretFixture(t *testing.T) (*fixture, *vault) {
	v := &vault{password: password}
	f := newFixture(t, csitest.Everything(), func(c *csi.Config) { c.Secrets = v.resolve })
	f.change(func(a *structs.Attachment) {
		a.SecretRef, a.MountFlags = "vault:db", structs.MountFlags{"token=" + flagValue}
	})
	return f, v
}

var echoSecrets = csitest.Fail(status.Errorf(codes.Internal, "login with %q and %s failed", password, flagValue))

// assertDiscreet looks for the secrets by every way into err.
func assertDiscreet(t *testing.T, err error) {
	t.Helper()
	require.Error(t, err)
	assertNoSecret(t, fmt.Sprintf("%v %+v %#v %v", err, err, err, status.Convert(err).Proto()))
	if inner := errors.Unwrap(err); inner != nil {
		assertDiscreet(t, inner)
	}
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		for _, inner := range joined.Unwrap() {
			assertDiscreet(t, inner)
		}
	}
}

func assertNoSecret(t *testing.T, text string) {
	t.Helper()
	assert.NotContains(t, text, "tr0ub4dor")
	assert.NotContains(t, text, flagValue)
}

func TestSecretsAreResolvedAtEachCall(t *testing.T) {
	f, v := newSecretFixture(t)
	for _, call := range sixCalls {
		v.password = string(call)
		f.must(t, call)
	}
	assert.Equal(t, "attach", only[spec.ControllerPublishVolumeRequest](t, f.plugin).GetSecrets()["password"])
	assert.Equal(t, "stage", only[spec.NodeStageVolumeRequest](t, f.plugin).GetSecrets()["password"])
	assert.Equal(t, "mount", only[spec.NodePublishVolumeRequest](t, f.plugin).GetSecrets()["password"])
	assert.Equal(t, "detach", only[spec.ControllerUnpublishVolumeRequest](t, f.plugin).GetSecrets()["password"])
}

func TestUnusableSecretsStopTheCall(t *testing.T) {
	f, v := newSecretFixture(t)
	withoutVault := f.config
	withoutVault.Secrets = nil
	for _, call := range []structs.Call{structs.CallAttach, structs.CallStage, structs.CallMount, structs.CallDetach} {
		*v = vault{password: password, err: errors.New("expired: " + password)}
		err := f.call(t.Context(), call)
		assert.ErrorContains(t, err, `cannot resolve the secret "vault:db": "expired: [redacted]"`)
		assert.Equal(t, refused, outcomeOf(err))
		assertDiscreet(t, err)

		*v = vault{password: "\xff"}
		assert.Equal(t, futile, outcomeOf(f.call(t.Context(), call)))
		assert.Equal(t, futile, outcomeOf(f.callOn(t.Context(), dial(t, withoutVault), call)))
	}
	assert.Empty(t, f.backend.InUse())
}

func TestEchoedSecretsAreRemoved(t *testing.T) {
	echoRequest := func(_ context.Context, request any, _ grpc.UnaryHandler) (any, error) {
		return nil, status.Errorf(codes.InvalidArgument, "bad request %v, or %q", request, request)
	}
	for _, call := range sixCalls {
		f, _ := newSecretFixture(t) // a client that has never sent them
		f.plugin.On(methods[call], echoSecrets)
		err := f.call(t.Context(), call)
		assertDiscreet(t, err)
		assert.ErrorContains(t, err, `"login with \"[redacted]\" and [redacted] failed"`, call)

		f.plugin.On(methods[call], echoRequest)
		assertDiscreet(t, f.call(t.Context(), call))
	}
}

func TestValidationEchoesNoSecret(t *testing.T) {
	f, _ := newSecretFixture(t)
	volume := structs.Volume{Namespace: "prod", ID: "db", Plugin: csitest.Name, ExternalID: "disk", SecretRef: "vault:db", MountFlags: f.node.MountFlags}
	for _, hook := range []csitest.Hook{echoSecrets, csitest.Answer(&spec.ValidateVolumeCapabilitiesResponse{Message: password + flagValue})} {
		f.plugin.On("ValidateVolumeCapabilities", hook)
		err := f.client.Validate(t.Context(), volume)
		assertDiscreet(t, err)
		assert.ErrorContains(t, err, "[redacted]")
	}
}

func TestEarlierSecretsAreRemovedFromEveryError(t *testing.T) {
	f, v := newSecretFixture(t)
	f.must(t, wayUp...)
	v.password = "rotated"
	f.node.MountFlags = nil
	for _, method := range []string{"NodeUnpublishVolume", "ListVolumes", "Probe"} {
		f.plugin.On(method, echoSecrets)
	}

	assertDiscreet(t, f.call(t.Context(), structs.CallUnmount))
	_, err := f.client.Inventory(t.Context(), f.pluginRequest())
	assertDiscreet(t, err)
	watch(t, f.client).next(t)
	assert.Contains(t, f.log.String(), "login with")
	assertNoSecret(t, f.log.String()+f.client.Info().Problem)
}

func TestTeardownNeedsNoSecretsButWithholdsWhatItCannotCheck(t *testing.T) {
	f, v := newSecretFixture(t)
	*v = vault{err: errors.New("sealed")}
	for _, call := range wayDown[:2] {
		f.must(t, call)
		f.plugin.On(methods[call], echoSecrets)
		err := f.call(t.Context(), call)
		assertDiscreet(t, err)
		assert.ErrorContains(t, err, `Internal: "[withheld`)
	}
}
