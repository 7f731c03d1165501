package demo

import (
	"context"
	"crypto/sha256"
	"strings"

	"github.com/volclaim/volclaim"
	"github.com/volclaim/volclaim/internal/sim/storagesim"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

const gib = storagesim.GiB

var (
	fastClass = structs.UpsertClass{Name: "fast", Plugin: shopPlugin.ID, Bytes: 20 * gib, FSType: "ext4"}
	bulkClass = structs.UpsertClass{Name: "bulk", Plugin: shopPlugin.ID, Bytes: 500 * gib, FSType: "xfs"}

	// olderDisks has the sizes of the disks that the shop had before volclaim, by job. They are registered.
	olderDisks = map[string]int64{
		"orders-db": 200 * gib, "search": 100 * gib, "queue": 50 * gib, "sessions": 10 * gib,
		"analytics": 2048 * gib, "media": 4096 * gib, "users-db": 100 * gib,
	}
)

// labelsOf labels a job's volume. The replicas of a job, and its reports, share the label "app".
func labelsOf(job string) structs.SetLabels {
	labels := structs.Labels{"app": strings.TrimRight(job, "[]-0123456789")}
	if strings.HasSuffix(job, "-db") || job == "catalog" {
		labels["backup"] = "daily"
	}
	return structs.SetLabels{Volume: volumeOf(job), Set: labels}
}

// spoilCatalog leaves a volume with two snapshots and no claim, for the operator to roll back.
func (s *shop) spoilCatalog(ctx context.Context) error {
	const job = "catalog"
	commands := []structs.Command{structs.CreateVolume{Volume: structs.Volume{Namespace: shopNamespace, ID: job}, Class: fastClass.Name}, labelsOf(job)}
	if err := s.cluster.apply(ctx, commands...); err != nil {
		return err
	}
	_, err := s.cluster.entrance().Wait(ctx, func(snap *state.Snapshot) bool {
		view, _ := snap.Volume(volumeOf(job))
		return view.Status == structs.VolumeActive
	})
	if err != nil {
		return err
	}
	commands = nil
	for _, day := range []string{"monday", "tuesday"} {
		key := structs.SnapshotKey{Namespace: shopNamespace, ID: job + "-" + day}
		commands = append(commands, structs.CreateSnapshot{Snapshot: key, Volume: volumeOf(job)}, structs.SetLabels{Snapshot: key, Set: structs.Labels{"backup": "daily"}})
	}
	return s.cluster.apply(ctx, commands...)
}

// reportUsage does what agents would. The disk of "users-db" is nearly full, until someone expands it.
func (s *shop) reportUsage(ctx context.Context) error {
	server := s.cluster.servers[0] // the one with the page
	snap, err := server.Read(ctx, volclaim.ReadOptions{})
	if err != nil {
		return err
	}
	volumes, err := snap.Volumes(state.VolumeQuery{Namespace: shopNamespace})
	for _, v := range volumes.Items {
		if len(v.WriteClaims) == 0 || v.Provisioning == nil {
			continue
		}
		size := v.Provisioning.Bytes
		usage := structs.Usage{TotalBytes: size, UsedBytes: size / 100 * int64(10+sha256.Sum256([]byte(v.Volume.ID))[0]%60)}
		if v.Volume.ID == "users-db" {
			usage.UsedBytes = 93 * gib
		}
		reading := structs.UsageReport{Plugin: v.Volume.Plugin, ExternalID: v.Volume.ExternalID, Usage: usage}
		if err := server.ReportUsage(v.WriteClaims[0].Node, reading); err != nil {
			return err
		}
	}
	return err
}
