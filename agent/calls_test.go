package agent

import (
	"context"
	"encoding/json"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"google.golang.org/grpc"

	"github.com/volclaim/volclaim/internal/agents/link"
	"github.com/volclaim/volclaim/internal/agents/verb"
	"github.com/volclaim/volclaim/internal/test/csitest"
	"github.com/volclaim/volclaim/structs"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	patience    = time.Minute
	epoch       = 7
	firstSerial = 100
)

// fixture is an agent, its plugin, and a hub that says whatever the test likes.
type fixture struct {
	t        *testing.T
	cfg      Config
	agent    *Agent
	storage  *csitest.Backend
	plugin   *csitest.Instance
	sessions chan link.HubStream
	stream   link.HubStream
	lastID   uint64
}

func newFixture(t *testing.T) *fixture {
	storage, err := csitest.New(csitest.Features{Controller: true, Attach: true})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, storage.Close()) })
	storage.Create("disk", nil, "m1")
	f := &fixture{t: t, storage: storage, sessions: make(chan link.HubStream)}
	f.plugin, err = storage.Serve(csitest.Role{Machine: "m1", Controller: true})
	require.NoError(t, err)

	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	ignoreUsage := func(context.Context, link.UsageReport) (struct{}, error) { return struct{}{}, nil }
	hub := link.NewServer(link.Service{Usage: ignoreUsage, Session: func(stream link.HubStream) error {
		select {
		case f.sessions <- stream:
		case <-stream.Context().Done():
		}
		<-stream.Context().Done()
		return nil
	}}, nil)
	go func() { _ = hub.Serve(listener) }()
	t.Cleanup(hub.Stop)

	f.cfg = Config{
		Node: "n1", BootID: "boot", Servers: []string{listener.Addr().String()}, InsecureAllowPlaintext: true,
		Dir: t.TempDir(), PluginDir: storage.Dir(), PluginsWithoutMounts: []string{csitest.Name},
		Stop: func(context.Context, StopRequest) error { return nil }, Logger: slog.New(slog.DiscardHandler),
	}
	return f
}

func (f *fixture) start() *fixture {
	a, err := Start(f.cfg)
	require.NoError(f.t, err)
	f.t.Cleanup(func() { assert.NoError(f.t, a.Close()) })
	f.agent, f.stream = a, <-f.sessions
	_, err = f.stream.Recv()
	require.NoError(f.t, err)
	require.NoError(f.t, f.stream.Send(&link.FromHub{Welcome: &link.Welcome{Epoch: epoch, Heartbeat: time.Hour, NextSerial: firstSerial}}))
	require.NoError(f.t, f.result(f.call(link.Describe.Name, verb.None{})).Error.Err())
	return f
}

func (f *fixture) call(name string, request any) *link.Call {
	body, err := json.Marshal(request)
	require.NoError(f.t, err)
	f.lastID++
	return &link.Call{
		ID: f.lastID, Verb: name, Request: body, Epoch: epoch, Deadline: f.agent.stamp() + link.Stamp(patience), SettleTime: time.Hour,
	}
}

func (f *fixture) send(call *link.Call) {
	require.NoError(f.t, f.stream.Send(&link.FromHub{Call: call}))
}

func (f *fixture) nextReply() *link.Reply {
	for {
		message, err := f.stream.Recv()
		require.NoError(f.t, err)
		if message.Reply != nil {
			return message.Reply
		}
	}
}

func (f *fixture) result(call *link.Call) *link.Reply {
	f.send(call)
	reply := f.nextReply()
	require.Equal(f.t, call.ID, reply.ID)
	return reply
}

func (f *fixture) try(verb string, request any) error {
	return f.result(f.call(verb, request)).Error.Err()
}

func (f *fixture) must(verb string, request any) {
	f.t.Helper()
	require.NoError(f.t, f.try(verb, request))
}

func (f *fixture) request(name string) structs.NodeRequest {
	return structs.NodeRequest{
		Attachment: structs.Attachment{
			Volume: structs.VolumeKey{ID: "db"}.Canonical(), Plugin: csitest.Name, ExternalID: "disk", ExternalNodeID: "m1",
			Capability: structs.Capability{Mode: structs.MultiNodeMultiWriter},
		},
		Node: "n1", BootID: f.cfg.BootID, PublishContext: csitest.PublishContext("m1"),
		Allocation: "a1", TargetPath: filepath.Join(f.agent.cfg.MountRoot, "mount", name),
	}
}

