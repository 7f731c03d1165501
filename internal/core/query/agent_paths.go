package query

import (
	"regexp"
	"slices"
	"strings"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/structs"
)

// PathOnRecord reports whether a path on a node is, or lies beneath, a target or a staging path that the records have.
func PathOnRecord(snap tables.Carrier, node, path string) bool {
	t := tables.Of(snap)
	n := t.Node(node)
	if n == nil {
		return false
	}
	covers := func(recorded string) bool { return recorded != "" && strings.HasPrefix(path+"/", recorded+"/") }
	for c := range t.ClaimsOnNode(n.Ref).All {
		if covers(c.TargetPath) {
			return true
		}
	}
	return slices.ContainsFunc(t.SitesOnNode(n.Ref), func(site *tables.Site) bool {
		return covers(site.StagingPath) || site.HasLeftMount(path)
	})
}

// madeUp splits a path that the store has made up into its root, its directory's name and, for a target, its generation.
var madeUp = regexp.MustCompile(`^(/.+)/(?:stage|mount)/(\w+-[0-9a-f]{28})(-\w+)?`)

// IdentifyMounts works out from their paths which registered volumes are mounted on a node. It returns a
// request for each target, and for each stage that has none. Nothing tells whose a target is, so
// the name of its directory stands in for the allocation's ID.
func IdentifyMounts(snap tables.Carrier, node string, paths []string) (mounts []structs.NodeRequest, unknown []string) {
	t := tables.Of(snap)
	n := t.Node(node)
	if n == nil || len(paths) == 0 {
		return nil, paths
	}
	byName := map[string]*structs.Volume{}
	for _, path := range paths {
		if parts := madeUp.FindStringSubmatch(path); parts != nil {
			byName[parts[2]] = nil
		}
	}
	for v := range t.Volumes().All {
		if instance := n.Instance(v.Spec.Plugin); instance != nil {
			name := tables.DirectoryName(v.Spec, instance.Spec.ExternalNodeID)
			if _, wanted := byName[name]; wanted {
				byName[name] = v.Spec
			}
		}
	}

	found := map[string]bool{}
	for _, path := range slices.Sorted(slices.Values(paths)) { // which puts a target before its stage
		parts := madeUp.FindStringSubmatch(path)
		if parts == nil || byName[parts[2]] == nil {
			unknown = append(unknown, path)
			continue
		}
		root, name, generation := parts[1], parts[2], parts[3]
		r := requestFor(byName[name], n)
		if generation == "" || t.Plugin(r.Plugin).Spec.Stage {
			r.StagingPath = root + "/stage/" + name
		}
		if generation != "" {
			r.Allocation, r.TargetPath = name+generation, path
		}
		if r.TargetPath != "" || !found[name] {
			mounts, found[name] = append(mounts, r), true
		}
	}
	return mounts, unknown
}

// requestFor describes a volume on a node. It takes the use that lets nobody else in.
func requestFor(v *structs.Volume, n *tables.Node) structs.NodeRequest {
	return structs.NodeRequest{Node: n.Ref.ID, Attachment: structs.Attachment{
		Volume: v.Key(), Plugin: v.Plugin, ExternalID: v.ExternalID, ExternalNodeID: n.Instance(v.Plugin).Spec.ExternalNodeID,
		Capability: structs.Capability{Mode: structs.SingleNodeSingleWriter}, FSType: v.FSType, Context: v.Context, SecretRef: v.SecretRef,
	}}
}
