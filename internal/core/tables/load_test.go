package tables

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/internal/core/db"
	"github.com/volclaim/volclaim/structs"
)

type allRows struct {
	Meta        Meta
	Plugins     []*Plugin
	Controllers []*Controller
	Nodes       []*Node
	Volumes     []*Volume
	Allocations []*Allocation
	Claims      []*Claim
	Sites       []*Site
	Resources   []*Resource
	Findings    []*Finding
	Deletions   []*Deletion
}

func load(rows allRows) (_ *Tables, hidden int) {
	var l Loader
	for _, c := range rows.Controllers {
		rows.Plugins[0].SnapshotControllers = append(rows.Plugins[0].SnapshotControllers, *c)
	}
	plugins.add(&l, rows.Plugins...)
	nodes.add(&l, rows.Nodes...)
	volumes.add(&l, rows.Volumes...)
	allocations.add(&l, rows.Allocations...)
	claims.add(&l, rows.Claims...)
	sites.add(&l, rows.Sites...)
	resources.add(&l, rows.Resources...)
	findings.add(&l, rows.Findings...)
	deletions.add(&l, rows.Deletions...)
	return l.Tables(rows.Meta)
}

func requireSame[R any](t *testing.T, want, got *Tables, indexes ...*db.Index[R]) {
	for i, ix := range indexes {
		require.NotEmpty(t, ix.Under(&want.view, nil).List(), "index %d", i)
		require.Equal(t, ix.Under(&want.view, nil).List(), ix.Under(&got.view, nil).List(), "index %d", i)
	}
}

// someRows has rows for every index, in no order.
func someRows() allRows {
	rows := allRows{Meta: Meta{Level: 2, Serial: 9}}
	for _, i := range rand.New(rand.NewPCG(1, 1)).Perm(40) {
		id, odd := fmt.Sprint(i), i%2 == 1
		node, v := NodeRef{ID: fmt.Sprint(i % 5), Incarnation: uint64(i % 3)}, volume(id, "disk-"+id)
		rows.Plugins = append(rows.Plugins, &Plugin{Spec: structs.Plugin{ID: id}})
		rows.Controllers = append(rows.Controllers, &Controller{Plugin: "p", ID: id, Node: node.ID, Healthy: odd})
		instances := []Instance{{Spec: structs.NodePlugin{Plugin: "p", ExternalNodeID: id}}}
		rows.Nodes = append(rows.Nodes, &Node{Ref: NodeRef{ID: id}, Instances: instances, Fence: new(FenceCall)})
		rows.Volumes = append(rows.Volumes, v)
		rows.Allocations = append(rows.Allocations, &Allocation{Spec: structs.Allocation{ID: id, Node: node.ID}})
		rows.Claims = append(rows.Claims, &Claim{Key: structs.ClaimKey{Allocation: id, Volume: v.Spec.Key(), Generation: uint64(i)}, Node: node})
		rows.Sites = append(rows.Sites, &Site{Node: node, Volume: new(*v.Spec), ExternalNodeID: node.ID, Unfinished: odd, Skipped: !odd})
		rows.Sites[0].Attach.Failure = new(Failure)
		rows.Resources = append(rows.Resources, &Resource{Key: ResourceKey{ID: id}, Source: ResourceKey{ID: "source"}, Ready: odd})
		rows.Findings = append(rows.Findings, &Finding{ExternalID: id, Node: node.ID})
		rows.Deletions = append(rows.Deletions, &Deletion{Slot: uint64(i)})
	}
	return rows
}

func putAll[R any](put func(from, to *R), rows []*R) {
	for _, row := range rows {
		put(nil, row)
	}
}

func TestLoadingGivesWhatPuttingEachRowGives(t *testing.T) {
	rows, tx := someRows(), New().Begin()
	putAll(tx.PutPlugin, rows.Plugins)
	putAll(tx.PutController, rows.Controllers)
	putAll(tx.PutNode, rows.Nodes)
	putAll(tx.PutVolume, rows.Volumes)
	putAll(tx.PutAllocation, rows.Allocations)
	putAll(tx.PutClaim, rows.Claims)
	putAll(tx.PutSite, rows.Sites)
	putAll(tx.PutResource, rows.Resources)
	putAll(tx.PutFinding, rows.Findings)
	putAll(tx.PutDeletion, rows.Deletions)
	want := tx.Commit()

	built, hidden := load(someRows())
	assert.Zero(t, hidden)
	assert.Equal(t, rows.Meta, built.Meta)
	assert.Equal(t, want.Counts, built.Counts)
	requireSame(t, want, built, plugins.Index)
	requireSame(t, want, built, controllers.Index, controllersByNode, healthyControllers)
	requireSame(t, want, built, nodes.Index, fencingNodes)
	requireSame(t, want, built, machines.Index)
	requireSame(t, want, built, volumes.Index, volumesByDisk)
	requireSame(t, want, built, allocations.Index, allocationsByNode)
	requireSame(t, want, built, claims.Index, claimsByVolume, claimsByNode, waitingClaims)
	requireSame(t, want, built, sites.Index, unfinishedSites, failingSites, leftoversByName)
	requireSame(t, want, built, siteGroups.Index)
	requireSame(t, want, built, resources.Index, resourcesBySource, unsettledCopies, unfinishedResources)
	requireSame(t, want, built, findings.Index, findingsByNode)
	requireSame(t, want, built, deletions.Index)

	later := built.Begin()
	later.PutVolume(nil, volume("later", "later"))
	assert.Len(t, later.Commit().Volumes().List(), len(rows.Volumes)+1)
}

