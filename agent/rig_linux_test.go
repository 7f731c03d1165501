package agent

import (
	"bufio"
	"context"
	"encoding/binary"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/moby/sys/mountinfo"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc"

	"github.com/volclaim/volclaim/internal/agents/link"
	"github.com/volclaim/volclaim/internal/agents/verb"
	"github.com/volclaim/volclaim/internal/test/csitest"
	"github.com/volclaim/volclaim/internal/test/testlog"
	"github.com/volclaim/volclaim/structs"
)

// rig is a fixture whose plugin makes real mounts, for a test that has entered a namespace of its
// own. Like most plugins, it trusts a mount that the kernel's table has.
type rig struct {
	*fixture
	log  testlog.Buffer
	disk string // the directory that is the volume

	// open mounts the volume for the whole machine, at the staging path joined with below.
	open  func(dir string) error
	below string

	stops, stages atomic.Int32
}

func newRig(t *testing.T) *rig {
	r := &rig{fixture: newFixture(t), disk: t.TempDir()}
	r.open = func(dir string) error { return bind(r.disk, dir) }
	r.cfg.PluginsWithoutMounts, r.cfg.CheckInterval = nil, shortestTime
	r.cfg.Logger = slog.New(slog.NewTextHandler(&r.log, nil))
	r.cfg.Stop = func(context.Context, StopRequest) error {
		r.stops.Add(1)
		return nil
	}
	r.cfg.Dir = memoryDisk(t)

	r.plugin.On("NodeGetCapabilities", csitest.NodeCapabilities(
		spec.NodeServiceCapability_RPC_STAGE_UNSTAGE_VOLUME, spec.NodeServiceCapability_RPC_GET_VOLUME_HEALTH))
	on(r, "NodeStageVolume", new(spec.NodeStageVolumeResponse), func(q *spec.NodeStageVolumeRequest) error {
		return mountOnce(filepath.Join(q.GetStagingTargetPath(), r.below), func(dir string) error {
			r.stages.Add(1)
			return r.open(dir)
		})
	})
	on(r, "NodePublishVolume", new(spec.NodePublishVolumeResponse), func(q *spec.NodePublishVolumeRequest) error {
		return mountOnce(q.GetTargetPath(), func(dir string) error { return bind(filepath.Join(q.GetStagingTargetPath(), r.below), dir) })
	})
	on(r, "NodeUnpublishVolume", new(spec.NodeUnpublishVolumeResponse), func(q *spec.NodeUnpublishVolumeRequest) error {
		return unmountAndRemove(q.GetTargetPath())
	})
	on(r, "NodeUnstageVolume", new(spec.NodeUnstageVolumeResponse), func(q *spec.NodeUnstageVolumeRequest) error {
		return unmountAndRemove(filepath.Join(q.GetStagingTargetPath(), r.below))
	})
	return r
}

func on[Request any](r *rig, method string, answer any, serve func(*Request) error) {
	r.plugin.On(method, func(_ context.Context, request any, _ grpc.UnaryHandler) (any, error) {
		return answer, serve(request.(*Request))
	})
}

// memoryDisk returns a new file system of 1 MiB, which goes with all that is mounted or sealed in it.
func memoryDisk(t testing.TB) string {
	dir := t.TempDir()
	require.NoError(t, unix.Mount("disk", dir, "tmpfs", 0, "mode=755,size=1m"))
	t.Cleanup(func() { require.NoError(t, unix.Unmount(dir, unix.MNT_DETACH)) })
	return dir
}

func bind(from, to string) error { return unix.Mount(from, to, "", unix.MS_BIND, "") }

// listed returns the mount points at or beneath dir that the kernel's table has.
func listed(dir string) (points []string) {
	mounts, _ := mountinfo.GetMounts(mountinfo.PrefixFilter(dir))
	for _, m := range mounts {
		points = append(points, m.Mountpoint)
	}
	return points
}

