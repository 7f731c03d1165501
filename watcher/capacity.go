package watcher

import (
	"context"
	"errors"
	"maps"
	"slices"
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

	// maxPools bounds the sets of parameters that one plugin is asked about.
	maxPools = 32

	callCapacity structs.Call = "capacity"
)

// capacityReading is when a plugin's capacity was last read.
type capacityReading struct {
	// all is when every place is next due. Until then, only those that are not in read are asked about.
	all  time.Time
	read map[place]bool

	// unsupported says that the plugin could not tell when its RevivedIndex was revived.
	unsupported bool
	revived     uint64
}

// place is what a capacity holds for, by name.
type place struct{ pool, topology string }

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
	if reading.unsupported && reading.revived == plugin.RevivedIndex {
		return plan{}
	}
	if reading.unsupported || !reading.all.After(now.steady) {
		*reading = capacityReading{all: now.steady.Add(capacityInterval), read: map[place]bool{}}
	}

	pools, homes, due := poolsOf(t, k.name), map[string]work.Home{}, []place{}
	poolNames := slices.Sorted(maps.Keys(pools))
	for n := range t.NodesOfPlugin(k.name) {
		topology := tables.TopologyName(n.Instance(k.name).Spec.Topology)
		if _, seen := homes[topology]; seen {
			continue
		}
		homes[topology] = work.HomeOfNode(t, k.name, n)
		for _, pool := range poolNames {
			if at := (place{pool, topology}); !reading.read[at] && homes[topology].Obstacle(callCapacity) == "" {
				due = append(due, at)
			}
		}
	}
	if len(due) == 0 {
		return plan{lookAgain: reading.all}
	}
	return plan{routes: openRoutes, do: func() structs.Command {
		var report work.ReportCapacity
		for _, at := range due[:min(len(due), work.MaxCapacities/2)] {
			reading.read[at] = true
			if !w.readCapacity(t, k, r, reader, homes[at.topology], pools[at.pool], &report) {
				reading.unsupported, reading.revived = true, plugin.RevivedIndex
				clear(homes)
				break
			}
		}
		for c := range t.CapacitiesOf(k.name).All {
			_, hasNode := homes[tables.TopologyName(c.Topology)]
			_, wanted := pools[c.Pool]
			if (!hasNode || !wanted) && len(report.Known)+len(report.Unknown) < work.MaxCapacities {
				report.Unknown = append(report.Unknown, *c)
			}
		}
		if len(report.Known)+len(report.Unknown) == 0 {
			return nil
		}
		return report
	}}
}

// poolsOf returns the parameters that a plugin's next disks may be asked for with, by pool: none
// at all, those of its classes, and those of its volumes that are still to be made.
func poolsOf(t *tables.Tables, plugin string) map[string]map[string]string {
	pools, last := map[string]map[string]string{"": nil}, map[string]string(nil)
	add := func(parameters map[string]string) {
		if len(pools) < maxPools && !maps.Equal(parameters, last) { // most are like the one before
			pools[tables.PoolOf(parameters)], last = parameters, parameters
		}
	}
	for class := range t.VolumeClasses().All {
		if class.Plugin == plugin {
			add(class.Parameters)
		}
	}
	for r := range t.UnmadeVolumesOf(plugin).All {
		add(r.Request.Parameters)
	}
	return pools
}

// readCapacity adds to a report what has changed in one place. It returns false if the plugin cannot tell.
func (w *Watcher) readCapacity(
	t *tables.Tables, k key, r *record, reader structs.CapacityReader, home work.Home, parameters map[string]string, report *work.ReportCapacity,
) bool {
	pool, topology := tables.PoolOf(parameters), home.Topologies[0]
	request := structs.CapacityRequest{
		PluginRequest: structs.PluginRequest{Plugin: home.Plugin, Controller: r.chooseController(t, home, home.Node, nil), Epoch: t.EpochIndex},
		Topology:      maps.Clone(topology),
		Parameters:    maps.Clone(parameters),
	}
	in := invocation{key: k, call: callCapacity, timeout: t.CallTimeoutOf(home.Plugin, w.cfg.CallTimeout)}
	bytes, a := invoke(w, in, func(ctx context.Context) (int64, error) { return reader.Capacity(ctx, request) })

	switch old := t.Capacity(home.Plugin, pool, topology); {
	case a.is(errors.ErrUnsupported):
		return false
	case a.err != nil && old != nil: // an old figure must not keep volumes from being placed
		report.Unknown = append(report.Unknown, *old)
	case a.err == nil && (old == nil || differsMuch(old.Bytes, bytes)):
		report.Known = append(report.Known, tables.Capacity{Plugin: home.Plugin, Pool: pool, Topology: topology, Bytes: max(bytes, 0)})
	}
	return true
}

func differsMuch(a, b int64) bool { return max(a, b)-min(a, b) > max(a, b)/capacityTolerance }