// finished asks about the calls for the fixture's disk.
func (f *fixture) finished(serial uint64, onController bool) bool {
	question := structs.TrackRequest{Plugin: csitest.Name, ExternalID: "disk", ExternalNodeID: "m1", OnController: onController}
	reply := f.result(f.call(link.Track.Name, link.TrackRequest{TrackRequest: question, Serial: serial}))
	require.NoError(f.t, reply.Error.Err())
	return string(reply.Result) == "true"
}

func TestRefusedCallsNeverReachThePlugin(t *testing.T) {
	f := newFixture(t)
	f.cfg.PluginsWithoutMounts = nil
	f.start()
	root, outside := f.agent.cfg.MountRoot, t.TempDir()
	require.NoError(t, os.Symlink(outside, filepath.Join(root, "link")))
	target := func(path string) func(*structs.NodeRequest) {
		return func(r *structs.NodeRequest) { r.TargetPath = path }
	}

	for name, test := range map[string]struct {
		request func(*structs.NodeRequest)
		call    func(*link.Call)
		want    string

		// exceptUnmount is for a link at the end of a path, which an unmount does not follow, and a path with nothing to undo.
		exceptUnmount bool
	}{
		"another boot":          {request: func(r *structs.NodeRequest) { r.BootID = "last" }, want: `for boot "last"`},
		"another node":          {request: func(r *structs.NodeRequest) { r.Node = "n2" }, want: `of node "n2"`},
		"another plugin":        {request: func(r *structs.NodeRequest) { r.Plugin = "nfs" }, want: `no node instance of plugin "nfs"`},
		"an older leader":       {call: func(c *link.Call) { c.Epoch-- }, want: "epoch 7 has begun"},
		"a call that is late":   {call: func(c *link.Call) { c.Deadline = f.agent.stamp() }, want: "too old"},
		"an unknown verb":       {call: func(c *link.Call) { c.Verb = "format" }, want: "does not know the call"},
		"a garbled request":     {call: func(c *link.Call) { c.Request = json.RawMessage(`[]`) }, want: "cannot be read"},
		"a path outside":        {request: target(outside + "/x"), want: "not beneath the mount root", exceptUnmount: true},
		"the root itself":       {request: target(root), want: "not beneath the mount root", exceptUnmount: true},
		"a sibling of the root": {request: target(root + "2/x"), want: "not beneath the mount root", exceptUnmount: true},
		"a way up":              {request: target(root + "/../x"), want: "not beneath the mount root"},
		"a relative path":       {request: target("mount/x"), want: "not beneath the mount root"},
		"a link on the way":     {request: target(root + "/link/x"), want: "is a symbolic link"},
		"a link at the end":     {request: target(root + "/link"), want: "is a symbolic link", exceptUnmount: true},
		"a link for a device":   {request: func(r *structs.NodeRequest) { r.TargetPath, r.Capability.Block = root+"/link", true }, want: "is a symbolic link", exceptUnmount: true},
		"a stage outside":       {request: func(r *structs.NodeRequest) { r.StagingPath = outside }, want: "not beneath the mount root", exceptUnmount: true},
		"a stage on a link":     {request: func(r *structs.NodeRequest) { r.StagingPath = root + "/link" }, want: "is a symbolic link", exceptUnmount: true},
	} {
		for _, called := range []string{verb.Mount.Name, link.Unmount.Name, verb.NodeExpandVolume.Name} {
			if test.exceptUnmount && called == link.Unmount.Name {
				continue
			}
			request := f.request("db")
			if test.request != nil {
				test.request(&request)
			}
			call := f.call(called, request)
			if test.call != nil {
				test.call(call)
			}
			err := f.result(call).Error.Err()
			assert.ErrorContains(t, err, test.want, "%s: %s", called, name)
			assert.ErrorIs(t, err, structs.ErrNoEffect, "%s: %s", called, name)
		}
	}
	assert.Empty(t, csitest.Requests[spec.NodePublishVolumeRequest](f.plugin))
	assert.Empty(t, csitest.Requests[spec.NodeUnpublishVolumeRequest](f.plugin))
	assert.Empty(t, csitest.Requests[spec.NodeExpandVolumeRequest](f.plugin))
	left, err := os.ReadDir(outside)
	require.NoError(t, err)
	assert.Empty(t, left)
}

