package volclaim

import (
	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/structs"
)

// ReportUsage tells this server how full a node's volumes are, for its views and its metrics. Nothing
// enters the log, so tell every server, about once a minute. Package agent does that by itself.
//
// A reading is ignored if it is negative, or if the records do not have its disk on that node.
func (e *Engine) ReportUsage(node string, readings ...structs.UsageReport) error {
	snap, err := e.snapshot()
	if err != nil {
		return err
	}
	t, now := tables.Of(snap), e.now()
	n := t.Node(node)
	for _, r := range readings {
		disk := tables.Disk{Plugin: r.Plugin, ExternalID: r.ExternalID}
		if n != nil && t.SiteOnNode(n.Ref, disk) != nil && min(r.UsedBytes, r.TotalBytes, r.UsedInodes, r.TotalInodes) >= 0 {
			r.At = now
			t.Readings.Put(disk, r.Usage)
		}
	}
	return nil
}
