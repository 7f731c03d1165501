package hub

import (
	"context"

	"github.com/volclaim/volclaim"
	"github.com/volclaim/volclaim/internal/agents/link"
)

// serveUsage takes in a node's readings. Every server does, whether or not it leads.
func (h *Hub) serveUsage(ctx context.Context, engine *volclaim.Engine, report link.UsageReport) error {
	if err := h.authorize(ctx, report.Node); err != nil {
		return err
	}
	snap, err := engine.Read(ctx, volclaim.ReadOptions{Local: true})
	if err != nil {
		return err
	}
	if err := checkCluster(snap, report.Cluster); err != nil {
		return err
	}
	return engine.ReportUsage(report.Node, report.Readings...)
}
