package remote

import (
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/volclaim/volclaim/internal/core/query"
	"github.com/volclaim/volclaim/structs"
)

// verb returns a command that names one record, and makes a command of that name.
func verb(kind query.Kind, use, short string, build func(name string) structs.Command) *cobra.Command {
	return changing(naming(kind, use, short), func(args []string) (structs.Command, error) { return build(args[0]), nil })
}

func newVolumeCommand() *cobra.Command {
	var node, machine string
	var detached, force bool

	release := verb(query.KindVolume, "force-release VOLUME", "Free a volume from a node that cannot unmount it", func(name string) structs.Command {
		return structs.ForceRelease{Volume: keyOf(name), Node: node, Detached: detached}
	})
	release.Flags().StringVar(&node, "node", "", "release it on `NODE`")
	allNodes := release.Flags().Bool("all-nodes", false, "release it on every node")
	release.Flags().BoolVar(&detached, "detached", false, "vouch that it is unmounted and detached there, so that no call has to succeed")
	release.PreRunE = func(*cobra.Command, []string) error {
		if *allNodes == (node != "") {
			return misuse("give either --node or --all-nodes")
		}
		return nil
	}

	repair := verb(query.KindVolume, "repair VOLUME --node=NODE", "Repeat the attach, the stage and the mounts of a volume on a node", func(name string) structs.Command {
		return structs.Repair{Volume: keyOf(name), Node: node}
	})
	repair.Flags().StringVar(&node, "node", "", "repair it on `NODE`")
	repair.MarkFlagsOneRequired("node")

	stray := verb(query.KindVolume, "detach-stray VOLUME", "Detach a disk that storage has attached with no record", func(name string) structs.Command {
		return structs.DetachStray{Volume: keyOf(name), Node: node, ExternalNodeID: machine}
	})
	stray.Flags().StringVar(&node, "node", "", "detach it from the machine of `NODE`")
	stray.Flags().StringVar(&machine, "machine", "", "detach it from the machine with the external `ID`")
	stray.MarkFlagsOneRequired("node", "machine")
	stray.MarkFlagsMutuallyExclusive("node", "machine")

	deregister := verb(query.KindVolume, "deregister VOLUME", "Remove a volume's record, and leave its disk in storage", func(name string) structs.Command {
		if force {
			return structs.Deregister{Volume: keyOf(name), Force: &structs.Decision{}}
		}
		return structs.Deregister{Volume: keyOf(name)}
	})
	deregister.Flags().BoolVar(&force, "force", false, "force-release it on all nodes first")

	cmd := noun("volume", "List, explain, mend and provision volumes",
		newVolumeListCommand(), newVolumeExplainCommand(), release, repair, stray, deregister,
		newVolumeRegisterCommand(), newVolumeCreateCommand(), newVolumeExpandCommand(), newVolumeModifyCommand(), newVolumeDeleteCommand(),
		newLabelCommand(query.KindVolume), newRollbackCommand(),
		newRenameCommand("rename VOLUME NEW-NAME", "Give an idle volume another name", false),
		newRenameCommand("swap VOLUME OTHER", "Let two idle volumes swap their names", true),
		verb(query.KindVolume, "allow-create VOLUME", "After a restore, vouch that storage has no earlier disk of a volume",
			func(name string) structs.Command { return structs.AllowCreate{Volume: keyOf(name)} }),
		verb(query.KindVolume, "pause VOLUME", "Refuse new claims on a volume", func(name string) structs.Command { return structs.Pause(keyOf(name)) }),
		verb(query.KindVolume, "resume VOLUME", "Take new claims again", func(name string) structs.Command { return structs.Resume(keyOf(name)) }),
	)
	cmd.Long = cmd.Short + `. VOLUME is NAMESPACE/ID, or an ID in the
default namespace.`
	return cmd
}

