package admin

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim"
	"github.com/volclaim/volclaim/fsm"
	"github.com/volclaim/volclaim/internal/admin/api"
	"github.com/volclaim/volclaim/structs"
)

func (f *fixture) index() uint64 { return read[api.Status](f, "v1/status").Index }

func TestARemedyIsPreviewedAppliedAndRecorded(t *testing.T) {
	f := newFixture(t)
	f.mount("n1", "running")
	f.mount("n2", "elsewhere")
	f.strand("n1", "db")
	status := read[api.Status](f, "v1/status")
	fence := structs.FenceNode{ID: "n1", Decision: structs.Decision{By: "someone else"}}

	preview := decode[api.Preview](t, f.post("v1/preview", request(t, "", status.Index, fence)), http.StatusOK)
	var changes []string
	for _, change := range preview.Changes {
		changes = append(changes, change.Claim.Allocation+" "+change.Summary)
	}
	require.Equal(t, []string{
		"running-1 loses the volume, and goes on to detach",
		"db-1 no longer waits for node-down, and goes on to detach",
		"db-2 no longer waits for node-down",
	}, changes)
	require.Equal(t, 1, preview.InUse)
	require.Equal(t, 2, read[api.Status](f, "v1/status").Stuck, "a preview changes nothing")

	decode[structs.Result](t, f.post("v1/commands", request(t, "powered off", status.Index, fence)), http.StatusOK)
	f.waitMounted("db-2")
	record := read[api.List[structs.ForcedAction]](f, "v1/forced-actions").Items[0]
	require.Equal(t, []string{"on-call", "powered off"}, []string{record.By, record.Why})
}

func TestAPreviewShowsClaimsThatComeAndGo(t *testing.T) {
	f := newFixture(t)
	f.strand("n1", "db")
	f.register("new")
	for summary, command := range map[string]structs.Command{
		"is released":                        structs.DeleteAllocation{ID: "db-2"},
		"is admitted, and goes on to attach": place("a-first", "n2", "new"),
	} {
		preview := decode[api.Preview](t, f.post("v1/preview", request(t, "", 0, command)), http.StatusOK)
		require.Equal(t, 1, preview.Affected)
		require.Equal(t, summary, preview.Changes[0].Summary)
	}
}

func TestAStaleDecisionIsRefused(t *testing.T) {
	f := newFixture(t)
	f.mount("n1", "db")
	lookedAt := f.apply(structs.UpsertNode{ID: "n1", Down: true})
	f.apply(structs.UpsertNode{ID: "n1"})
	f.apply(structs.UpsertNode{ID: "n1", Down: true})
	for _, command := range []structs.Command{
		structs.FenceNode{ID: "n1"},
		structs.ForceRelease{Volume: structs.VolumeKey{ID: "db"}, Node: "n1"},
		structs.DeleteNode{ID: "n1", Terminated: true},
	} {
		for _, path := range []string{"v1/preview", "v1/commands"} {
			refused(t, f.post(path, request(t, "it is off", lookedAt, command)), http.StatusConflict, structs.ReasonStale)
		}
	}
}

func TestATerminationGoesOnRecord(t *testing.T) {
	f := newFixture(t)
	f.mount("n1", "db")
	f.apply(structs.UpsertNode{ID: "n1", Down: true})
	terminate := structs.DeleteNode{ID: "n1", Terminated: true}
	refused(t, f.post("v1/commands", request(t, "", 0, terminate)), http.StatusBadRequest, structs.ReasonInvalid)
	require.Equal(t, http.StatusOK, f.post("v1/commands", request(t, "it burnt down", 0, terminate)).Code)

	refused(t, f.get("v1/node?id=n1"), http.StatusNotFound, api.ReasonNotFound)
	require.Contains(t, f.get("v1/forced-actions").Body.String(), "it burnt down")
}

func TestAChangeFromAnotherSiteIsRefused(t *testing.T) {
	f := newIdleFixture(t)
	f.register("db")
	before := f.index()
	for _, path := range []string{"v1/commands", decideURL(`{"type":"Pause","command":{"id":"db"}}`, before)} {
		for name, value := range map[string]string{"Sec-Fetch-Site": "cross-site", "Origin": "https://other.test"} {
			r := httptest.NewRequest(http.MethodPost, "/"+path, strings.NewReader(request(t, "", 0, structs.Pause{ID: "db"})))
			r.Header.Set(name, value)
			refused(t, f.do(r), http.StatusForbidden, api.ReasonForbidden)
		}
	}
	require.Equal(t, before, f.index())
}

func TestBadCommandsKeepTheirReason(t *testing.T) {
	f := newIdleFixture(t)
	before := f.index()
	for body, want := range map[string]string{
		``: "not a request", `{}`: `no "commands"`, `{"comands":[]}`: "comands", `{"commands":[null]}`: "",
		`{"commands":[{"type":"Checkpoint"}]}`:                                "not a type of command",
		request(t, "", 0, structs.FenceNode{ID: "n1"}):                        "Why is empty",
		request(t, "", 0, structs.CollectPlugins{}) + "}":                     "goes on after",
		request(t, strings.Repeat("x", 5000), 0, structs.CollectPlugins{}):    "longer than",
		request(t, "x", before+100, structs.FenceNode{ID: "n1"}):              "ahead of the log",
		`{"commands":[{"type":"Register","command":{"mount_flags":"hush"}}]}`: "mount_flags",
	} {
		message := refused(t, f.post("v1/commands", body), http.StatusBadRequest, structs.ReasonInvalid).Message
		assert.Contains(t, message, want)
		assert.NotContains(t, message, "hush")
	}
	require.Len(t, refused(t, f.post("v1/commands", request(t, "", 0, structs.Repair{})), http.StatusBadRequest, structs.ReasonInvalid).Faults, 2)
	refused(t, f.post("v1/commands", request(t, "", 0, place("a", "n1", "none"))), http.StatusConflict, structs.ReasonVolumeNotFound)
	refused(t, f.post("v1/commands", strings.Repeat(" ", api.MaxRequestBytes+1)), http.StatusRequestEntityTooLarge, api.ReasonTooLarge)
	require.Empty(t, read[api.List[structs.ForcedAction]](f, "v1/forced-actions").Items)
}

