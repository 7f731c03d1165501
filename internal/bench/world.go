package main

import (
	"context"
	"crypto/sha256"
	"fmt"
	"log/slog"
	"slices"

	"github.com/volclaim/volclaim"
	"github.com/volclaim/volclaim/structs"
)

// The workload looks like a cloud: UUIDs, zones, and a limit on every node.

const (
	plugin        = "ebs.csi.example.com"
	claimsPerNode = 20
)

var (
	background = context.Background()
	silent     = slog.New(slog.DiscardHandler)
	local      = volclaim.ReadOptions{Local: true}
	instantly  = volclaim.Config{ControllerDriver: instant{}, NodeDriver: instant{}, Logger: silent}
)

// instant is storage that answers at once.
type instant struct{}

func (instant) Attach(context.Context, structs.ControllerRequest) (structs.AttachResult, error) {
	return structs.AttachResult{PublishContext: map[string]string{"devicePath": "/dev/xvdba"}}, nil
}
func (instant) Detach(context.Context, structs.ControllerRequest) error { return nil }
func (instant) Stage(context.Context, structs.NodeRequest) error        { return nil }
func (instant) Mount(context.Context, structs.NodeRequest) error        { return nil }
func (instant) Unmount(context.Context, structs.NodeRequest) error      { return nil }
func (instant) Unstage(context.Context, structs.NodeRequest) error      { return nil }

func (instant) FenceMachine(context.Context, structs.FenceRequest) error { return nil }

func hash(kind string, i int) [sha256.Size]byte { return sha256.Sum256(fmt.Append(nil, kind, i)) }

func uuid(kind string, i int) string {
	h := hash(kind, i)
	return fmt.Sprintf("%x-%x-%x-%x-%x", h[:4], h[4:6], h[6:8], h[8:10], h[10:16])
}

func volumeKey(i int) structs.VolumeKey {
	return structs.VolumeKey{Namespace: "production", ID: fmt.Sprintf("data-%d", i)}
}

// newestLevel is the first command of a cluster that no server has founded.
var newestLevel = structs.RaiseFormat{Level: structs.FormatLevel}

func addFleet(nodes int) []structs.Command {
	commands := []structs.Command{
		structs.UpsertPlugin{ID: plugin, Attach: true, Stage: true},
		structs.UpsertController{Plugin: plugin, ID: "controller", Healthy: true},
	}
	for i := range nodes {
		commands = append(commands, structs.UpsertNode{ID: uuid("node", i), BootID: uuid("boot", i)}, addInstance(i))
	}
	return commands
}

func addInstance(node int) structs.UpsertNodePlugin {
	h := hash("machine", node)
	return structs.UpsertNodePlugin{
		Plugin: plugin, Node: uuid("node", node), ExternalNodeID: fmt.Sprintf("i-%x", h[:8]), Healthy: true,
		Topology: structs.Topology{"region": "east", "zone": fmt.Sprint("east-", node%3)}, MaxVolumes: 39,
	}
}

func addVolume(i int, mode structs.AccessMode) structs.Register {
	key, h := volumeKey(i), hash("disk", i)
	return structs.Register{
		Namespace: key.Namespace, ID: key.ID, Plugin: plugin, ExternalID: fmt.Sprintf("vol-%x", h[:8]),
		Capabilities: []structs.Capability{{Mode: mode}}, FSType: "ext4", Topologies: []structs.Topology{{"region": "east"}},
	}
}

func addVolumes(count int) []structs.Command {
	commands := make([]structs.Command, count)
	for i := range commands {
		commands[i] = addVolume(i, structs.SingleNodeWriter)
	}
	return commands
}

func inChunks(commands []structs.Command, apply func(...structs.Command)) {
	for chunk := range slices.Chunk(commands, 100) {
		apply(chunk...)
	}
}

// claim is an allocation with one volume.
type claim struct {
	structs.Allocation
	volume structs.VolumeKey
}

func newClaim(allocation, node, volume int) claim {
	return claim{volume: volumeKey(volume), Allocation: structs.Allocation{
		ID: uuid("allocation", allocation), Namespace: "production", Job: "database", Node: uuid("node", node),
	}}
}

func (c claim) placement() structs.Placement {
	return structs.Placement{Allocation: c.Allocation, Volumes: []structs.VolumeRequest{{ID: c.volume.ID}}}
}

func (c claim) place() structs.Command {
	return structs.Plan{Place: []structs.Placement{c.placement()}}
}

func (c claim) end(status structs.AllocationStatus) structs.Command {
	c.Status = status
	return structs.UpsertAllocation(c.Allocation)
}
