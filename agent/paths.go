package agent

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/volclaim/volclaim/agent/internal/journal"
	"github.com/volclaim/volclaim/internal/agents/machine"
	"github.com/volclaim/volclaim/structs"
)

// maxMountRoots is how many the agent remembers having had.
const maxMountRoots = 8

func beneath(path, dir string) bool { return strings.HasPrefix(path, dir+string(filepath.Separator)) }

// rememberMountRoot lets an agent go on serving the volumes that were set up beneath an earlier root.
func (a *Agent) rememberMountRoot() {
	a.record(func(s *journal.State) {
		former := slices.DeleteFunc(slices.Clone(s.MountRoots), func(root string) bool { return root == a.cfg.MountRoot })
		former = former[max(0, len(former)+1-maxMountRoots):]
		s.MountRoots = slices.Concat(former, []string{a.cfg.MountRoot})
	})
}

// pluginFor returns the plugin to send r to, if r is for this boot, and its paths are the agent's to act on.
func (a *Agent) pluginFor(r structs.NodeRequest) (machine.Plugin, error) {
	if err := a.checkBoot(r); err != nil {
		return nil, err
	}
	for _, path := range []string{r.StagingPath, r.TargetPath} {
		if path == "" {
			continue
		}
		if err := a.confine(path); err != nil {
			return nil, futile(err)
		}
	}
	return a.plugins.node(r.Plugin)
}

// pluginToUse is pluginFor for a call in which the plugin would follow a link at the end of either path.
func (a *Agent) pluginToUse(r structs.NodeRequest) (machine.Plugin, error) {
	plugin, err := a.pluginFor(r)
	if err != nil {
		return nil, err
	}
	for _, r := range []structs.NodeRequest{stageOf(r), r} {
		if path := journal.Path(r); a.hasStrayLink(r) {
			return nil, futile(fmt.Errorf("the path %.200q is a symbolic link, which may lead out of the mount root of node %q; "+
				"if plugin %q makes links, list it among the plugins without mounts", path, a.cfg.Node, r.Plugin))
		}
	}
	return plugin, nil
}

func (a *Agent) checkBoot(r structs.NodeRequest) error {
	if r.Node != a.cfg.Node || r.BootID != a.cfg.BootID {
		return refused(fmt.Errorf("the call is for boot %.64q of node %.64q, and this is boot %q of node %q",
			r.BootID, r.Node, a.cfg.BootID, a.cfg.Node))
	}
	return nil
}

// confine refuses a path that is neither in the journal nor beneath a mount root, or that a link on the way could lead out of that.
func (a *Agent) confine(path string) error {
	roots := journal.View(a.journal, func(s *journal.State) []string { return s.MountRoots })
	i := slices.IndexFunc(roots, func(root string) bool { return beneath(path, root) })
	if i < 0 && journal.Path(a.mountAt(path).Request) == path {
		return nil // the host made it, or an agent that did not note its root
	}
	if i < 0 || path != filepath.Clean(path) {
		return fmt.Errorf("the path %.200q is not beneath the mount root %q of node %q", path, a.cfg.MountRoot, a.cfg.Node)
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
