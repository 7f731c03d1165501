package nodesim

import (
	"context"
	"errors"
	"fmt"
	"path"
	"time"

	"github.com/volclaim/volclaim/structs"
)

// storage does whatever it is asked to. It attaches a disk to any number of machines,
// and detaches or deletes one that is in use.
type storage struct {
	attaches, stages bool
	stagesBeneath    bool // in a directory beneath the staging path, as Ceph RBD does

	disks map[string]*disk
}

type disk struct {
	id, name string
	deleted  bool

	// devices has the machines that it is attached to, and the device that it is there.
	devices map[string]string

	lastWriter *writer
}

func (d *disk) attachedTo(m *machine) bool { return d.devices[m.externalID] != "" }

// call gives a request its time, and its faults. Its effect does not depend on anyone
// waiting for it. One on a node ends with that machine, and one in storage does not.
func (p *plugin) call(ctx context.Context, call structs.Call, subject string, onNode bool, effect func() error) error {
	m, w := p.machine, p.machine.world
	defer w.enter()()
	if p.killed() || !p.reachable() || ctx.Err() != nil {
		return fmt.Errorf("%w: the plugin cannot be reached", structs.ErrNoEffect)
	}
	delay, late := w.between(5*time.Millisecond, 500*time.Millisecond), m.callsLate.now() && w.oneIn(2)
	if late {
		delay = w.between(settleTime/3, settleTime*9/10)
	}
	if late && call == structs.CallMount {
		m.lateMounts++
	}
	fails := m.callsFail.now()
	var answered signal
	var done bool
	var err error
	w.spawn(func() {
		if !w.sleep(delay) || onNode && m.boot != p.boot {
			return
		}
		if !fails || w.oneIn(3) {
			err = effect()
		}
		if fails {
			err = errors.Join(err, errors.New("the backend is unwell"))
		}
		w.note("%s: %s %s, after %v: %v", m, call, subject, delay.Round(time.Millisecond), err)
		w.writeAll()
		done = true
		answered.raise()
	})
	defer func() {
		if p.killed() {
			m.teardownHindered.begin()() // the next agent cannot know that the call is over
		}
	}()
	if late && w.oneIn(2) || !w.block(ctx, &answered, func() bool { return !done }) {
		return errors.New("the plugin has not answered")
	}
	if err != nil {
		return fmt.Errorf("%w: %w", structs.ErrFinished, err)
	}
	return nil
}

func (p *plugin) disk(id string) (*disk, error) {
	d := p.machine.world.storage.disks[id]
	if d == nil || d.deleted {
		return nil, structs.ErrNotFound
	}
	return d, nil
}

func (p *plugin) CreateVolume(ctx context.Context, r structs.CreateVolumeRequest) (structs.CreateVolumeResult, error) {
	w, id := p.machine.world, ""
	err := p.call(ctx, structs.CallCreate, r.Name, false, func() error {
		for _, d := range w.storage.disks {
			if d.name == r.Name && !d.deleted {
				id = d.id
				return nil
			}
		}
		id = w.name("disk")
		w.storage.disks[id] = &disk{id: id, name: r.Name, devices: map[string]string{}}
		return nil
	})
	if err != nil {
		return structs.CreateVolumeResult{}, err
	}
	return structs.CreateVolumeResult{ExternalID: id}, nil
}

func (p *plugin) DeleteVolume(ctx context.Context, r structs.DeleteRequest) error {
	w := p.machine.world
	return p.call(ctx, structs.CallDelete, r.ExternalID, false, func() error {
		d := w.storage.disks[r.ExternalID]
		for _, j := range w.host.jobs {
			if j.data == d && !j.dataUnwanted {
				w.fail(writeLost, "%s is deleted with the data of %s", d.id, j.volume)
			}
		}
		d.deleted = true
		return nil
	})
}

func (*plugin) Capacity(context.Context, structs.CapacityRequest) (int64, error) {
	return 0, errors.Join(errors.ErrUnsupported, structs.ErrNoEffect)
}

func (p *plugin) Inventory(context.Context, structs.PluginRequest) (structs.Inventory, error) {
	w := p.machine.world
	defer w.enter()()
	inventory := structs.Inventory{ListsAttachments: w.storage.attaches}
	for _, id := range sortedKeys(w.storage.disks) {
		if d := w.storage.disks[id]; !d.deleted {
			inventory.Disks = append(inventory.Disks, structs.InventoryItem{ExternalID: id, Labels: []string{d.name}, AttachedTo: sortedKeys(d.devices)})
		}
	}
	return inventory, nil
}

