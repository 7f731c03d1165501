package nodesim

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"syscall"

	"github.com/volclaim/volclaim/agent"
	seam "github.com/volclaim/volclaim/internal/agents/machine"
	"github.com/volclaim/volclaim/structs"
)

// plugInto makes the simulated machine all that an agent can touch.
func (p *agentProcess) plugInto(config *agent.Config) {
	*seam.Of(config) = seam.Machine{
		Kernel:  kernel{p},
		OpenDir: func(string) (seam.Dir, error) { return openDir{p}, nil },
		Sockets: p.sockets, DialPlugin: p.dialPlugin, Dial: p.dial,
	}
}

func (p *agentProcess) enter() (leave func()) { return p.machine.world.enter() }

type kernel struct{ *agentProcess }

func (k kernel) BootID() (string, error) { return k.boot.id, nil }

func (k kernel) HardwareID() string {
	defer k.enter()()
	return k.machine.hardwareID
}

func (kernel) MakeDir(path string, _ bool) (string, error) { return path, nil }

func (k kernel) IsLink(path string) bool {
	defer k.enter()()
	return k.boot.links[path]
}

// change makes one to the machine, unless the process is dead.
func (p *agentProcess) change(do func() error) error {
	defer p.enter()()
	if p.killed() {
		return errKilled
	}
	defer p.machine.world.writeAll()
	return do()
}

func (k kernel) RemoveLink(path string) error {
	return k.change(func() error {
		delete(k.boot.links, path)
		return nil
	})
}

func (k kernel) Inspect(path string, form seam.Form) (seam.Mount, error) {
	defer k.enter()()
	w, mounted := k.machine.world, k.boot.mounts[path]
	if mounted == nil {
		return seam.Mount{}, seam.ErrGone
	}
	if !w.block(k.life, &w.mountAnswers, func() bool { return mounted.hung }) {
		return seam.Mount{}, errKilled
	}
	m := seam.Mount{Path: path, Form: form, Source: mounted.source(), ReadOnly: mounted.readOnly}
	if mounted.dead {
		return m, seam.ErrDead
	}
	return m, nil
}

func (fs *filesystem) source() seam.Source {
	return seam.Source{Device: fmt.Sprint("0:", fs.id), Root: "/"}
}

func (k kernel) Occupied(dir string) []string {
	defer k.enter()()
	paths := slices.Concat(sortedKeys(k.boot.mounts), sortedKeys(k.boot.links))
	return slices.DeleteFunc(paths, func(path string) bool { return !strings.HasPrefix(path+"/", dir+"/") })
}

func (k kernel) Hidden(dir string) (hidden []seam.Mount) {
	defer k.enter()()
	for _, path := range sortedKeys(k.boot.hidden) {
		if strings.HasPrefix(path+"/", dir+"/") && k.boot.mounts[path] == nil {
			hidden = append(hidden, seam.Mount{Path: path, Form: seam.FileSystem, Source: k.boot.hidden[path].source()})
		}
	}
	return hidden
}

// No history has a plugin that ceases to stage.
func (kernel) Clear(string) error { return errors.ErrUnsupported }

func (k kernel) RemoveSealed(dir string, rebooted bool) {
	_ = k.change(func() error {
		maps.DeleteFunc(k.machine.sealed, func(path string, made *boot) bool {
			return strings.HasPrefix(path, dir+"/") && k.boot.mounts[path] == nil && (rebooted || made != k.boot)
		})
		return nil
	})
}

func (k kernel) RemoveHidden(path string) error {
	return k.change(func() error {
		if k.boot.hidden[path] != nil && k.boot.mounts[path] == nil {
			delete(k.boot.hidden, path)
			delete(k.boot.dirs, path)
			delete(k.machine.sealed, path)
		}
		return nil
	})
}

func (k kernel) Seal(path string, sealed bool) error {
	return k.change(func() error {
		if delete(k.machine.sealed, path); sealed {
			k.machine.sealed[path] = k.boot
		}
		return nil
	})
}

// Users sees who holds a mount. It cannot see a process that only knows a path.
func (k kernel) Users(mounts []seam.Mount) (users []seam.User, _ error) {
	defer k.enter()()
	for _, p := range k.boot.writers {
		if p.held != nil && !k.machine.blind && slices.ContainsFunc(mounts, func(m seam.Mount) bool { return m.Source == p.held.source() }) {
			users = append(users, seam.User{PID: p.pid, Command: p.allocation.id, How: "has it mounted in a namespace of its own"})
		}
	}
	return users, nil
}

func (kernel) Usage(string) (structs.Usage, error) { return structs.Usage{}, nil }

func (k kernel) Blind() error {
	if k.machine.blind {
		return errors.New("it runs in a process namespace of its own")
	}
	return nil
}

// agentDir is the files in an agent's directory.
type agentDir struct {
	files   map[string][]byte
	durable map[string][]byte // as a loss of power leaves them
}

func newAgentDir() *agentDir {
	return &agentDir{files: map[string][]byte{}, durable: map[string][]byte{}}
}

// afterPowerLoss returns a copy without the writes that were not made durable.
func (d *agentDir) afterPowerLoss() *agentDir {
	files := maps.Clone(d.durable)
	for name, data := range files {
		files[name] = bytes.Clone(data)
	}
	return &agentDir{files: files, durable: maps.Clone(d.durable)}
}

type openDir struct{ *agentProcess }

func (d openDir) List() ([]string, error) {
	defer d.enter()()
	return sortedKeys(d.dir.files), nil
}

func (d openDir) Read(name string) ([]byte, error) {
	defer d.enter()()
	data, exists := d.dir.files[name]
	if !exists {
		return nil, fs.ErrNotExist
	}
	return bytes.Clone(data), nil
}

func (d openDir) Replace(name string, data []byte) error {
	return d.change(func() error {
		if len(data) > 0 && d.machine.diskFull.now() {
			return syscall.ENOSPC
		}
		d.dir.files[name], d.dir.durable[name] = bytes.Clone(data), bytes.Clone(data)
		return nil
	})
}

func (d openDir) Overwrite(name string, offset int, data []byte, durable bool) error {
	return d.change(func() error {
		file := d.dir.files[name]
		if offset+len(data) > len(file) {
			return errors.New("the file does not have those bytes")
		}
		if copy(file[offset:], data); durable {
			d.dir.durable[name] = bytes.Clone(file)
		}
		return nil
	})
}

func (d openDir) Rename(from, to string) error {
	return d.change(func() error {
		if _, exists := d.dir.files[from]; !exists {
			return fs.ErrNotExist
		}
		for _, files := range []map[string][]byte{d.dir.files, d.dir.durable} {
			files[to] = files[from]
			delete(files, from)
		}
		return nil
	})
}

func (d openDir) Remove(name string) error {
	return d.change(func() error {
		delete(d.dir.files, name)
		delete(d.dir.durable, name)
		return nil
	})
}

func (openDir) Close() error { return nil }
