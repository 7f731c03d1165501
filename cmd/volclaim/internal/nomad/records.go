package nomad

import (
	"cmp"

	"github.com/volclaim/volclaim/structs"
)

// The types of record that matter here.
const (
	nodeRecord       = 0
	indexRecord      = 2
	allocationRecord = 4
	pluginRecord     = 17
	volumeRecord     = 18
)

// records is what is kept of state.bin.
type records struct {
	index uint64 // the last at which any table changed

	nodes       map[string]node
	allocations map[string]structs.Allocation
	plugins     map[string]plugin
	volumes     map[structs.VolumeKey]volume
}

type node struct {
	id, status string
	version    string              // of Nomad
	plugins    map[string]instance // by plugin
}

type plugin struct {
	id                 string
	needsController    bool
	controllers, nodes map[string]instance // by node
}

type instance struct {
	healthy        bool
	externalNodeID string

	// attaches is what a controller says of attach and detach, or nil if it has not said.
	attaches *bool
}

type volume struct {
	spec            structs.Volume
	needsController bool

	// stored is the mode by which Nomad admits claims. It follows the claims
	// only if the volume lists capabilities, as it does since Nomad 1.1.
	stored  structs.Capability
	follows bool

	// These are by allocation. Nomad 0.11 has only the keys of the first two.
	readAllocs, writeAllocs map[string]struct{}
	reads, writes, past     map[string]claim
}

type claim struct {
	node, externalNodeID string
	mode, state          int64
	capability           structs.Capability
}

const statusDown = "down" // of a node

// A claim's modes. 0 is a reader.
const (
	modeWrite   = 1
	modeCollect = 2
)

// A claim's states. 2 and 3 say that the controller has detached it too.
const (
	stateTaken        = 0
	stateNodeDetached = 1
	stateUnpublishing = 4
)

func readRecords(d *decoder) (*records, error) {
	all := &records{
		nodes: map[string]node{}, allocations: map[string]structs.Allocation{},
		plugins: map[string]plugin{}, volumes: map[structs.VolumeKey]volume{},
	}
	d.fields(func(string) bool { return false }) // the header
	for d.more() {
		switch d.unsigned(1) {
		case nodeRecord:
			n := readNode(d)
			all.nodes[n.id] = n
		case indexRecord:
			all.index = max(all.index, readField(d, "Value", func(d *decoder) uint64 { return uint64(d.int()) }))
		case allocationRecord:
			a := readAllocation(d)
			all.allocations[a.ID] = a
		case pluginRecord:
			p := readPlugin(d)
			all.plugins[p.id] = p
		case volumeRecord:
			v := readVolume(d)
			all.volumes[v.spec.Key()] = v
		default:
			d.skip()
			continue
		}
		d.row()
	}
	return all, d.err
}

func readNode(d *decoder) (n node) {
	d.fields(func(name string) bool {
		switch name {
		case "ID":
			n.id = d.string()
		case "Status":
			n.status = d.string()
		case "Attributes":
			n.version = readField(d, "nomad.version", (*decoder).string)
		case "CSINodePlugins":
			n.plugins = readMap(d, readInstance)
		default:
			return false
		}
		return true
	})
	return n
}

func readAllocation(d *decoder) (a structs.Allocation) {
	d.fields(func(name string) bool {
		switch name {
		case "ID":
			a.ID = d.string()
		case "JobID":
			a.Job = d.string()
		case "NodeID":
			a.Node = d.string()
		case "DesiredStatus":
			desired := string(d.bytes())
			a.Stop = desired == "stop" || desired == "evict"
		case "ClientStatus":
			a.Status = structs.AllocationStatus(d.string()) // the words are the same
		default:
			return false
		}
		return true
	})
	return a
}

func readPlugin(d *decoder) (p plugin) {
	d.fields(func(name string) bool {
		switch name {
		case "ID":
			p.id = d.string()
		case "ControllerRequired":
			p.needsController = d.bool()
		case "Controllers":
			p.controllers = readMap(d, readInstance)
		case "Nodes":
			p.nodes = readMap(d, readInstance)
		default:
			return false
		}
		return true
	})
	return p
}

func readInstance(d *decoder) (i instance) {
	d.fields(func(name string) bool {
		switch name {
		case "Healthy":
			i.healthy = d.bool()
		case "NodeInfo":
			i.externalNodeID = readField(d, "ID", (*decoder).string)
		case "ControllerInfo":
			i.attaches = readField(d, "SupportsAttachDetach", func(d *decoder) *bool { return new(d.bool()) })
		default:
			return false
		}
		return true
	})
	return i
}

func readVolume(d *decoder) (v volume) {
	d.fields(func(name string) bool {
		switch name {
		case "ID":
			v.spec.ID = d.string()
		case "Namespace":
			v.spec.Namespace = d.string()
		case "PluginID":
			v.spec.Plugin = d.string()
		case "ExternalID":
			v.spec.ExternalID = d.string()
		case "ControllerRequired":
			v.needsController = d.bool()
		case "RequestedCapabilities":
			for n := d.expect(kindArray); n > 0 && d.err == nil; n-- {
				v.follows = true
				d.skip()
			}
		case "ReadAllocs":
			v.readAllocs = readMap(d, skipValue)
		case "WriteAllocs":
			v.writeAllocs = readMap(d, skipValue)
		case "ReadClaims":
			v.reads = readMap(d, readClaim)
		case "WriteClaims":
			v.writes = readMap(d, readClaim)
		case "PastClaims":
			v.past = readMap(d, readClaim)
		default:
			return readCapability(d, name, &v.stored)
		}
		return true
	})
	v.spec.Namespace = v.spec.Key().Namespace
	v.spec.ExternalID = cmp.Or(v.spec.ExternalID, v.spec.ID)
	return v
}

func skipValue(d *decoder) struct{} {
	d.skip()
	return struct{}{}
}

func readClaim(d *decoder) (c claim) {
	d.fields(func(name string) bool {
		switch name {
		case "NodeID":
			c.node = d.string()
		case "ExternalNodeID":
			c.externalNodeID = d.string()
		case "Mode":
			c.mode = d.int()
		case "State":
			c.state = d.int()
		default:
			return readCapability(d, name, &c.capability)
		}
		return true
	})
	return c
}

func readCapability(d *decoder, name string, c *structs.Capability) bool {
	switch name {
	case "AccessMode":
		c.Mode = structs.AccessMode(d.string())
	case "AttachmentMode":
		c.Block = string(d.bytes()) == "block-device"
	default:
		return false
	}
	return true
}