func newNodeCommand() *cobra.Command {
	var machine string
	var incarnation uint64
	const machineUsage = "mean the machine with the external `ID` that used to be this node, and not its present one"
	const incarnationUsage = "mean only that `RECORD` of the node's ID, even one that is deleted"

	fence := verb(query.KindNode, "fence NODE", "State that a node can no longer write, so that its volumes can move", func(id string) structs.Command {
		if machine != "" {
			return structs.FenceMachine{Node: id, ExternalNodeID: machine}
		}
		return structs.FenceNode{ID: id}
	})
	fence.Flags().StringVar(&machine, "machine", "", machineUsage)

	terminate := verb(query.KindNode, "terminate NODE", "State that a node's machine is destroyed, and delete its record", func(id string) structs.Command {
		if machine != "" {
			return structs.FenceMachine{Node: id, ExternalNodeID: machine, Terminated: true}
		}
		return structs.DeleteNode{ID: id, Incarnation: incarnation, Terminated: true}
	})
	terminate.Flags().StringVar(&machine, "machine", "", machineUsage)
	terminate.Flags().Uint64Var(&incarnation, "incarnation", 0, incarnationUsage)
	terminate.MarkFlagsMutuallyExclusive("machine", "incarnation")

	remove := verb(query.KindNode, "delete NODE", "Delete the record of a node that is fenced, or has no volumes", func(id string) structs.Command {
		return structs.DeleteNode{ID: id, Incarnation: incarnation}
	})
	remove.Flags().Uint64Var(&incarnation, "incarnation", 0, incarnationUsage)

	var mounts structs.GiveUpMounts
	giveUp := verb(query.KindNode, "give-up-mounts NODE --plugin=PLUGIN --external-id=ID", "Have a mount that a node has reported cleaned up, and not adopted",
		func(id string) structs.Command {
			mounts.Node = id
			return mounts
		})
	giveUp.Flags().StringVar(&mounts.Plugin, "plugin", "", "the `PLUGIN` that has the disk")
	giveUp.Flags().StringVar(&mounts.ExternalID, "external-id", "", "the disk's `ID` in storage")
	giveUp.MarkFlagsOneRequired("plugin")
	giveUp.MarkFlagsOneRequired("external-id")

	return noun("node", "List, explain, fence and drain nodes",
		newNodeListCommand(), newNodeExplainCommand(), fence, terminate, remove, giveUp,
		verb(query.KindNode, "drop-lost-disks NODE", "Drop the local volumes and snapshots of a node that was terminated", func(id string) structs.Command {
			return structs.DropLostDisks{Node: id}
		}),
		verb(query.KindNode, "drain NODE", "Keep new claims off a node", func(id string) structs.Command { return structs.DrainNode{ID: id, Draining: true} }),
		verb(query.KindNode, "undrain NODE", "Let new claims on a node again", func(id string) structs.Command { return structs.DrainNode{ID: id} }),
	)
}

func newAllocationCommand() *cobra.Command {
	var allocation structs.Allocation
	var volumes, stop []string
	var request structs.VolumeRequest
	var owner string
	place := changing(&cobra.Command{
		Use: "place ALLOCATION --node=NODE --volume=VOLUME", Short: "Place an allocation on a node, with claims on volumes", Args: cobra.ExactArgs(1),
		Example: `  volclaim allocation place db-1 --node=n1 --volume=db
  volclaim allocation place db-2 --node=n2 --volume=db --stop=db-1`,
	}, func(args []string) (structs.Command, error) {
		placement := structs.Placement{Allocation: allocation}
		placement.Allocation.ID = args[0]
		if owner != "" {
			parsed, err := parseOwner(owner)
			if err != nil {
				return nil, err
			}
			request.Owner = parsed
		}
		for _, name := range volumes {
			key := keyOf(name)
			request.Namespace, request.ID = key.Namespace, key.ID
			placement.Volumes = append(placement.Volumes, request)
		}
		return structs.Plan{Stop: stop, Place: []structs.Placement{placement}}, nil
	})
	place.Flags().StringVar(&allocation.Node, "node", "", "place it on `NODE`")
	place.Flags().StringVar(&allocation.Job, "job", "", "it belongs to `JOB`")
	place.Flags().StringArrayVar(&volumes, "volume", nil, "claim `VOLUME`; may be repeated")
	place.Flags().StringArrayVar(&stop, "stop", nil, "tell `ALLOCATION` to stop in the same plan; may be repeated")
	place.Flags().BoolVar(&request.ReadOnly, "read-only", false, "claim the volumes for reading only")
	place.Flags().StringVar(&owner, "owner", "", "let the user `UID:GID` reach the volumes (default: only the agent's user)")
	place.Flags().StringVar(&request.Class, "class", "", "create from `CLASS` the volumes that do not exist")
	place.MarkFlagsOneRequired("node")

	return noun("allocation", "List allocations, or play the orchestrator's part by hand",
		newAllocationListCommand(), labeling(place), newLabelCommand(query.KindAllocation),
		verb(query.KindAllocation, "stop ALLOCATION", "Record that an allocation was told to stop; it keeps its volumes until it ends", func(id string) structs.Command {
			return structs.Plan{Stop: []string{id}}
		}),
		verb(query.KindAllocation, "end ALLOCATION", "State that an allocation has stopped, which releases its volumes", func(id string) structs.Command {
			return structs.SetAllocationStatus{ID: id, Status: structs.AllocationComplete}
		}),
	)
}

