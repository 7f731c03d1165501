package admin

import (
	"crypto/tls"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/fsm"
	"github.com/volclaim/volclaim/internal/admin/api"
	"github.com/volclaim/volclaim/internal/admin/report"
	"github.com/volclaim/volclaim/internal/server/authority"
	"github.com/volclaim/volclaim/internal/server/role"
	"github.com/volclaim/volclaim/internal/sim/storagesim"
	"github.com/volclaim/volclaim/structs"
)

// verdicts returns those of the cluster, the volume "db", and its last claim, and checks that the pages agree.
func (f *fixture) verdicts() []api.Verdict {
	f.t.Helper()
	s, v := read[api.Status](f, "v1/status"), read[api.Item[api.Volume]](f, "v1/volume?id=db").Item
	assert.Equal(f.t, s.Verdict.NeedsOperator(), !strings.Contains(f.get("./").Body.String(), "✓"))
	for _, link := range []string{"volumes", "volume?id=db"} {
		assert.Equal(f.t, v.Verdict.NeedsOperator(), strings.Contains(f.get(link).Body.String(), ">"+string(v.Verdict)+": "), link)
	}
	assert.Len(f.t, read[api.List[api.Claim]](f, "v1/claims?stuck_for=1ns").Items, s.UnderWay)
	return []api.Verdict{s.Verdict, v.Verdict, v.Claims[len(v.Claims)-1].Verdict}
}

func TestADeadNodeWithAMountedVolumeNeedsAttention(t *testing.T) {
	f := newFixture(t)
	f.mount("n1", "db", "queue")
	f.apply(structs.UpsertNode{ID: "n3", Down: true}, structs.UpsertController{Plugin: "disks", ID: "c0", Node: "n1", Healthy: true})
	require.Equal(t, []api.Verdict{api.Fine, api.Fine, api.Fine}, f.verdicts(), "an empty node may be off")

	f.apply(structs.UpsertNode{ID: "n1", Down: true})
	require.Equal(t, []api.Verdict{api.Attention, api.Attention, api.Attention}, f.verdicts())
	concern := read[api.Status](f, "v1/status").Attention[0]
	assert.Equal(t, []any{api.ConcernNodeDown, "n1", 2}, []any{concern.Kind, concern.Node, concern.VolumeCount})
	assert.Contains(t, f.get("metrics").Body.String(), `volclaim_attention{kind="node-down"} 1`)
	assert.False(t, read[api.Item[structs.PluginView]](f, "v1/plugin?id=disks").Item.Controllers[0].Healthy)
}

func TestWhatElseNeedsAttention(t *testing.T) {
	for kind, commands := range map[api.ConcernKind][]structs.Command{
		api.ConcernMaintenance:         {structs.StartMaintenance{Decision: structs.Decision{By: "ann", Why: "a drill"}}},
		api.ConcernControllerUnhealthy: {structs.UpsertController{Plugin: "disks", ID: "c1"}},
		api.ConcernPluginUnhealthy:     {structs.UpsertNodePlugin{Plugin: "disks", Node: "n2", ExternalNodeID: "i-n2"}},
	} {
		f := newFixture(t)
		f.mount("n1", "db")
		f.apply(commands...)
		s := read[api.Status](f, "v1/status")
		require.Len(t, s.Attention, 1, kind)
		assert.Equal(t, kind, s.Attention[0].Kind)
		assert.Equal(t, api.Attention, f.verdicts()[0], kind)
	}
}

func TestAWaitTurnsStuckEverywhereAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		f.mount("n1", "db", "queue")
		move := func(volume string) {
			f.apply(structs.Plan{Stop: []string{volume + "-1"}, Place: place(volume+"-2", "n2", volume).Place})
		}
		move("db")
		time.Sleep(4 * time.Minute)
		require.Equal(t, []api.Verdict{api.UnderWay, api.UnderWay, api.UnderWay}, f.verdicts())
		move("queue")
		time.Sleep(2 * time.Minute)
		require.Equal(t, []api.Verdict{api.Stuck, api.Stuck, api.Stuck}, f.verdicts())
		require.Equal(t, 1, read[api.Status](f, "v1/status").Stuck, "the younger claim is not stuck yet")
	})
}

func TestAGrowthThatTheNodeRefusesIsStuck(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		plugin := structs.Plugin{ID: "disks", Attach: true, Stage: true, Features: structs.PluginFeatures{Expand: true, NodeExpand: true}}
		f.storage.SetPlugin(plugin)
		f.apply(structs.UpsertPlugin(plugin))
		f.storage.Fail(storagesim.Fault{Tally: storagesim.Tally{Call: structs.CallNodeExpand}})
		f.mount("n1", "db")
		f.apply(structs.ExpandVolume{Volume: structs.VolumeKey{ID: "db"}, Bytes: 1 << 40, Decision: &structs.Decision{By: "ann", Why: "it is small", AsOf: f.index()}})
		time.Sleep(time.Minute)
		require.Equal(t, []api.Verdict{api.Stuck, api.Stuck, api.Fine}, f.verdicts())
		require.Equal(t, structs.CallNodeExpand, read[api.Status](f, "v1/status").Operations[0].Step)
	})
}

