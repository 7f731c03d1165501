package agent

import (
	"context"
	"time"

	"github.com/volclaim/volclaim/csi"
	"github.com/volclaim/volclaim/internal/agents/link"
	"github.com/volclaim/volclaim/structs"
)

// handleProvisioning adds the verbs that the agent only passes on to a controller.
func (a *Agent) handleProvisioning(h map[string]handler) {
	deleted := func(r structs.DeleteRequest) disk { return disk{r.Plugin, r.ExternalID} }
	passOn(a, h, link.CreateVolume, (*csi.Client).CreateVolume, func(r structs.CreateVolumeRequest) disk { return disk{r.Plugin, r.Name} })
	passOn(a, h, link.DeleteVolume, deletion((*csi.Client).DeleteVolume), deleted)
	passOn(a, h, link.ExpandVolume, (*csi.Client).ExpandVolume, func(r structs.ExpandRequest) disk { return disk{r.Plugin, r.ExternalID} })
	passOn(a, h, link.CreateSnapshot, (*csi.Client).CreateSnapshot, func(r structs.CreateSnapshotRequest) disk { return disk{r.Plugin, r.Name} })
	passOn(a, h, link.DeleteSnapshot, deletion((*csi.Client).DeleteSnapshot), deleted)
	passOn(a, h, link.Inventory, (*csi.Client).Inventory, func(r structs.PluginRequest) disk { return disk{plugin: r.Plugin} })
}

func passOn[Request, Result any](
	a *Agent, h map[string]handler, verb link.Verb[Request, Result],
	send func(*csi.Client, context.Context, Request) (Result, error), line func(Request) disk,
) {
	handle(h, verb, line, func(ctx context.Context, r Request, _ time.Duration) (none Result, _ error) {
		plugin, err := a.plugins.controller(line(r).plugin)
		if err != nil {
			return none, err
		}
		return send(plugin, ctx, r)
	})
}

func deletion(
	send func(*csi.Client, context.Context, structs.DeleteRequest) error,
) func(*csi.Client, context.Context, structs.DeleteRequest) (link.None, error) {
	return func(plugin *csi.Client, ctx context.Context, r structs.DeleteRequest) (link.None, error) {
		return link.None{}, send(plugin, ctx, r)
	}
}

func (a *Agent) nodeExpand(ctx context.Context, r structs.NodeExpandRequest, settleTime time.Duration) error {
	plugin, err := a.pluginFor(r.NodeRequest)
	if err != nil {
		return err
	}
	return a.tracked(callFor(r.Attachment, settleTime), nil, func() error { return plugin.NodeExpandVolume(ctx, r) }, nil)
}
