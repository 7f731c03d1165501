package watcher

import (
	"context"
	"errors"
	"maps"
	"time"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/internal/core/work"
	"github.com/volclaim/volclaim/structs"
)

const (
	// capacityInterval is how often the room in each topology is read.
	capacityInterval = time.Minute

	// capacityTolerance is the part by which it has to change before that is worth a log entry.
	capacityTolerance = 10

	callCapacity structs.Call = "capacity"
)

// capacityReading is when a plugin's capacity was last read.
type capacityReading struct {
	// all is when every topology is next due. Until then, only those that are not in read are asked about.
	all  time.Time
	read map[string]bool

	unsupported bool
}

func capacityKey(plugin string) key { return key{kind: capacityKind, name: plugin} }

// planCapacity reads the room in the topologies of a plugin's nodes. A plugin that cannot tell
// is asked again only when one of its controllers has come back.
func (w *Watcher) planCapacity(t *tables.Tables, k key, r *record, now moment) plan {
	reader, reads := w.cfg.ControllerDriver.(structs.CapacityReader)
	plugin, reading := t.Plugin(k.name), &r.capacity
	if !reads || plugin == nil || !plugin.Spec.Features.Create || !t.Format().KnowsLocalDisks() {
		w.records.drop(k)
		return plan{}
	}
	if !reading.all.After(now.steady) {
		*reading = capacityReading{all: now.steady.Add(capacityInterval), read: map[string]bool{}}
	}
	if reading.unsupported {
		return plan{}
	}

	homes, due := map[string]work.Home{}, []string{}
	for n := range t.NodesOfPlugin(k.name) {
		name := tables.TopologyName(n.Instance(k.name).Spec.Topology)
		if _, seen := homes[name]; seen {
			continue
		}
		homes[name] = work.HomeOfNode(t, k.name, n)
		if !reading.read[name] && homes[name].Obstacle(callCapacity) == "" {
			due = append(due, name)
		}
	}
	if len(due) == 0 {
		return plan{lookAgain: reading.all}
	}
	return plan{routes: openRoutes, do: func() structs.Command {
		var report work.ReportCapacity
		for _, name := range due[:min(len(due), work.MaxCapacities/2)] {
			reading.read[name] = true
			if reading.unsupported = !w.readCapacity(t, k, r, reader, homes[name], &report); reading.unsupported {
				clear(homes)
				break
			}
		}
		for c := range t.CapacitiesOf(k.name).All {
			if _, hasNode := homes[tables.TopologyName(c.Topology)]; !hasNode && len(report.Known)+len(report.Unknown) < work.MaxCapacities {
				report.Unknown = append(report.Unknown, *c)
			}
		}
		if len(report.Known)+len(report.Unknown) == 0 {
			return nil
		}
		return report
	}}
}

// readCapacity adds to a report what has changed in one topology. It returns false if the plugin cannot tell.
func (w *Watcher) readCapacity(t *tables.Tables, k key, r *record, reader structs.CapacityReader, home work.Home, report *work.ReportCapacity) bool {
	topology := home.Topologies[0]
	request := structs.CapacityRequest{
		PluginRequest: structs.PluginRequest{Plugin: home.Plugin, Controller: r.chooseController(t, home, home.Node, nil), Epoch: t.EpochIndex},
		Topology:      maps.Clone(topology),
	}
	in := invocation{key: k, call: callCapacity, timeout: t.CallTimeoutOf(home.Plugin, w.cfg.CallTimeout)}
	bytes, a := invoke(w, in, func(ctx context.Context) (int64, error) { return reader.Capacity(ctx, request) })

	switch old := t.Capacity(home.Plugin, topology); {
	case a.is(errors.ErrUnsupported):
		return false
	case a.err != nil && old != nil: // an old figure must not keep volumes from being placed
		report.Unknown = append(report.Unknown, *old)
	case a.err == nil && (old == nil || differsMuch(old.Bytes, bytes)):
		report.Known = append(report.Known, tables.Capacity{Plugin: home.Plugin, Topology: topology, Bytes: max(bytes, 0)})
	}
	return true
}

func differsMuch(a, b int64) bool { return max(a, b)-min(a, b) > max(a, b)/capacityTolerance }