func TestLoadingCountsOnlyTheRowsThatRepeatAPrimaryKey(t *testing.T) {
	_, hidden := load(allRows{Volumes: []*Volume{volume("a", "1"), volume("b", "1"), volume("c", "2"), volume("c", "3")}})
	assert.Equal(t, 1, hidden)
}

func TestALoadedSiteSharesOnlyAnEqualSpecification(t *testing.T) {
	v, older := volume("v", "d"), volume("v", "d").Spec
	older.FSType = "xfs"
	same, other := &Site{Volume: new(*v.Spec), ExternalNodeID: "a"}, &Site{Volume: older, ExternalNodeID: "b"}
	load(allRows{Volumes: []*Volume{v}, Sites: []*Site{same, other}})
	assert.Same(t, v.Spec, same.Volume)
	assert.Same(t, older, other.Volume)
}

// There are more values than are remembered, so many of them meet in one slot.
func TestSharingKeepsEveryValueAndJoinsEqualOnes(t *testing.T) {
	spec := func(i int) *structs.Volume {
		text := fmt.Sprint(i)
		return &structs.Volume{
			Namespace: text, Context: map[string]string{"k": text},
			Capabilities: []structs.Capability{{Mode: structs.AccessMode(text)}}, Topologies: []structs.Topology{{"zone": text}},
		}
	}
	for i := range 5000 {
		first, second := spec(i), spec(i)
		ShareVolume(first)
		ShareVolume(second)
		require.Equal(t, spec(i), second)
		require.Same(t, &first.Capabilities[0], &second.Capabilities[0])
		require.Same(t, &first.Topologies[0], &second.Topologies[0])
		require.Equal(t, reflect.ValueOf(first.Context).Pointer(), reflect.ValueOf(second.Context).Pointer())
	}
	for _, topology := range []structs.Topology{nil, {}, nil} {
		v := &structs.Volume{Topologies: []structs.Topology{topology}}
		ShareVolume(v)
		assert.Equal(t, topology, v.Topologies[0])
	}
}

func TestALargeValueIsNotRemembered(t *testing.T) {
	first := map[string]string{"k": strings.Repeat("x", maxShared)}
	assert.NotEqual(t, reflect.ValueOf(ShareMap(first)).Pointer(), reflect.ValueOf(ShareMap(maps.Clone(first))).Pointer())
}

// Sites come, go and pass from record to record, on machines that the records share.
func TestANodesSitesAreFoundOnAllOfItsMachines(t *testing.T) {
	random, tx := rand.New(rand.NewPCG(2, 2)), New().Begin()
	pick := func() string { return fmt.Sprint(random.IntN(3)) }
	for range 2000 {
		node := NodeRef{ID: pick(), Incarnation: random.Uint64N(2)}
		site := &Site{Node: node, ExternalNodeID: pick(), Volume: &structs.Volume{Plugin: pick(), ExternalID: pick()}}
		old, disk, before := tx.Site(site.Key()), site.Key().Disk(), tx.Save()
		switch {
		case old != nil && random.IntN(2) == 0:
			tx.PutSite(old, nil)
		case tx.SiteOnNode(node, disk) == nil:
			tx.PutSite(old, site)
			require.Same(t, site, tx.SiteOnNode(node, disk))
		}
		if random.IntN(10) == 0 {
			tx.Rollback(before)
			tx = tx.Commit().Begin()
		}

		want := slices.DeleteFunc(tx.Sites().List(), func(s *Site) bool { return s.Node.ID != node.ID })
		order := func(s *Site) key { return newKey().node(s.Node).disk(s.Key().Disk()) }
		slices.SortFunc(want, func(a, b *Site) int { return slices.Compare(order(a), order(b)) })
		require.True(t, slices.Equal(want, tx.SitesOnNodeID(node.ID)))
		want = slices.DeleteFunc(want, func(s *Site) bool { return s.Node != node })
		require.True(t, slices.Equal(want, tx.SitesOnNode(node)))
	}
	for _, site := range tx.Sites().List() {
		tx.PutSite(site, nil)
	}
	assert.Empty(t, siteGroups.Under(&tx.view, nil).List())
}
