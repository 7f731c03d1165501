package csi_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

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

// host takes the reports of a watch, which waits for the answer to each.
type host struct {
	reports chan []structs.Command
	answers chan error
}

func watch(t *testing.T, client *csi.Client) host {
	h := host{make(chan []structs.Command, 1), make(chan error, 1)}
	background(t, func(ctx context.Context) {
		client.Watch(ctx, func(_ context.Context, commands []structs.Command) error {
			h.reports <- commands
			select {
			case err := <-h.answers:
				return err
			case <-ctx.Done():
				return ctx.Err()
			}
		})
	})
	return h
}

func (h host) receive(t *testing.T) []structs.Command {
	t.Helper()
	select {
	case commands := <-h.reports:
		return commands
	case <-time.After(patience):
		require.FailNow(t, "no report")
		return nil
	}
}

// next accepts a report.
func (h host) next(t *testing.T) []structs.Command {
	t.Helper()
	commands := h.receive(t)
	h.answers <- nil
	return commands
}

func (f *fixture) instances(healthy bool) []structs.Command {
	node := nodeRecord(csitest.Name, f.config.MountRoot)
	node.Healthy = healthy
	return []structs.Command{node, structs.UpsertController{Plugin: csitest.Name, ID: "c1", Node: "n1", Healthy: healthy}}
}

// withoutProblems checks that an instance has a problem just when it is unhealthy, and blanks that.
func withoutProblems(t *testing.T, commands []structs.Command) (blanked []structs.Command) {
	for _, command := range commands {
		switch c := command.(type) {
		case structs.UpsertNodePlugin:
			assert.Equal(t, c.Healthy, c.Problem == "")
			c.Problem = ""
			command = c
		case structs.UpsertController:
			assert.Equal(t, c.Healthy, c.Problem == "")
			c.Problem = ""
			command = c
		}
		blanked = append(blanked, command)
	}
	return blanked
}

func (f *fixture) awaitProbes(t *testing.T, more int) {
	t.Helper()
	want := len(csitest.Requests[spec.ProbeRequest](f.plugin)) + more
	eventually(t, func() bool { return len(csitest.Requests[spec.ProbeRequest](f.plugin)) >= want }, "more probes")
}

func TestWatchIsQuietWhileNothingChanges(t *testing.T) {
	f := newFixture(t, csitest.Everything())
	h := watch(t, f.client)
	assert.Equal(t, csi.Commands(f.client.Info()), h.next(t))
	f.awaitProbes(t, 5)
	assert.Empty(t, h.reports)
	assert.Empty(t, f.log.String())
	assert.Len(t, csitest.Requests[spec.NodeGetInfoRequest](f.plugin), 2, "once by Dial and once by Watch")
}

func TestWatchFollowsTheProbe(t *testing.T) {
	for problem, hook := range map[string]csitest.Hook{
		"not ready": csitest.NotReady,
		"no iscsid": csitest.Fail(status.Error(codes.FailedPrecondition, "no iscsid")),
	} {
		t.Run(problem, func(t *testing.T) {
			f := newFixture(t, csitest.Everything())
			h := watch(t, f.client)
			h.next(t)

			f.plugin.On("Probe", hook)
			assert.Equal(t, f.instances(false), withoutProblems(t, h.next(t)))
			assert.Contains(t, f.client.Info().Problem, problem)
			f.awaitProbes(t, 3)

			f.plugin.On("Probe", nil)
			assert.Equal(t, f.instances(true), h.next(t))
			assert.Empty(t, f.client.Info().Problem)
			assert.Equal(t, 2, strings.Count(f.log.String(), "\n"), "one line for each change")
		})
	}
}

func TestWatchBoundsEachProbe(t *testing.T) {
	f := newFixture(t, csitest.Everything())
	h := watch(t, f.client)
	h.next(t)
	f.plugin.On("Probe", func(ctx context.Context, _ any, _ grpc.UnaryHandler) (any, error) {
		_, bounded := ctx.Deadline()
		assert.True(t, bounded)
		return nil, context.DeadlineExceeded
	})
	assert.Equal(t, f.instances(false), withoutProblems(t, h.next(t)))
}

func TestWatchSeesARestartBetweenProbes(t *testing.T) {
	f := newFixture(t, csitest.Everything(), func(c *csi.Config) { c.ProbeInterval = time.Hour })
	h := watch(t, f.client)
	h.next(t)

	f.plugin.Stop()
	assert.Equal(t, f.instances(false), withoutProblems(t, h.next(t)))

	f.plugin.On("NodeGetCapabilities", csitest.Answer(&spec.NodeGetCapabilitiesResponse{}))
	require.NoError(t, f.plugin.Start())
	features := allFeatures
	features.NodeExpand, features.NoSingleNodeMultiWriter = false, true
	upgraded := []structs.Command{structs.UpsertPlugin{ID: csitest.Name, Attach: true, ReadOnlyAttach: true, Features: features}}
	assert.Equal(t, append(upgraded, f.instances(true)...), h.next(t))
}

