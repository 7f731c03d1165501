package agent

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"

	"github.com/volclaim/volclaim/agent/internal/journal"
	"github.com/volclaim/volclaim/internal/agents/link"
	"github.com/volclaim/volclaim/internal/agents/machine"
	"github.com/volclaim/volclaim/structs"
)

// maxReadings is how many volumes are read at once.
const maxReadings = 16

// watchUsage tells every server how full the node's volumes are. That does not go through the leader, since
// it stays out of the log and each server shows it. Even an empty report keeps the connections ready for an election.
func (a *Agent) watchUsage() {
	interval := min(link.UsageInterval, checksPerHealth*a.cfg.CheckInterval)
	for wait := jittered(interval); pause(a.ctx, wait); wait = interval {
		report := link.UsageReport{Node: a.cfg.Node, Cluster: a.identity.Cluster(), Readings: a.readUsage()}
		// A server that misses a report gets the next.
		_ = each(a.cfg.Servers, func(server string) error { return a.sendUsage(server, report) })
	}
}

func (a *Agent) sendUsage(server string, report link.UsageReport) error {
	ctx, cancel := context.WithTimeout(a.ctx, answerTime)
	defer cancel()
	client, err := a.connections.to(server)
	if err != nil {
		return err
	}
	err = client.Usage(ctx, report)
	if client.Failed() {
		a.connections.drop(server, client)
	}
	return err
}

// readUsage reads each disk through one of its mounts, and leaves out those that give no answer.
func (a *Agent) readUsage() (readings []structs.UsageReport) {
	mounts := map[disk]journal.Mount{}
	for _, m := range a.mounts(func(m *journal.Mount) bool { return m.Ready && m.Request.TargetPath != "" }) {
		if m.Trouble == "" || m.Trouble == troubleReadOnly {
			mounts[diskOf(m.Request.Attachment)] = m
		}
	}
	var mu sync.Mutex
	turns := make(chan struct{}, maxReadings)
	_ = each(slices.Collect(maps.Values(mounts)), func(m journal.Mount) error {
		turns <- struct{}{}
		usage, err := a.usageOf(a.ownRequest(m))
		<-turns
		if err == nil && usage != (structs.Usage{}) {
			mu.Lock()
			defer mu.Unlock()
			readings = append(readings, structs.UsageReport{Plugin: m.Request.Plugin, ExternalID: m.Request.ExternalID, Usage: usage})
		}
		return err
	})
	return readings
}

// usageOf asks the plugin, which knows of quotas that the kernel does not, and otherwise the kernel.
func (a *Agent) usageOf(r structs.NodeRequest) (structs.Usage, error) {
	// A device has no usage, and a plain directory has that of the node's own disk.
	if r.Capability.Block {
		return structs.Usage{}, errors.ErrUnsupported
	}
	ctx, cancel := context.WithTimeout(a.ctx, answerTime)
	defer cancel()
	var usage structs.Usage
	plugin, err := a.plugins.node(r.Plugin)
	if err == nil {
		usage, err = plugin.VolumeUsage(ctx, r)
	}
	if !errors.Is(err, errors.ErrUnsupported) || a.makesNoMounts(r.Plugin) {
		return usage, err
	}
	answer := make(chan structs.Usage, 1)
	_, err = a.probes.run(ctx, r.TargetPath, func() ([]machine.Mount, error) {
		if !a.mountAt(r.TargetPath).Ready {
			return nil, machine.ErrGone // its unmount has begun, which would fail while it is being looked at
		}
		usage, err := a.kernel.Usage(r.TargetPath)
		answer <- usage
		return nil, err
	})
	if err != nil {
		return structs.Usage{}, err
	}
	return <-answer, nil
}
