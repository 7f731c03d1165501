package agent

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/volclaim/volclaim/agent/internal/journal"
	"github.com/volclaim/volclaim/internal/agents/link"
	"github.com/volclaim/volclaim/internal/agents/machine"
	"github.com/volclaim/volclaim/internal/agents/mountdir"
	"github.com/volclaim/volclaim/structs"
)

// maxMountRoots is how many the agent remembers having had.
const maxMountRoots = 8

var errOutside = errors.New("not beneath the mount root")

func beneath(path, dir string) bool { return strings.HasPrefix(path, dir+string(filepath.Separator)) }

// rememberMountRoot lets an agent go on serving the volumes that were set up beneath an earlier root.
func (a *Agent) rememberMountRoot(root string) {
	a.record(func(s *journal.State) {
		latest := slices.Compact([]string{root, a.cfg.MountRoot})
		former := slices.DeleteFunc(slices.Clone(s.MountRoots), func(root string) bool { return slices.Contains(latest, root) })
		s.MountRoots = slices.Concat(former[max(0, len(former)+len(latest)-maxMountRoots):], latest)
	})
}

func (a *Agent) mountRoots() []string {
	return journal.View(a.journal, func(s *journal.State) []string { return s.MountRoots })
}

// recallMountRoot learns an earlier root from a path that the store has made up, if the node is older than its journal.
func (a *Agent) recallMountRoot(path string) {
	if slices.ContainsFunc(a.mountRoots(), func(root string) bool { return beneath(path, root) }) {
		return
	}
	forgot := journal.View(a.journal, func(s *journal.State) bool { return s.FirstSerial != link.FirstSerial })
	if root, ok := mountdir.RootOf(path); ok && forgot {
		a.rememberMountRoot(root)
		if journal.View(a.journal, func(s *journal.State) bool { return s.Partial }) {
			a.findStrangers()
		}
	}
}

// pluginToUse returns the plugin to send r to, if r is for this boot, and its paths are the agent's to act on.
func (a *Agent) pluginToUse(r structs.NodeRequest) (machine.Plugin, error) {
	if err := a.checkBoot(r); err != nil {
		return nil, err
	}
	for _, r := range []structs.NodeRequest{stageOf(r), r} {
		path := journal.Path(r)
		if path == "" {
			continue
		}
		if err := a.confine(path); err != nil {
			return nil, futile(err)
		}
		if a.hasStrayLink(r) { // the plugin would follow it
			return nil, futile(fmt.Errorf("the path %.200q is a symbolic link, which may lead out of the mount root of node %q; "+
				"if plugin %q makes links, list it among the plugins without mounts", path, a.cfg.Node, r.Plugin))
		}
	}
	return a.plugins.node(r.Plugin)
}

// pluginToUndo is pluginToUse for a teardown, which must have a way even if the agent does not know its path: the
// host made the mount, or the root is forgotten. A mount that is there is adopted. If there is none, the plugin is nil.
func (a *Agent) pluginToUndo(ctx context.Context, r structs.NodeRequest, settleTime time.Duration) (machine.Plugin, error) {
	if err := a.checkBoot(r); err != nil {
		return nil, err
	}
	path := journal.Path(r)
	err := a.confine(path)
	if errors.Is(err, errOutside) && isPlain(path) {
		if _, err := a.look(ctx, r); errors.Is(err, machine.ErrGone) && len(a.hidden(r)) == 0 {
			return nil, nil
		}
		if err := a.takeOn(ctx, link.AdoptRequest{MountRequest: link.MountRequest{NodeRequest: r}}, settleTime); err != nil {
			return nil, err
		}
	} else if err != nil {
		return nil, futile(err)
	}
	a.takeOnHidden(r, settleTime)
	return a.plugins.node(r.Plugin)
}

func isPlain(path string) bool { return filepath.IsAbs(path) && path == filepath.Clean(path) }

func (a *Agent) checkBoot(r structs.NodeRequest) error {
	if r.Node != a.cfg.Node || r.BootID != a.cfg.BootID {
		return refused(fmt.Errorf("the call is for boot %.64q of node %.64q, and this is boot %q of node %q",
			r.BootID, r.Node, a.cfg.BootID, a.cfg.Node))
	}
	return nil
}

// confine refuses a path that is neither in the journal nor beneath a mount root, or that a link on the way could lead out of that.
func (a *Agent) confine(path string) error {
	a.recallMountRoot(path)
	roots := a.mountRoots()
	i := slices.IndexFunc(roots, func(root string) bool { return beneath(path, root) })
	if i < 0 && journal.Path(a.mountAt(path).Request) == path {
		return nil // the host made it, or an agent that did not note its root
	}
	if i < 0 || path != filepath.Clean(path) {
		return fmt.Errorf("the path %.200q is %w %q of node %q", path, errOutside, a.cfg.MountRoot, a.cfg.Node)
	}
	for dir := filepath.Dir(path); dir != roots[i]; dir = filepath.Dir(dir) {
		if a.kernel.IsLink(dir) {
			return fmt.Errorf("the path %.200q may lead out of the mount root of node %q: %.200q is a symbolic link", path, a.cfg.Node, dir)
		}
	}
	return nil
}

// hasStrayLink reports whether the path of r is a link, and its plugin is not known to make one there.
func (a *Agent) hasStrayLink(r structs.NodeRequest) bool {
	path := journal.Path(r)
	linksDevice := r.Capability.Block && r.TargetPath != "" && (a.mountAt(path).Request.Plugin == r.Plugin || a.isStranger(path))
	return path != "" && !a.makesNoMounts(r.Plugin) && !linksDevice && a.kernel.IsLink(path)
}
