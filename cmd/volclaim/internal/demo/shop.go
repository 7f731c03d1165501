package demo

import (
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/volclaim/volclaim"
	"github.com/volclaim/volclaim/internal/sim/storagesim"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

const (
	shopNamespace = "shop"
	deadNode      = "n3"
	webServers    = 4

	rollInterval = 15 * time.Second
	createTime   = 100 * time.Second
	maxReports   = 100 // Each new volume stays, so there has to be an end.
)

var (
	liveNodes  = []string{"n1", "n2", "n4", "n5", "n6"}
	shopPlugin = structs.Plugin{
		ID: disk.Plugin, Attach: true, Stage: true,
		Features: structs.PluginFeatures{Create: true, Clone: true, Snapshot: true, Expand: true},
	}
)

// shop plays the host of the cluster that [Serve] shows. Each of its jobs has
// one allocation at a time, and one volume, which has the job's name.
type shop struct {
	storage *storagesim.Storage
	cluster *cluster

	// placed counts each job's allocations. The latest is called "job-count".
	placed  map[string]int
	reports int
}

func volumeOf(job string) structs.VolumeKey {
	return structs.VolumeKey{Namespace: shopNamespace, ID: job}
}

// externalID makes up an ID that looks like a cloud's.
func externalID(prefix, name string) string {
	sum := sha256.Sum256([]byte(name))
	return fmt.Sprintf("%s-%x", prefix, sum[:5])
}

func diskOf(job string) storagesim.Disk {
	return storagesim.Disk{Plugin: shopPlugin.ID, ExternalID: externalID("vol", job)}
}

func (s *shop) allocation(job string) string { return fmt.Sprintf("%s-%d", job, s.placed[job]) }

// open starts the servers and the jobs, and then makes things go wrong.
func (s *shop) open(ctx context.Context) error {
	s.placed = map[string]int{}
	for _, id := range []string{"s1", "s2", "s3"} {
		if _, err := s.cluster.start(ctx, id, nil); err != nil {
			return err
		}
	}
	for _, step := range []func(context.Context) error{
		s.register, s.startJobs, s.spoilCatalog, s.reportUsage, s.killNode, s.failDetach, s.attachByHand, s.createReport,
	} {
		if err := step(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (s *shop) register(ctx context.Context) error {
	s.storage.SetPlugin(shopPlugin)
	commands := []structs.Command{
		structs.UpsertPlugin(shopPlugin),
		structs.UpsertController{Plugin: shopPlugin.ID, ID: "controller-1", Healthy: true},
		fastClass, bulkClass,
	}
	for _, node := range append([]string{deadNode}, liveNodes...) {
		s.storage.NodeReady(node, externalID("i", node))
		commands = append(commands, structs.UpsertNode{ID: node},
			structs.UpsertNodePlugin{Plugin: shopPlugin.ID, Node: node, ExternalNodeID: externalID("i", node), Healthy: true, MaxVolumes: 39})
	}
	for _, job := range slices.Sorted(maps.Keys(olderDisks)) {
		s.storage.SetVolume(volumeOf(job), diskOf(job))
		commands = append(commands, structs.Register{
			Namespace: shopNamespace, ID: job, Plugin: shopPlugin.ID, ExternalID: diskOf(job).ExternalID, FSType: "ext4", Bytes: olderDisks[job],
		}, labelsOf(job))
	}
	return s.cluster.apply(ctx, commands...)
}

func (s *shop) startJobs(ctx context.Context) error {
	for _, start := range []struct{ job, node string }{
		{"orders-db", deadNode}, {"search", deadNode}, {"queue", deadNode}, {"sessions", deadNode},
		{"analytics", "n2"}, {"users-db", "n1"},
		{"web[0]", "n1"}, {"web[1]", "n2"}, {"web[2]", "n4"}, {"web[3]", "n5"},
	} {
		if err := s.place(ctx, start.job, start.node); err != nil {
			return err
		}
		if _, err := s.cluster.entrance().WaitMounted(ctx, volclaim.MountQuery{Allocation: s.allocation(start.job)}); err != nil {
			return err
		}
	}
	return nil
}

// place ends a job's allocation, if it has one, and places the next on a node.
// If the job has no volume yet, the plan creates it.
func (s *shop) place(ctx context.Context, job, node string) error {
	old := s.allocation(job)
	s.storage.EndAllocation(old)
	if err := s.cluster.apply(ctx, structs.DeleteAllocation{ID: old}); err != nil {
		return err
	}
	s.placed[job]++
	s.storage.StartAllocation(s.allocation(job), node)
	plan := structs.Plan{Place: []structs.Placement{{
		Allocation: structs.Allocation{ID: s.allocation(job), Namespace: shopNamespace, Job: job, Node: node, Status: structs.AllocationRunning},
		Volumes:    []structs.VolumeRequest{{ID: job, Class: fastClass.Name}},
	}}}
	version := structs.SetLabels{Allocation: s.allocation(job), Set: structs.Labels{"version": fmt.Sprint(s.placed[job])}}
	return s.cluster.apply(ctx, plan, labelsOf(job), version)
}

// killNode switches the machine off, which only an operator can tell volclaim. The host
// replaces all of its allocations but that of "sessions".
func (s *shop) killNode(ctx context.Context) error {
	s.storage.NodeFenced(deadNode)
	if err := s.cluster.apply(ctx, structs.UpsertNode{ID: deadNode, Down: true}); err != nil {
		return err
	}
	for i, job := range []string{"orders-db", "search", "queue"} {
		if err := s.place(ctx, job, liveNodes[2+i]); err != nil {
			return err
		}
	}
	return nil
}

// failDetach has storage refuse a detach for ever, and detaches the disk behind
// volclaim's back, as the operator who vouches for that would have.
func (s *shop) failDetach(ctx context.Context) error {
	const job, node = "analytics", "n2"
	s.storage.Fail(storagesim.Fault{
		Tally:   storagesim.Tally{Call: structs.CallDetach, Volume: volumeOf(job), Node: node},
		Message: "IncorrectState: the attachment is stuck in state detaching",
	})
	if err := s.place(ctx, job, "n6"); err != nil {
		return err
	}
	_, err := s.cluster.entrance().Wait(ctx, func(snap *state.Snapshot) bool {
		view, _ := snap.Volume(volumeOf(job))
		return len(view.PastClaims) == 1 && view.PastClaims[0].Blocker != nil && view.PastClaims[0].Blocker.Attempts > 0
	})
	s.storage.DriftDetach(diskOf(job), node)
	return err
}

// attachByHand makes a stray attachment, and waits until the audit has found it.
func (s *shop) attachByHand(ctx context.Context) error {
	const job, node = "media", "n5"
	s.storage.DriftAttach(diskOf(job), node, externalID("i", node))
	s.storage.Disown(diskOf(job), externalID("i", node))
	_, err := s.cluster.entrance().Wait(ctx, func(snap *state.Snapshot) bool {
		view, _ := snap.Volume(volumeOf(job))
		return len(view.Findings) > 0
	})
	return err
}

// createReport has storage make a disk slowly, for an allocation that waits for it.
func (s *shop) createReport(ctx context.Context) error {
	s.reports++
	job := fmt.Sprint("report-", s.reports)
	s.storage.Fail(storagesim.Fault{
		Tally: storagesim.Tally{Call: structs.CallCreate, Volume: volumeOf(job)}, How: storagesim.Slow, Delay: createTime, Times: 1,
	})
	create := structs.CreateVolume{Volume: structs.Volume{Namespace: shopNamespace, ID: job}, Class: bulkClass.Name}
	if err := s.cluster.apply(ctx, create); err != nil {
		return err
	}
	return s.place(ctx, job, liveNodes[s.reports%len(liveNodes)])
}

// run moves one web server after another, and keeps a volume being created. The
// operator may have paused or drained what a step needs. It is then refused, as
// a real host's would be, and the next round tries again.
func (s *shop) run(ctx context.Context) {
	ticker := time.NewTicker(rollInterval)
	defer ticker.Stop()
	for round := 0; ; round++ {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		_ = s.place(ctx, fmt.Sprintf("web[%d]", round%webServers), liveNodes[(round+1)%len(liveNodes)])
		_ = s.reportUsage(ctx)

		snap, err := s.cluster.entrance().Read(ctx, volclaim.ReadOptions{})
		if err != nil {
			continue
		}
		report, _ := snap.Volume(volumeOf(fmt.Sprint("report-", s.reports)))
		if report.Status != structs.VolumeCreating && s.reports < maxReports {
			_ = s.createReport(ctx)
		}
	}
}
