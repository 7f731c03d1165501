package admin

import (
	"bufio"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim"
	"github.com/volclaim/volclaim/internal/admin/api"
	"github.com/volclaim/volclaim/internal/core/query"
	"github.com/volclaim/volclaim/internal/sim/storagesim"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

func TestAHandlerNeedsOneEngine(t *testing.T) {
	for _, cfg := range []Config{{}, {Server: new(volclaim.Server)}, {Server: new(volclaim.Server), Guest: newIdleFixture(t).guest}} {
		_, err := NewHandler(cfg)
		require.ErrorContains(t, err, "either an open Server or a Guest")
	}
}

func TestStatusGroupsByRootCauseOldestFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		f.mount("n2", "healthy")
		require.Equal(t, api.Fine, read[api.Status](f, "v1/status").Verdict)

		var many []string
		for i := range 100 {
			many = append(many, fmt.Sprint("v", i))
		}
		f.strand("n3", many...)
		time.Sleep(time.Minute)
		f.storage.Fail(storagesim.Fault{Tally: storagesim.Tally{Call: structs.CallDetach}})
		f.mount("n1", "a")
		f.mount("n2", "b")
		f.apply(structs.DeleteAllocation{ID: "a-1"}, structs.DeleteAllocation{ID: "b-1"})
		f.apply(structs.Plan{Stop: []string{"healthy-1"}, Place: place("healthy-2", "n1", "healthy").Place})
		time.Sleep(time.Minute)

		status := read[api.Status](f, "v1/status")
		var lines []string
		for _, c := range status.Causes {
			lines = append(lines, fmt.Sprint(c.Root.Obstacle, ": ", c.Claims, " on ", c.Volumes, " for ", status.Age(c.Since), " ", c.Stuck))
		}
		require.Equal(t, []string{
			`node-down: 200 on 100 for 2m0s true`,
			`call-failing: 2 on 2 for 1m0s true`,
			`claim: 1 on 1 for 1m0s false`,
		}, lines)
		require.Equal(t, 202, status.Stuck)
		require.Contains(t, status.Causes[0].Root.Message, "2m0s", "an idle cluster counts to the present")

		time.Sleep(5 * time.Minute)
		require.Equal(t, 203, read[api.Status](f, "v1/status").Stuck, "a wait that should have ended by itself is stuck too")

		metrics := f.get("metrics").Body.String()
		assert.Regexp(t, `\nvolclaim_oldest_blocked_claim_seconds 420(\.\d+)?\n`, metrics) // A write may linger for others to join it.
		assert.Contains(t, metrics, "\nvolclaim_blocked_claims{obstacle=\"node-down\"} 200\n")
		assert.Contains(t, metrics, "\nvolclaim_cut_off 0\n")
	})
}

func TestProvisioningThatFailsIsStuckWithNoClaim(t *testing.T) {
	f := newFixture(t)
	f.storage.Fail(storagesim.Fault{Tally: storagesim.Tally{Call: structs.CallCreate}, Message: "no room"})
	create := structs.CreateVolume{Volume: structs.Volume{ID: "new", Plugin: "disks"}}
	decode[structs.Result](t, f.post("v1/commands", request(t, "", 0, create)), http.StatusOK)
	f.wait(func(s *state.Snapshot) bool {
		v, _ := s.Volume(create.Volume.Key())
		return v.Provisioning.Blocker != nil && v.Provisioning.Blocker.Attempts > 0
	})
	require.Equal(t, api.Stuck, read[api.Status](f, "v1/status").Verdict)
	require.Contains(t, f.get("./").Body.String(), "no room")
}

func TestListsFilterAndPage(t *testing.T) {
	f := newFixture(t)
	f.mount("n1", "a", "b", "c")
	f.mount("n2", "d")
	var ids []string
	pages := 0
	for token := ""; pages == 0 || token != ""; pages++ {
		list := read[api.List[api.Volume]](f, "v1/volumes?node=n1&limit=2&page="+token)
		for _, v := range list.Items {
			ids = append(ids, v.ID)
		}
		token = list.Next
	}
	require.Equal(t, []string{"a", "b", "c"}, ids)
	require.Equal(t, 2, pages)

	for range 3 {
		f.register("old")
		f.apply(structs.Deregister{Volume: structs.VolumeKey{ID: "old"}, Decision: &structs.Decision{By: "x", Why: "y", AsOf: f.index()}})
	}
	first := read[api.List[structs.ForcedAction]](f, "v1/forced-actions?limit=2")
	rest := read[api.List[structs.ForcedAction]](f, "v1/forced-actions?limit=2&page="+first.Next)
	require.Len(t, rest.Items, 1)
	require.Less(t, rest.Items[0].Index, first.Items[1].Index)

	for link, want := range map[string]int{
		"claims": 4, "claims?name=b": 1, "claims?state=mounted": 4, "claims?state=past": 0, "volumes?name=c": 1, "claims?node=n2": 1, "claims?allocation=a-1": 1, "claims?stuck_for=1ns": 0, "allocations?job=job-d": 1,
		"volumes?namespace=other": 0, "volumes?plugin=disks": 4, "nodes": 3, "plugins": 1, "leftovers": 0, "snapshots": 0, "drift": 0,
		"forced-actions?id=old": 3, "forced-actions?node=n1": 0,
	} {
		items := read[api.List[json.RawMessage]](f, "v1/"+link).Items
		assert.NotNil(t, items, link)
		assert.Len(t, items, want, link)
	}
}