func TestWatchFollowsTheSocketNotTheProcess(t *testing.T) {
	f := newFixture(t, csitest.Everything())
	h := watch(t, f.client)
	h.next(t)

	successor := serve(t, f.backend, csitest.Role{Machine: "m2", Controller: true})
	require.NoError(t, os.Rename(successor.Socket(), f.plugin.Socket()))
	want := nodeRecord(csitest.Name, f.config.MountRoot)
	want.ExternalNodeID = "m2"
	assert.Equal(t, f.instances(false), withoutProblems(t, h.next(t)))
	assert.Equal(t, []structs.Command{want, f.instances(true)[1]}, h.next(t))
}

func TestWatchReportsARestartThatIsOverBeforeItLooks(t *testing.T) {
	f := newFixture(t, csitest.Everything())
	h := watch(t, f.client)
	h.receive(t)
	f.plugin.Stop()
	require.NoError(t, f.plugin.Start())
	f.must(t, structs.CallAttach)
	h.answers <- nil

	assert.Equal(t, f.instances(false), withoutProblems(t, h.next(t)))
	assert.Equal(t, f.instances(true), h.next(t))
}

func TestWatchRecordsTheProblemAtLevel2(t *testing.T) {
	f := newFixture(t, csitest.Everything())
	h := watch(t, f.client)
	h.next(t)
	var probes atomic.Int32
	f.plugin.On("Probe", func(context.Context, any, grpc.UnaryHandler) (any, error) {
		return nil, status.Errorf(codes.FailedPrecondition, "probe %d: %s", probes.Add(1), strings.Repeat("\x00", 2000))
	})
	commands := h.next(t)
	assert.Contains(t, commands[0].(structs.UpsertNodePlugin).Problem, "probe 1")
	assert.Contains(t, commands[1].(structs.UpsertController).Problem, "probe 1")
	assert.NoError(t, errors.Join(commands[0].Validate(), commands[1].Validate()))
	f.awaitProbes(t, 3)
	assert.Empty(t, h.reports, "the same problem in other words")

	f.plugin.On("Probe", csitest.NotReady)
	assert.Contains(t, h.next(t)[0].(structs.UpsertNodePlugin).Problem, "not ready")
	f.plugin.On("Probe", nil)
	assert.Equal(t, f.instances(true), h.next(t))
}

func TestWatchFollowsTheVolumeLimit(t *testing.T) {
	lowered := csitest.Answer(&spec.NodeGetInfoResponse{NodeId: "m1", MaxVolumesPerNode: 3})
	expectLowered := func(t *testing.T, h host) {
		t.Helper()
		commands := h.next(t)
		require.Len(t, commands, 1)
		assert.Equal(t, 3, commands[0].(structs.UpsertNodePlugin).MaxVolumes)
	}

	t.Run("now and then", func(t *testing.T) {
		f := newFixture(t, csitest.Everything(), func(c *csi.Config) { c.DescribeInterval = time.Millisecond })
		h := watch(t, f.client)
		h.next(t)
		f.plugin.On("NodeGetInfo", csitest.Fail(status.Error(codes.Internal, "throttled")))
		eventually(t, func() bool { return strings.Contains(f.log.String(), "throttled") }, "a warning, and no ill health")
		f.plugin.On("NodeGetInfo", lowered)
		expectLowered(t, h)
	})

	for _, split := range []bool{false, true} {
		t.Run(fmt.Sprint("after a full machine, with a separate controller: ", split), func(t *testing.T) {
			f := newFixture(t, csitest.Everything(), func(c *csi.Config) { c.ProbeInterval = time.Hour })
			h := watch(t, f.client)
			h.next(t)
			var through driver = f.client
			if split {
				router := &csi.Router{}
				router.Add(f.client)
				router.Add(dial(t, csi.Config{Endpoint: f.plugin.Socket(), Controller: "c2"}))
				through, f.controller.Controller = router, "c2"
			}
			f.plugin.On("NodeGetInfo", lowered)
			f.plugin.On("ControllerPublishVolume", csitest.Fail(status.Error(codes.ResourceExhausted, "full")))
			require.Error(t, f.callOn(t.Context(), through, structs.CallAttach))
			expectLowered(t, h)
		})
	}
}

// A report that fails may or may not have been applied, and ill health must not go unrecorded.
func TestWatchRepeatsAFailedReportInFull(t *testing.T) {
	f := newFixture(t, csitest.Everything())
	h := watch(t, f.client)
	healthy := h.receive(t)
	h.answers <- errors.New("no leader")
	assert.Equal(t, healthy, h.next(t))

	f.plugin.On("Probe", csitest.NotReady)
	assert.Equal(t, f.instances(false), withoutProblems(t, h.receive(t)))
	f.plugin.On("Probe", nil)
	h.answers <- errors.New("leadership lost")
	assert.Equal(t, append(healthy[:1:1], f.instances(false)...), withoutProblems(t, h.next(t)))
	assert.Equal(t, f.instances(true), h.next(t))
	assert.Contains(t, f.log.String(), "leadership lost")
}

func TestEndOfAWatchIsNotIllHealth(t *testing.T) {
	f := newFixture(t, csitest.Everything())
	ctx, cancel := context.WithCancel(t.Context())
	f.plugin.On("Probe", func(ctx context.Context, request any, serve grpc.UnaryHandler) (any, error) {
		cancel()
		return csitest.Hang(ctx, request, serve)
	})
	f.client.Watch(ctx, func(_ context.Context, commands []structs.Command) error {
		assert.Fail(t, "reported", commands)
		return nil
	})
	assert.Empty(t, f.client.Info().Problem)
}