func TestACauseThatHasGoneSaysWhereItsClaimsAre(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		f.strand("n1", "db")
		cause := link(t, f.get("./"), "2 claims")
		f.storage.Fail(storagesim.Fault{Tally: storagesim.Tally{Call: structs.CallAttach}, How: storagesim.Partial})
		f.apply(structs.FenceNode{ID: "n1", Decision: structs.Decision{By: "ann", Why: "it is off"}})
		time.Sleep(time.Minute)
		require.Regexp(t, `(?s)db-2.*stuck: call-failing`, f.get(cause).Body.String())
		require.Equal(t, http.StatusNotFound, f.get("cause?id=unknown").Code)

		f.storage.Fail(storagesim.Fault{Tally: storagesim.Tally{Call: structs.CallDetach}})
		f.apply(structs.DeleteAllocation{ID: "db-2"})
		time.Sleep(time.Minute)
		require.Regexp(t, `(?s)unmount<span[^>]*>: skipped.*unstage<span[^>]*>: skipped`, f.get("volume?id=db").Body.String())
	})
}

// Each preview is held against what then happens.
func TestAPreviewNamesTheClaimsThatThenChange(t *testing.T) {
	remedies := []structs.Command{structs.FenceNode{ID: "n1"}, structs.ForceRelease{Volume: structs.VolumeKey{ID: "db"}, Node: "n1"}}
	for i := range 16 {
		attach, maintenance, ended, remedy := i&1 != 0, i&2 != 0, i&4 != 0, remedies[i/8]
		t.Run(fmt.Sprintf("attach=%t maintenance=%t ended=%t %T", attach, maintenance, ended, remedy), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f := newFixture(t)
				plugin := structs.Plugin{ID: "disks", Attach: attach}
				f.storage.SetPlugin(plugin)
				f.apply(structs.UpsertPlugin(plugin))
				f.mount("n3", "other")
				f.mount("n1", "db")
				f.storage.NodeFenced("n1")
				f.apply(structs.UpsertNode{ID: "n1", Down: true}, structs.Plan{Stop: []string{"db-1"}, Place: place("db-2", "n2", "db").Place})
				if ended {
					f.apply(structs.DeleteAllocation{ID: "db-1"})
				}
				send := func(c structs.Command) {
					decode[structs.Result](t, f.post("v1/commands", request(t, "a test", 0, c)), http.StatusOK)
				}
				if maintenance {
					send(structs.StartMaintenance{})
				}
				time.Sleep(time.Minute)

				preview := decode[api.Preview](t, f.post("v1/preview", request(t, "", 0, remedy)), http.StatusOK)
				var named []string
				for _, change := range preview.Changes {
					named = append(named, change.Claim.Allocation)
				}
				require.Equal(t, []string{"db-1", "db-2"}, named)
				require.Equal(t, maintenance, preview.InMaintenance)
				send(remedy)
				if maintenance {
					send(structs.EndMaintenance{})
				}
				f.waitMounted("db-2")
				require.Empty(t, read[api.List[api.Claim]](f, "v1/claims?allocation=db-1").Items)
			})
		})
	}
}

func TestAListGoesBackAPage(t *testing.T) {
	f := newIdleFixture(t)
	for i := range 250 {
		f.register(fmt.Sprintf("v%03d", i))
	}
	turn := func(from *httptest.ResponseRecorder, text string) *httptest.ResponseRecorder {
		return f.get("volumes" + link(t, from, text))
	}
	third := turn(turn(f.get("volumes?name=v"), "Next page"), "Next page")
	require.Contains(t, third.Body.String(), "default/v200")
	second := turn(third, "Previous page")
	require.Contains(t, second.Body.String(), "default/v100")
	require.Contains(t, turn(second, "Previous page").Body.String(), "default/v000")
}

func TestAMountWithAProblemIsStuck(t *testing.T) {
	f := newFixture(t)
	f.mount("n1", "db")
	claim := read[api.List[api.Claim]](f, "v1/claims").Items[0]
	f.apply(structs.SetMountProblem{Claim: claim.ClaimKey, TargetPath: claim.TargetPath, Problem: "it has turned read-only"})
	require.Equal(t, []api.Verdict{api.Stuck, api.Stuck, api.Stuck}, f.verdicts())
	require.Regexp(t, `(?s)in use<span[^>]*>: blocked.*turned read-only`, f.get("volume?id=db").Body.String())
}

func TestACertificateIsWarnedAboutWellAhead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const day = 24 * time.Hour
		ca, err := authority.New("test", 1000*day)
		require.NoError(t, err)
		cert, err := ca.Issue(role.Role{Kind: role.Server}, 365*day, "localhost")
		require.NoError(t, err)
		f, secure := newIdleFixture(t), authority.MutualTLS(cert, nil)
		f.serveWith(Config{WatchTLS: []*tls.Config{secure, nil, secure}})
		time.Sleep(334 * day)
		require.Equal(t, api.Fine, read[api.Status](f, "v1/status").Verdict)
		time.Sleep(2 * day)
		require.Equal(t, api.Attention, read[api.Status](f, "v1/status").Verdict)
		require.Contains(t, f.get("metrics").Body.String(), `volclaim_attention{kind="expiring-certificate"} 1`)
	})
}

func TestAnOpenRaiseIsNotedAndNeedsNobody(t *testing.T) {
	snap, err := fsm.New().Store().Snapshot()
	require.NoError(t, err)
	for level, notes := range map[int]int{structs.FormatLevel - 1: 1, structs.FormatLevel: 0} {
		raised, err := snap.Try(structs.RaiseFormat{Level: level})
		require.NoError(t, err)
		s, err := report.Status(raised, 1)
		require.NoError(t, err)
		require.Len(t, s.Notes, notes)
		require.Equal(t, api.Fine, s.Verdict)
	}
}
