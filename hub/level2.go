package hub

import (
	"fmt"

	"github.com/volclaim/volclaim/internal/agents/verb"
	"github.com/volclaim/volclaim/internal/core/query"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

// Below format level 3 the store cannot be told of a mount that it lacks. This file has
// what the hub does in its place while an upgrade has yet to raise the level.

// showUnadopted makes a finding of each mount that the records lack.
func (m mountSync) showUnadopted(left []unrecorded) error {
	var findings []query.Finding
	for _, mount := range left {
		findings = append(findings, query.Finding{
			Kind: structs.FindingUnadoptedMount, Plugin: mount.Plugin, ExternalID: mount.ExternalID, ExternalNodeID: mount.ExternalNodeID, Node: m.hello.Node,
			Detail: clip(fmt.Sprintf("allocation %q has it at %q: %s", mount.Allocation, mount.TargetPath, mount.problem)),
		})
	}
	return m.epoch.applyEach(m.ctx, query.ReplaceFindings(m.now, m.hello.Node, structs.FindingUnadoptedMount, findings))
}

// holdUnadopted refuses to set a disk up while a mount of it is left that maintenance ended
// without adopting. The records take the disk for free, and would give it a second writer.
func holdUnadopted(snap *state.Snapshot, call verb.Call) error {
	var mode structs.AccessMode
	switch r := call.Request.(type) {
	case structs.ControllerRequest:
		mode = r.Capability.Mode
	case structs.NodeRequest:
		mode = r.Capability.Mode
	}
	setsUp := call.Verb == verb.Attach.Name || call.Verb == verb.Stage.Name || call.Verb == verb.Mount.Name
	if atLevel3(snap) || !setsUp || mode == structs.MultiNodeMultiWriter || mode == structs.MultiNodeReaderOnly {
		return nil
	}
	if node := query.UnadoptedAtResume(snap, call.Plugin, call.Disk); node != "" {
		return unsent("node %q has the disk mounted with no record, and may be writing to it; "+
			"start maintenance and have that mount adopted, or unmount it there", node)
	}
	return nil
}