func (p *plugin) Attach(ctx context.Context, r structs.ControllerRequest) (structs.AttachResult, error) {
	w, device := p.machine.world, ""
	err := p.call(ctx, structs.CallAttach, r.ExternalID+" to "+r.ExternalNodeID, false, func() error {
		d, err := p.disk(r.ExternalID)
		if err != nil {
			return err
		}
		for _, m := range w.machines {
			if m.externalID != r.ExternalNodeID && m.uses(d) && d.devices[r.ExternalNodeID] == "" {
				w.fail(twoWriters, "%s is attached to %s while %s writes to it", d.id, r.ExternalNodeID, m)
			}
		}
		if d.devices[r.ExternalNodeID] == "" {
			d.devices[r.ExternalNodeID] = w.name("device")
		}
		device = d.devices[r.ExternalNodeID]
		return nil
	})
	if err != nil {
		return structs.AttachResult{}, err
	}
	return structs.AttachResult{PublishContext: map[string]string{"device": device}}, nil
}

func (p *plugin) Detach(ctx context.Context, r structs.ControllerRequest) error {
	return p.call(ctx, structs.CallDetach, r.ExternalID+" from "+r.ExternalNodeID, false, func() error {
		delete(p.machine.world.storage.disks[r.ExternalID].devices, r.ExternalNodeID)
		return nil
	})
}

// open makes a file system of a disk on the plugin's machine.
func (p *plugin) open(r structs.NodeRequest) (*filesystem, error) {
	m, w := p.machine, p.machine.world
	d, err := p.disk(r.ExternalID)
	if err != nil {
		return nil, err
	}
	if m.cutFromStorage.now() || w.storage.attaches && (!d.attachedTo(m) || d.devices[m.externalID] != r.PublishContext["device"]) {
		return nil, errors.New("there is no such device")
	}
	w.serial++
	return &filesystem{id: w.serial, disk: d}, nil
}

func (p *plugin) stagePoint(r structs.NodeRequest) string {
	if p.machine.world.storage.stagesBeneath {
		return path.Join(r.StagingPath, r.ExternalID)
	}
	return r.StagingPath
}

// Stage, like Mount, takes whatever is mounted at its path for its own work.
func (p *plugin) Stage(ctx context.Context, r structs.NodeRequest) error {
	return p.call(ctx, structs.CallStage, r.StagingPath, true, func() error {
		point := p.stagePoint(r)
		if p.boot.mounts[point] != nil {
			return nil
		}
		fs, err := p.open(r)
		if err == nil {
			p.boot.dirs[r.StagingPath], p.boot.dirs[point], p.boot.mounts[point] = true, true, fs
		}
		return err
	})
}

// Mount binds the stage without a look at it. If that is gone, it binds an empty directory.
func (p *plugin) Mount(ctx context.Context, r structs.NodeRequest) error {
	return p.call(ctx, structs.CallMount, r.TargetPath, true, func() (err error) {
		if p.boot.mounts[r.TargetPath] != nil {
			return nil
		}
		if p.machine.makesLinks.now() {
			p.boot.links[r.TargetPath] = true
			return nil
		}
		p.boot.targets[r.TargetPath] = true
		fs := p.boot.mounts[p.stagePoint(r)]
		switch {
		case r.StagingPath == "":
			fs, err = p.open(r)
		case fs == nil && p.boot.dirs[p.stagePoint(r)]:
			fs = new(filesystem)
		case fs == nil:
			err = errors.New("the staging path does not exist")
		}
		if err == nil {
			p.boot.dirs[r.TargetPath], p.boot.mounts[r.TargetPath] = true, fs
		}
		return err
	})
}

func (p *plugin) Unmount(ctx context.Context, r structs.NodeRequest) error {
	return p.call(ctx, structs.CallUnmount, r.TargetPath, true, func() error {
		if p.machine.callsFail.within(time.Second) { // the agent will not know that it has gone
			p.boot.vanished = append(p.boot.vanished, r.TargetPath)
		}
		return p.remove(r.TargetPath)
	})
}

func (p *plugin) Unstage(ctx context.Context, r structs.NodeRequest) error {
	return p.call(ctx, structs.CallUnstage, r.StagingPath, true, func() error {
		return errors.Join(p.remove(p.stagePoint(r)), p.remove(r.StagingPath))
	})
}

func (p *plugin) remove(path string) error {
	delete(p.boot.mounts, path)
	delete(p.boot.links, path)
	if p.machine.sealed[path] != nil {
		return errors.New("the directory cannot be removed: operation not permitted")
	}
	delete(p.boot.dirs, path)
	return nil
}
