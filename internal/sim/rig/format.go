package rig

import (
	"github.com/volclaim/volclaim/fsm"
	"github.com/volclaim/volclaim/structs"
)

// found gives an empty state its format level, as a founding server does. The
// entry is not counted.
func (r *Rig) found(level int) {
	if level != r.Snapshot().FormatLevel() {
		entry, err := fsm.Encode(r.wallClock(), structs.RaiseFormat{Level: level})
		if err == nil {
			err = r.commit(entry).Err()
		}
		if err != nil {
			r.breakf("founding the cluster at format level %d: %w", level, err)
		}
	}
	r.counted = 0
	r.Storage.SetLevel(r.Snapshot().FormatLevel())
}

// SetFormat raises the format level. Before any other command, it founds the
// cluster at that level instead, which may then be a lower one.
func (r *Rig) SetFormat(level int) error {
	raise := structs.RaiseFormat{Level: level}
	if !r.commanded && r.base == nil && level >= 1 && level <= structs.FormatLevel {
		r.depose()
		r.machine.Reset()
		r.entries, r.verified, r.commanded = nil, 0, true
		r.found(level)
		r.elect()
		return nil
	}
	if err := r.Do(raise); err != nil {
		return err
	}

	// The plugins can now say what they could not before.
	counted := r.counted
	defer func() { r.counted = counted }()
	for _, p := range r.plugins {
		if view, ok := r.Snapshot().Plugin(p.ID); ok && view.Plugin.Features != r.report(p).Features {
			if err := r.Do(r.report(p)); err != nil {
				return err
			}
		}
	}
	return nil
}

// report returns what a host says of a plugin at the present format level.
func (r *Rig) report(p structs.Plugin) structs.UpsertPlugin {
	if r.Snapshot().FormatLevel() < 2 {
		p.Features = structs.PluginFeatures{}
	}
	return structs.UpsertPlugin(p)
}