func newPluginCommand() *cobra.Command {
	cmd := naming(query.KindPlugin, "settle-time PLUGIN DURATION", "Say how late a plugin's calls can take effect; 0 goes back to the policy's time")
	cmd.Args = cobra.ExactArgs(2)
	settle := changing(cmd, func(args []string) (structs.Command, error) {
		settleTime, err := time.ParseDuration(args[1])
		if err != nil {
			return nil, misuse("%q is not a duration, such as 45m", args[1])
		}
		return structs.SetSettleTime{Plugin: args[0], SettleTime: settleTime}, nil
	})

	cmd = naming(query.KindPlugin, "locality PLUGIN local|shared|inferred", "Say whether each of a plugin's disks is known only to the controller on its node")
	cmd.Args = cobra.ExactArgs(2)
	locality := changing(cmd, func(args []string) (structs.Command, error) {
		c := structs.SetLocality{Plugin: args[0]}
		if args[1] != "inferred" {
			c.Locality = structs.Locality(args[1])
		}
		return c, nil
	})

	cmd = naming(query.KindPlugin, "set PLUGIN --call-timeout=DURATION", "Say how long a plugin's calls may take")
	timeout := cmd.Flags().Duration("call-timeout", 0, "give each call `DURATION`, such as 10m; 0 goes back to the default")
	cmd.MarkFlagsOneRequired("call-timeout")
	set := changing(cmd, func(args []string) (structs.Command, error) {
		return structs.SetCallTimeout{Plugin: args[0], Timeout: *timeout}, nil
	})
	return noun("plugin", "List plugins, and say how they behave", newPluginListCommand(), set, settle, locality,
		verb(query.KindPlugin, "allow-creates PLUGIN", "After a restore, vouch that storage has no disk that the records lack",
			func(id string) structs.Command { return structs.AllowCreate{Plugin: id} }),
	)
}

func newMaintenanceCommand() *cobra.Command {
	start := changing(&cobra.Command{Use: "start", Aliases: []string{"on"}, Short: "Begin no more calls to storage"},
		func([]string) (structs.Command, error) { return structs.StartMaintenance{}, nil })

	var ending structs.EndMaintenance
	end := changing(&cobra.Command{
		Use: "end", Aliases: []string{"off"}, Short: "Act on the records again",
		Long: `End lets the calls to storage go on. After a restore it is refused while a node has
neither reported nor been fenced, or a mount is neither adopted nor given up.
"volclaim status" lists those, with the remedies.`,
	}, func([]string) (structs.Command, error) { return ending, nil })
	end.Flags().BoolVar(&ending.NoOtherNodes, "no-other-nodes", false, "vouch that no machine has a volume, bar the nodes that are listed")

	return noun("maintenance", "Stop all action on storage, or let it go on", start, end)
}

// parseOwner reads the value of --owner.
func parseOwner(text string) (*structs.Owner, error) {
	user, group, _ := strings.Cut(text, ":")
	uid, userErr := strconv.ParseUint(user, 10, 32)
	gid, groupErr := strconv.ParseUint(group, 10, 32)
	if userErr != nil || groupErr != nil {
		return nil, misuse("--owner: %.64q is not UID:GID, two numbers such as 1000:1000", text)
	}
	return &structs.Owner{UID: uint32(uid), GID: uint32(gid)}, nil
}