func TestTheCallsForOneDiskKeepTheirOrder(t *testing.T) {
	f := newFixture(t).start()
	f.storage.Create("other", nil, "m1")
	release := make(chan struct{})
	f.plugin.On("NodePublishVolume", func(ctx context.Context, request any, serve grpc.UnaryHandler) (any, error) {
		if request.(*spec.NodePublishVolumeRequest).GetVolumeId() == "disk" {
			<-release
		}
		return serve(ctx, request)
	})
	for range 10 {
		f.send(f.call(verb.Mount.Name, f.request("db")))
		f.send(f.call(link.Unmount.Name, f.request("db")))
	}
	other := f.request("other")
	other.ExternalID = "other"
	require.NoError(t, f.result(f.call(verb.Mount.Name, other)).Error.Err(), "another disk does not wait")
	assert.Empty(t, csitest.Requests[spec.NodeUnpublishVolumeRequest](f.plugin))

	close(release)
	for range 20 {
		require.NoError(t, f.nextReply().Error.Err())
	}
	assert.Equal(t, []string{"disk attached on m1", "other attached on m1", "other mounted on m1"}, f.storage.InUse())
}

func TestAnUnansweredCallIsRememberedAcrossRestarts(t *testing.T) {
	f := newFixture(t).start()
	require.NoError(t, f.result(f.call(verb.Mount.Name, f.request("db"))).Error.Err())
	assert.True(t, f.finished(firstSerial, false))
	assert.False(t, f.finished(firstSerial-1, false), "the attachment is older than the journal")

	// The plugin dies with each call in its hands.
	for called, method := range map[string]string{link.Unmount.Name: "NodeUnpublishVolume", verb.Detach.Name: "ControllerUnpublishVolume"} {
		arrived := make(chan struct{})
		f.plugin.On(method, func(ctx context.Context, request any, serve grpc.UnaryHandler) (any, error) {
			close(arrived)
			return csitest.Hang(ctx, request, serve)
		})
		f.send(f.call(called, f.request("db")))
		<-arrived
		f.plugin.Stop()
		require.Error(t, f.nextReply().Error.Err())
		f.plugin.On(method, nil)
		require.NoError(t, f.plugin.Start())
	}
	require.NoError(t, f.result(f.call(link.Unmount.Name, f.request("db"))).Error.Err())
	assert.False(t, f.finished(firstSerial, false), "a repeat that succeeds says nothing of the first call")

	require.NoError(t, f.agent.Close())
	f.start()
	assert.False(t, f.finished(firstSerial, false))
	assert.False(t, f.finished(firstSerial, true))

	require.NoError(t, f.agent.Close())
	f.cfg.BootID = "next"
	f.start()
	assert.True(t, f.finished(firstSerial, false), "a node's calls end with its boot")
	assert.False(t, f.finished(firstSerial, true), "a controller's go on in the backend")
}

// The leader counts the settle time from when it sent a call, which may be long before the plugin got it.
func TestNothingIsUndoneUntilItsUnansweredSetUpHasSettled(t *testing.T) {
	for _, c := range []struct{ setUp, method, undo string }{
		{verb.Attach.Name, "ControllerPublishVolume", verb.Detach.Name},
		{verb.Mount.Name, "NodePublishVolume", verb.Unmount.Name},
	} {
		f := newFixture(t).start()
		f.plugin.On(c.method, func(context.Context, any, grpc.UnaryHandler) (any, error) { return nil, context.DeadlineExceeded })
		require.Error(t, f.result(f.call(c.setUp, f.request("db"))).Error.Err())

		undo := f.call(c.undo, f.request("db"))
		undo.Deadline = f.agent.stamp() + link.Stamp(time.Second)
		err := f.result(undo).Error.Err()
		assert.ErrorContains(t, err, "may still take effect")
		assert.ErrorIs(t, err, structs.ErrNoEffect)
	}
}
