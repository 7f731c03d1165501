package explain

import (
	"fmt"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/internal/core/work"
	"github.com/volclaim/volclaim/structs"
)

func (v Viewer) noController(home work.Home, subject string) *structs.Blocker {
	b := &structs.Blocker{Obstacle: structs.ObstacleControllerUnhealthy, Plugin: home.Plugin, Remedy: "Bring a controller back."}
	if v.T.NextController(home.Plugin, "") != nil {
		b.Node = home.Nodes()[0].Ref.ID
		b.Message = fmt.Sprintf("%s needs the controller of plugin %q on node %q, as the disk is local to that node.", subject, home.Plugin, b.Node)
		b.Remedy = "Bring that controller back. If any controller can serve any disk, state that the plugin is shared."
		return b
	}
	cause := ""
	if c := v.T.ControllersOf(home.Plugin).First(); c != nil {
		cause = problem(c.Problem)
	}
	b.Message = fmt.Sprintf("%s needs a healthy controller of plugin %q, and there is none%s.", subject, home.Plugin, cause)
	return b
}

func homeUnknown(subject string, r *tables.Resource) *structs.Blocker {
	return &structs.Blocker{
		Obstacle: structs.ObstacleHomeUnknown,
		Message: fmt.Sprintf("%s waits, as the disks of plugin %q are taken to be local, and no one node is known to have this one. "+
			"Another node would answer that it is deleted, and its data would stay.", subject, r.Plugin),
		Remedy: "Bring its node back, register the volume with that node's topology, or state that the plugin is shared. " +
			"If storage no longer has it, delete it again as gone.",
		Remedies: []structs.Remedy{forget(r)},
	}
}

// forget is the remedy that vouches that a resource is gone.
func forget(r *tables.Resource) structs.Remedy {
	if r.Key.Snapshot {
		return structs.Remedy{Action: structs.ActionForgetSnapshot, Snapshot: r.Key.SnapshotKey()}
	}
	return structs.Remedy{Action: structs.ActionForgetVolume, Volume: r.Key.VolumeKey()}
}

func describeLost(view *structs.Finding) {
	view.Message = fmt.Sprintf("The data of %q is gone: it was local to node %q, which has been terminated.", view.ExternalID, view.Node)
	view.Remedy = "Drop what was lost with that node. If the plugin's disks outlive their nodes, state that it is shared."
	view.Remedies = []structs.Remedy{{Action: structs.ActionDropLostDisks, Node: view.Node}}
}