func TestBadReadsNameTheirCause(t *testing.T) {
	f := newIdleFixture(t)
	for link, want := range map[string]string{
		"volumes?nod=n1": `"nod" is not a parameter`, "volumes?node=a&node=b": "twice", "volumes?limit=1001": "at most 1000",
		"volumes?limit=-1": "whole number", "volumes?page=x": "token", "claims?stuck_for=5": "duration", "status?wait=1h": "at most 10m",
		"status?local=perhaps": "true or false", "volume": `"id" must name`, "status?%zz": "malformed", "search?kind=disk": "kinds",
	} {
		assert.Contains(t, refused(t, f.get("v1/"+link), http.StatusBadRequest, structs.ReasonInvalid).Message, want)
	}
	for _, link := range []string{"volume?id=x", "node?id=x", "plugin?id=x", "snapshot?id=x", "commands", "volume/x"} {
		refused(t, f.get("v1/"+link), http.StatusNotFound, api.ReasonNotFound)
	}
	refused(t, f.get("v1/members"), http.StatusNotImplemented, api.ReasonNoServer)
}

func TestSearchFindsAnyID(t *testing.T) {
	f := newFixture(t)
	f.mount("n1", "db-old", "db")
	f.strand("n3", "queue")
	f.storage.Fail(storagesim.Fault{Tally: storagesim.Tally{Call: structs.CallDetach}})
	f.apply(structs.DeleteNode{ID: "n3", Terminated: true})
	for text, want := range map[string]string{
		"db": "volume db", "+VOL-DB-OLD+": "volume db-old", "default/db": "volume db", "i-n2": "node n2", "c1": "plugin disks",
		"job-queue": "allocation queue-2", "queue-1": "allocation queue-1", "n3": "volume queue", "i-n3": "volume queue",
		"vol-q": "volume queue", "queue-&kind=allocation": "allocation queue-2",
	} {
		found := read[api.List[query.Match]](f, "v1/search?limit=1&q="+text).Items
		if assert.Len(t, found, 1, text) {
			assert.Equal(t, want, fmt.Sprint(found[0].Kind, " ", found[0].ID), text)
		}
	}
	require.Contains(t, read[api.List[query.Match]](f, "v1/search?q=que").Items, query.Match{Kind: query.KindAllocation, ID: "queue-1", Field: "ID", Value: "queue-1"})
	require.Empty(t, read[api.List[query.Match]](f, "v1/search?q=hush").Items)
}

func TestABlockingQueryWaitsForAChange(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newIdleFixture(t)
		before := read[api.List[api.Volume]](f, "v1/volumes")
		link := fmt.Sprint("v1/volumes?wait=30s&after=", before.Index)

		unchanged := read[api.List[api.Volume]](f, link)
		require.Equal(t, before.Index, unchanged.Index)
		require.Equal(t, 30*time.Second, unchanged.Time.Sub(before.Time))

		time.AfterFunc(time.Second, func() { f.register("db") })
		changed := read[api.List[api.Volume]](f, link)
		require.Len(t, changed.Items, 1)
		require.Equal(t, time.Second, changed.Time.Sub(unchanged.Time))
		synctest.Wait() // The read may see the write before its sender has the answer.
	})
}

func TestEventsAreStreamedAndResumed(t *testing.T) {
	f := newFixture(t)
	server := httptest.NewServer(f.handler)
	defer server.Close()
	follow := func(filter string) (next func() api.StreamLine, stop func()) {
		answer, err := server.Client().Get(server.URL + "/v1/events?" + filter)
		require.NoError(t, err)
		lines := json.NewDecoder(bufio.NewReader(answer.Body))
		return func() (line api.StreamLine) {
			require.NoError(t, lines.Decode(&line))
			return line
		}, func() { assert.NoError(t, answer.Body.Close()) }
	}

	f.mount("n1", "earlier")
	next, stop := follow("id=db")
	f.mount("n1", "other", "db")
	first := next()
	require.Equal(t, `claim of "db-1" on node "n1" is starting`, api.Happened(first.Event))
	stop()

	next, stop = follow(fmt.Sprint("after=", first.Index))
	defer stop()
	require.Equal(t, `claim of "db-1" on node "n1" is mounted`, api.Happened(next().Event))
	require.NoError(t, f.guest.Close())
	require.Equal(t, api.ReasonUnavailable, next().Error.Reason)
}

func TestAServerThatIsCutOffSaysSo(t *testing.T) {
	f := newIdleFixture(t)
	f.register("db")
	const banner = "cut off from the leader"
	require.NotContains(t, f.get("volumes").Body.String(), banner)

	f.cutOff.Store(true)
	refused(t, f.get("v1/volumes"), http.StatusServiceUnavailable, api.ReasonNotLeader)
	require.Len(t, read[api.List[api.Volume]](f, "v1/volumes?local=true").Items, 1)
	require.Contains(t, f.get("metrics").Body.String(), "\nvolclaim_cut_off 1\n")
	require.Equal(t, api.Unknown, read[api.Status](f, "v1/status?local=true").Verdict)
	require.NotContains(t, f.get("./").Body.String(), "✓")
	page := f.get("volumes").Body.String()
	require.Contains(t, page, "<title>This server cannot tell")
	require.Contains(t, page, banner)
	require.Contains(t, page, "default/db")
}
