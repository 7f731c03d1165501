package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/volclaim/volclaim/agent/internal/journal"
	"github.com/volclaim/volclaim/csi"
	"github.com/volclaim/volclaim/internal/agents/link"
	"github.com/volclaim/volclaim/structs"
)

// The calls in this file run in the line of their disk.

// pathOf returns the path that r sets up or tears down.
func pathOf(r structs.NodeRequest) string { return cmp.Or(r.TargetPath, r.StagingPath) }

// stageOf returns the request for the stage beneath a mount.
func stageOf(r structs.NodeRequest) structs.NodeRequest {
	r.Allocation, r.TargetPath, r.ReadOnly = "", "", false
	return r
}

func (a *Agent) stage(ctx context.Context, r structs.NodeRequest, settleTime time.Duration) error {
	return a.setUp(ctx, stageOf(r), settleTime, (*csi.Client).Stage)
}

func (a *Agent) mount(ctx context.Context, r structs.NodeRequest, settleTime time.Duration) error {
	if _, err := a.pluginFor(r); err != nil {
		return err
	}
	// If this call mends a mount that vanished, whatever ran on it holds the wrong directory open.
	if err := a.checkMounts(r.StagingPath, r.TargetPath); err != nil {
		return refused(err)
	}
	if err := a.stopFor(ctx, r.TargetPath); err != nil {
		return refused(err)
	}
	// On a stage that is gone, the plugin would mount an empty directory of the node's own disk.
	if r.StagingPath != "" && !a.mountAt(r.StagingPath).Ready {
		if err := a.stage(ctx, r, settleTime); err != nil {
			return err
		}
	}
	return a.setUp(ctx, r, settleTime, (*csi.Client).Mount)
}

func (a *Agent) unmount(ctx context.Context, r link.UnmountRequest, settleTime time.Duration) error {
	if _, err := a.pluginFor(r.NodeRequest); err != nil {
		return err
	}
	if r.Stop {
		if err := a.stopAll(ctx, []string{r.Allocation}, 0); err != nil {
			return refused(err)
		}
	}
	if err := a.stopFor(ctx, r.TargetPath); err != nil {
		return refused(err)
	}
	return a.tearDown(ctx, r.NodeRequest, settleTime, (*csi.Client).Unmount)
}

func (a *Agent) unstage(ctx context.Context, r structs.NodeRequest, settleTime time.Duration) error {
	return a.tearDown(ctx, stageOf(r), settleTime, (*csi.Client).Unstage)
}

type nodeCall func(*csi.Client, context.Context, structs.NodeRequest) error

// setUp stages or mounts.
func (a *Agent) setUp(ctx context.Context, r structs.NodeRequest, settleTime time.Duration, send nodeCall) error {
	plugin, err := a.pluginFor(r)
	if err != nil {
		return err
	}
	path, call := pathOf(r), callFor(r.Attachment, settleTime)
	call.Writable = journal.Writable(r)
	var repeat, present bool

	before := func(s *journal.State) {
		var m journal.Mount
		m, repeat = s.Mounts[path]
		m.Request, m.SettleTime = r, settleTime
		m.Request.MountFlags, m.Request.Context = nil, nil
		s.Mounts[path] = m
	}
	attempt := func() error {
		if call.Writable {
			if err := a.guard.permitWriter(); err != nil {
				return refused(err)
			}
		}
		if err := send(plugin, ctx, r); err != nil {
			return err
		}
		missing, err := a.findMissing([]journal.Mount{{Request: r}})
		present = len(missing) == 0
		if err == nil && !present && (r.TargetPath != "" || a.mountAt(path).Seen) {
			err = fmt.Errorf("plugin %q says that it mounted %q, but the agent sees no mount there: "+
				"share the plugin's mounts with the host or, if it makes none, list it among the plugins without mounts", r.Plugin, path)
		}
		if err != nil {
			return marked(err, structs.ErrFinished)
		}
		return nil
	}
	after := func(s *journal.State, err error) {
		if err == nil {
			// The lease may have run out during the call, and then the allocation has yet to be stopped.
			s.Change(path, func(m *journal.Mount) { m.Ready, m.Seen = m.StopCause == "", present })
		} else if !repeat && errors.Is(err, structs.ErrNoEffect) {
			delete(s.Mounts, path)
		}
	}
	return a.tracked(call, before, attempt, after)
}

// tearDown unmounts or unstages.
func (a *Agent) tearDown(ctx context.Context, r structs.NodeRequest, settleTime time.Duration, send nodeCall) error {
	plugin, err := a.pluginFor(r)
	if err != nil {
		return err
	}
	path := pathOf(r)
	before := func(s *journal.State) { s.Change(path, func(m *journal.Mount) { m.Ready = false }) }
	after := func(s *journal.State, err error) {
		if err == nil {
			delete(s.Mounts, path)
		}
	}
	return a.tracked(callFor(r.Attachment, settleTime), before, func() error { return send(plugin, ctx, r) }, after)
}

// pluginFor returns the plugin to send r to, if r is for this boot and stays beneath the mount root.
func (a *Agent) pluginFor(r structs.NodeRequest) (*csi.Client, error) {
	if r.Node != a.cfg.Node || r.BootID != a.cfg.BootID {
		return nil, refused(fmt.Errorf("the call is for boot %.64q of node %.64q, and this is boot %q of node %q",
			r.BootID, r.Node, a.cfg.BootID, a.cfg.Node))
	}
	if r.StagingPath != "" {
		if err := a.confine(r.StagingPath, false); err != nil {
			return nil, futile(err)
		}
	}
	if r.TargetPath != "" {
		// Such a target is a link of the plugin's own making.
		pluginLinks := a.makesNoMounts(r.Plugin) || r.Capability.Block && a.mountAt(r.TargetPath).Request.Plugin == r.Plugin
		if err := a.confine(r.TargetPath, pluginLinks); err != nil {
			return nil, futile(err)
		}
	}
	return a.plugins.node(r.Plugin)
}

// confine refuses a path that is not beneath the mount root, or that a link could lead out of it.
func (a *Agent) confine(path string, mayBeLink bool) error {
	root := a.cfg.MountRoot
	if path != filepath.Clean(path) || !strings.HasPrefix(path, root+string(filepath.Separator)) {
		return fmt.Errorf("the path %.200q is not beneath the mount root %q of node %q", path, root, a.cfg.Node)
	}
	for part := path; part != root; part = filepath.Dir(part) {
		// Readlink, because Lstat can hang on a mount whose server is gone.
		if _, err := os.Readlink(part); err == nil && (part != path || !mayBeLink) {
			return fmt.Errorf("the path %.200q may lead out of the mount root of node %q: %.200q is a symbolic link", path, a.cfg.Node, part)
		}
	}
	return nil
}