func mountOnce(dir string, mount func(string) error) error {
	if slices.Contains(listed(dir), dir) {
		return nil
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	return mount(dir)
}

func unmountAndRemove(dir string) error {
	if slices.Contains(listed(dir), dir) {
		if err := unix.Unmount(dir, 0); err != nil {
			return err
		}
	}
	if err := os.Remove(dir); !os.IsNotExist(err) {
		return err
	}
	return nil
}

// claim returns the request for a mount, with paths of the shape that the store gives them.
func (r *rig) claim(generation int) structs.NodeRequest {
	q, name := r.request(""), "db-"+strings.Repeat("0", 28)
	q.Allocation = fmt.Sprint("a", generation)
	q.StagingPath = filepath.Join(r.agent.cfg.MountRoot, "stage", name)
	q.TargetPath = filepath.Join(r.agent.cfg.MountRoot, "mount", fmt.Sprint(name, "-", generation), "v")
	return q
}

// mounted starts the agent, and has it mount a first claim.
func (r *rig) mounted() structs.NodeRequest {
	r.start()
	q := r.claim(1)
	r.must(verb.Stage.Name, q)
	r.must(verb.Mount.Name, q)
	return q
}

// release takes a claim down, and checks that nothing is left.
func (r *rig) release(q structs.NodeRequest) {
	r.t.Helper()
	r.must(verb.Unmount.Name, q)
	r.must(verb.Unstage.Name, q)
	require.Empty(r.t, listed(filepath.Dir(filepath.Dir(q.StagingPath))+"/stage"))
	require.Empty(r.t, listed(q.TargetPath))
	require.Empty(r.t, r.agent.reportMounts())
}

func (r *rig) eventually(what string, condition func() bool) {
	r.t.Helper()
	require.Eventually(r.t, condition, patience, time.Millisecond, what)
}

func (r *rig) reported(q structs.NodeRequest) link.ReportedMount {
	report := r.agent.reportMounts()
	return report[slices.IndexFunc(report, func(m link.ReportedMount) bool { return m.TargetPath == q.TargetPath })]
}

// shell runs a script with a path as $1, and stays until it is ended. With a namespace, that is a copy of the test's.
func shell(t testing.TB, namespace bool, script, path string) (pid int, end func()) {
	cmd := exec.Command("sh", "-ec", script+"; echo ready; read -r line", "sh", path)
	cmd.Dir = "/"
	if namespace {
		cmd.SysProcAttr = &unix.SysProcAttr{Unshareflags: unix.CLONE_NEWNS}
	}
	_, err := cmd.StdinPipe()
	require.NoError(t, err)
	output, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	end = sync.OnceFunc(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
	t.Cleanup(end)
	_, err = bufio.NewReader(output).ReadString('\n')
	require.NoError(t, err, script)
	return cmd.Process.Pid, end
}

// fuse is the server of an empty file system.
type fuse struct {
	device *os.File
	frozen sync.RWMutex // it answers nothing while this is locked
}

func mountFUSE(t *testing.T, dir string) (*fuse, error) {
	fd, err := unix.Open("/dev/fuse", unix.O_RDWR|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	err = unix.Mount("test", dir, "fuse", 0, fmt.Sprintf("fd=%d,rootmode=40000,user_id=0,group_id=0", fd))
	f := &fuse{device: os.NewFile(uintptr(fd), "fuse")}
	t.Cleanup(f.die)
	go f.serve()
	return f, err
}

func (f *fuse) die() { _ = f.device.Close() }

// serve speaks as little of linux/fuse.h as it takes.
func (f *fuse) serve() {
	const header, opInit, opGetattr, opStatfs = 16, 26, 3, 17
	order, request := binary.NativeEndian, make([]byte, 1<<17)
	for {
		if _, err := f.device.Read(request); err != nil {
			return
		}
		var body []byte
		errno := -int32(unix.ENOSYS)
		switch order.Uint32(request[4:]) {
		case opInit:
			body, errno = make([]byte, 64), 0
			order.PutUint32(body, 7) // the version is 7.26
			order.PutUint32(body[4:], 26)
		case opGetattr:
			body, errno = make([]byte, 104), 0
			order.PutUint32(body[76:], unix.S_IFDIR|0o755)
		case opStatfs:
			body, errno = make([]byte, 80), 0
		}
		answer := order.AppendUint32(order.AppendUint32(nil, uint32(header+len(body))), uint32(errno))
		f.frozen.RLock()
		_, _ = f.device.Write(slices.Concat(answer, request[8:16], body))
		f.frozen.RUnlock()
	}
}

// useFUSE has the plugin stage with FUSE, and returns where the latest server is noted.
func (r *rig) useFUSE() *atomic.Pointer[fuse] {
	if unix.Access("/dev/fuse", unix.R_OK|unix.W_OK) != nil {
		r.t.Skip("this test needs /dev/fuse")
	}
	var latest atomic.Pointer[fuse]
	r.open = func(dir string) error {
		server, err := mountFUSE(r.t, dir)
		latest.Store(server)
		return err
	}
	return &latest
}