func TestABackupIsRestoredIntoMaintenance(t *testing.T) {
	f := newIdleFixture(t)
	f.register("db")
	backup := f.get("v1/backup").Body.String()
	snap, err := fsm.ReadSnapshot(strings.NewReader(backup))
	require.NoError(t, err)
	view, _ := snap.Volume(structs.VolumeKey{ID: "db"})
	require.Equal(t, structs.MountFlags{"password=hush"}, view.Volume.MountFlags)
	refused(t, f.post("v1/restore?why=x", backup), http.StatusNotImplemented, api.ReasonNoServer)

	server, err := volclaim.Open(volclaim.ServerConfig{Dir: t.TempDir(), ID: "s1", Config: volclaim.Config{Logger: quiet}})
	require.NoError(t, err)
	defer func() { assert.NoError(t, server.Close()) }()
	require.NoError(t, server.WaitReady(t.Context()))
	f.handler, err = NewHandler(Config{Server: server, Authorize: asAdmin, Logger: quiet})
	require.NoError(t, err)
	member := read[api.List[api.Member]](f, "v1/members").Items[0]
	require.Equal(t, "s1 leader true true", fmt.Sprint(member.ID, " ", member.Role(), " ", member.Self, member.Live))

	refused(t, f.post("v1/restore", backup), http.StatusBadRequest, structs.ReasonInvalid)
	refused(t, f.post("v1/restore?why=x", backup[:len(backup)-1]), http.StatusBadRequest, structs.ReasonInvalid)
	require.Empty(t, read[api.List[api.Volume]](f, "v1/volumes").Items)

	decode[api.AsOf](t, f.post("v1/restore?why=drill", backup), http.StatusOK)
	require.Len(t, read[api.List[api.Volume]](f, "v1/volumes").Items, 1)
	maintenance := read[api.Status](f, "v1/status").Maintenance
	require.Equal(t, []string{"on-call", "drill"}, []string{maintenance.By, maintenance.Why})
	refused(t, f.get("v1/events?after=1"), http.StatusGone, api.ReasonGap)

	// The list of what is open shrinks, and the page offers only the next step.
	apply := func(c structs.Command) {
		decode[structs.Result](t, f.post("v1/commands", request(t, "a drill", 0, c)), http.StatusOK)
	}
	press := func(button string) {
		w := f.submit(link(t, f.get("./"), button), url.Values{"why": {"a drill"}, "vouch": {"on"}})
		require.Equal(t, http.StatusSeeOther, w.Code, w.Body.String())
	}
	open := func() api.Concern { return read[api.Status](f, "v1/status").Attention[0] }
	require.Len(t, open().Remedies, 3)
	require.Contains(t, f.get("./").Body.String(), ">Fence node &#34;n2&#34;")
	refused(t, f.post("v1/commands", request(t, "a drill", 0, structs.EndMaintenance{})), http.StatusConflict, structs.ReasonUnaccounted)
	apply(structs.ReportMounts{Node: "n1", AsOf: f.index()})
	apply(structs.ReportMounts{Node: "n2", AsOf: f.index(), Mounts: []structs.ReportedMount{{
		Allocation: "late", Volume: structs.Volume{ID: "db", Plugin: "disks", ExternalID: "vol-db"}, ExternalNodeID: "i-n2",
		Capability: structs.Capability{Mode: structs.SingleNodeWriter}, TargetPath: "/mnt/late",
	}}})
	require.Equal(t, []structs.Remedy{{Action: structs.ActionFence, Node: "n3"}}, open().Remedies)
	require.Contains(t, f.get("node?id=n2").Body.String(), "Give it up")
	press("Fence the node")
	require.Empty(t, open().Remedies)
	press("Give it up")
	press("There are no other nodes")
	require.Nil(t, read[api.Status](f, "v1/status").Maintenance)
}

func TestADeregistrationIsADecision(t *testing.T) {
	f := newIdleFixture(t)
	f.register("db")
	deregister, lookedAt := structs.Deregister{Volume: structs.VolumeKey{ID: "db"}}, f.index()
	decode[structs.Result](t, f.post("v1/commands", request(t, "", lookedAt, deregister)), http.StatusOK)
	record := read[api.List[structs.ForcedAction]](f, "v1/forced-actions").Items[0]
	require.Equal(t, []string{string(structs.ActionDeregister), "on-call"}, []string{string(record.Action), record.By})

	f.register("db")
	refused(t, f.post("v1/commands", request(t, "", lookedAt, deregister)), http.StatusConflict, structs.ReasonStale)
}

func TestTheFormSaysWhenNothingChanged(t *testing.T) {
	f := newIdleFixture(t)
	f.apply(structs.UpsertNode{ID: "n1", Down: true})
	form := link(t, f.get("node?id=n1"), "Fence the node")
	for _, want := range []string{"<strong>Done.", "<strong>Nothing changed."} {
		sent := f.submit(form, url.Values{"why": {"it is off"}, "vouch": {"on"}})
		require.Contains(t, f.get(sent.Header().Get("Location")).Body.String(), want)
	}
}
