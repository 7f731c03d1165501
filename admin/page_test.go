package admin

import (
	"encoding/json"
	"fmt"
	"html"
	"net/http"
	"net/http/httptest"
	"net/url"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/fsm"
	"github.com/volclaim/volclaim/internal/admin/api"
	"github.com/volclaim/volclaim/internal/admin/report"
	"github.com/volclaim/volclaim/internal/sim/storagesim"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

var linkPattern = regexp.MustCompile(`(?:href|src|data-source)="([^"#]+)"`)

func linksOf(page string) (links []string) {
	for _, match := range linkPattern.FindAllStringSubmatch(page, -1) {
		links = append(links, html.UnescapeString(match[1]))
	}
	return links
}

// link returns where the first link with a text leads.
func link(t testing.TB, page *httptest.ResponseRecorder, text string) string {
	t.Helper()
	match := regexp.MustCompile(`href="([^"]+)"[^>]*>` + regexp.QuoteMeta(text)).FindStringSubmatch(page.Body.String())
	require.NotNil(t, match, "there is no link %q in\n%s", text, page.Body)
	return html.UnescapeString(match[1])
}

func (f *fixture) submit(action string, fields url.Values) *httptest.ResponseRecorder {
	r := httptest.NewRequest(http.MethodPost, "/"+action, strings.NewReader(fields.Encode()))
	r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	return f.do(r)
}

// The names here are hard on markup, on addresses and on the eye.
func TestEveryLinkLeadsToAPageWhereTextStaysText(t *testing.T) {
	const odd = `<i>"'&x=%/../` + "\u202e{{.}}"
	f := newFixture(t)
	f.addNodes("node"+odd, "fenced"+odd)
	f.strand("node"+odd, "volume"+odd, "..")
	f.strand("fenced"+odd, "moved")
	f.apply(structs.FenceNode{ID: "fenced" + odd, Decision: structs.Decision{By: odd, Why: odd}})
	f.waitMounted("moved-2")
	key := structs.SnapshotKey{ID: "snapshot" + odd}
	f.apply(structs.CreateSnapshot{Snapshot: key, Volume: structs.VolumeKey{ID: "moved"}, Parameters: map[string]string{"key": "hush"}})
	f.wait(func(s *state.Snapshot) bool {
		view, _ := s.VolumeSnapshot(key)
		return view.Status == structs.SnapshotReady
	})
	f.apply(structs.UpsertNodePlugin{Plugin: "disks", Node: "n3", ExternalNodeID: "i-n3", Problem: odd, Topology: structs.Topology{odd: odd}})
	f.apply(structs.StartMaintenance{Decision: structs.Decision{By: odd, Why: odd}})
	f.apply(structs.CreateVolume{Volume: structs.Volume{ID: "new" + odd, Plugin: "disks", SecretRef: "hush"}, Parameters: map[string]string{"key": "hush"}})

	for _, prefix := range []string{"/storage", "/storage/"} {
		mux := http.NewServeMux()
		mux.Handle("/storage/", http.StripPrefix(prefix, f.handler))
		queue := []string{"/storage/", "/storage/search?q=" + url.QueryEscape(odd)}
		seen, paths := map[string]bool{}, map[string]bool{}
		for ; len(queue) > 0; queue = queue[1:] {
			r, w := httptest.NewRequest(http.MethodGet, queue[0], nil), httptest.NewRecorder()
			mux.ServeHTTP(w, r)
			page := w.Body.String()
			require.Equal(t, http.StatusOK, w.Code, "%s\n%s", r.URL, page)
			paths[strings.TrimPrefix(r.URL.Path, "/storage/")] = true
			if !strings.HasPrefix(w.Header().Get("Content-Type"), "text/html") {
				continue
			}
			require.Contains(t, w.Header().Get("Content-Security-Policy"), "default-src 'none'")
			text := regexp.MustCompile(`<[^i>][^>]*>|<input[^>]*>`).ReplaceAllString(page, "")
			require.NotRegexp(t, "<i>|hush|ZgotmplZ", page, r.URL)
			require.NotContains(t, text, "\u202e", r.URL)
			for _, link := range linksOf(page) {
				target, err := r.URL.Parse(link)
				require.NoError(t, err)
				require.Empty(t, target.Host, "%s loads from another origin", r.URL)
				if !seen[target.String()] {
					seen[target.String()] = true
					queue = append(queue, target.String())
				}
			}
		}
		for name := range strings.FieldsSeq("cause drift volumes volume claims allocations snapshots leftovers nodes node plugins plugin servers history decide static/live.js") {
			assert.True(t, paths[name], "no link leads to %s", name)
		}
	}
	for name := range strings.FieldsSeq("status volumes volume?id=moved claims allocations nodes plugins leftovers snapshots drift forced-actions") {
		assert.NotContains(t, string(read[json.RawMessage](f, "v1/"+name)), "hush", name)
	}
}

func TestAnErrorThatRepeatsAMountFlagDoesNotShowIt(t *testing.T) {
	f := newFixture(t)
	f.storage.Fail(storagesim.Fault{Tally: storagesim.Tally{Call: structs.CallMount}, Message: "mount -o password=hush: bad option"})
	f.register("db")
	f.apply(place("db-1", "n1", "db"))
	f.wait(func(s *state.Snapshot) bool {
		view, _ := s.Volume(structs.VolumeKey{ID: "db"})
		return view.WriteClaims[0].Blocker != nil && view.WriteClaims[0].Blocker.LastError != ""
	})
	for _, address := range []string{"./", "volume?id=db", "v1/status", "v1/claims", "v1/volume?id=db"} {
		answer := f.get(address).Body.String()
		assert.Contains(t, answer, "bad option", address)
		assert.NotContains(t, answer, "hush", address)
	}
}

func TestAPrefixWithNoSlashGetsOne(t *testing.T) {
	w := httptest.NewRecorder()
	http.StripPrefix("/a/storage", newIdleFixture(t).handler).ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/a/storage", nil))
	require.Equal(t, "./storage/", w.Header().Get("Location"))
}

func TestTheFormAsksAndKeepsWhatWasTyped(t *testing.T) {
	f := newFixture(t)
	f.strand("n1", "db")
	form := link(t, f.get("./"), "Fence the node")
	page := f.get(form).Body.String()
	for _, want := range []string{"is switched off or cut off from storage", "db-2", "no longer waits for node-down", "history with your name, on-call"} {
		require.Contains(t, page, want)
	}
	require.Contains(t, f.get(link(t, f.get("node?id=n1"), "The machine is destroyed")).Body.String(), "history with your name")
	require.Contains(t, f.get(link(t, f.get("volume?id=db"), "Pause")).Body.String(), "server's log with your name")

	require.Contains(t, f.submit(form, url.Values{"why": {"it is off"}}).Body.String(), "Tick the box")
	require.Contains(t, f.submit(form, url.Values{"why": {" "}, "vouch": {"on"}}).Body.String(), "Say why")
	require.Contains(t, f.submit(form, url.Values{"why": {strings.Repeat("x", maxFormBytes)}}).Body.String(), "too large")

	f.apply(structs.UpsertNodePlugin{Plugin: "disks", Node: "n1", ExternalNodeID: "i-n1"}) // It comes back, but cannot unmount.
	f.apply(structs.UpsertNode{ID: "n1"})
	f.apply(structs.UpsertNode{ID: "n1", Down: true})
	filled := url.Values{"why": {"it is off"}, "vouch": {"on"}}
	stale := f.submit(form, filled)
	require.Equal(t, http.StatusConflict, stale.Code)
	require.Contains(t, stale.Body.String(), `value="it is off"`)
	require.Empty(t, read[api.List[structs.ForcedAction]](f, "v1/forced-actions").Items)

	again := html.UnescapeString(regexp.MustCompile(`formaction="([^"]+)"`).FindStringSubmatch(stale.Body.String())[1])
	require.Contains(t, f.submit(again, url.Values{"again": {""}, "why": {"it is off"}, "vouch": {"on"}}).Body.String(), `value="it is off"`)
	require.Empty(t, read[api.List[structs.ForcedAction]](f, "v1/forced-actions").Items, "looking again sends nothing")
	done := f.submit(again, filled)
	require.Equal(t, http.StatusSeeOther, done.Code)
	require.Contains(t, f.get(done.Header().Get("Location")).Body.String(), "The command was applied")
	f.waitMounted("db-2")
	timeline := f.get("volume?id=db").Body.String()
	require.Regexp(t, `(?s)db-2\S* on node \S+ is mounted.*Fence on node .*it is off.*db-1\S* on node \S+ is past`, timeline)
}

func TestALinkCannotSupplyTheDecision(t *testing.T) {
	f := newFixture(t)
	command := `{"type":"FenceNode","command":{"id":"n1","decision":{"by":"x","why":"from the link"}}}`
	require.Equal(t, http.StatusSeeOther, f.submit(decideURL(command, f.index()), url.Values{"why": {"typed"}, "vouch": {"on"}}).Code)
	require.Equal(t, "typed", read[api.List[structs.ForcedAction]](f, "v1/forced-actions").Items[0].Why)
	require.Equal(t, http.StatusBadRequest, f.submit(decideURL(`{"type":"Sync","command":{}}`, f.index()), nil).Code)
}

func TestAReadOnlyPageOffersOnlyTheCommand(t *testing.T) {
	f := newFixture(t)
	f.strand("n1", "db")
	f.serve(nil)
	page := f.get("./").Body.String()
	require.Contains(t, page, "volclaim node fence n1 --address=http://example.com ")
	require.Contains(t, f.get("node?id=n2").Body.String(), "volclaim node drain n2")
	require.NotContains(t, page, "decide?")
}

func TestSteps(t *testing.T) {
	empty, err := fsm.New().Store().Snapshot()
	require.NoError(t, err)
	full, blocked := structs.Plugin{Attach: true, Stage: true}, &structs.Blocker{Obstacle: structs.ObstacleNodeDown}
	for _, test := range []struct {
		claim  structs.ClaimView
		plugin structs.Plugin
		want   string
	}{
		{structs.ClaimView{State: structs.ClaimWaiting, Blocker: blocked}, full, "[{admit done} {start blocked} {attach ahead} {stage ahead} {mount ahead} {in use ahead}]"},
		{structs.ClaimView{State: structs.ClaimStarting, Step: structs.CallStage}, full, "[{admit done} {start done} {attach done} {stage current} {mount ahead} {in use ahead}]"},
		{structs.ClaimView{State: structs.ClaimMounted}, structs.Plugin{}, "[{admit done} {start done} {mount done} {in use done}]"},
		{structs.ClaimView{State: structs.ClaimStarting, Step: structs.CallDetach}, structs.Plugin{Attach: true}, "[{admit done} {start done} {detach current} {attach ahead} {mount ahead} {in use ahead}]"},
		{structs.ClaimView{State: structs.ClaimMounted, Leaving: true}, structs.Plugin{}, "[{stop current} {unmount ahead} {release ahead}]"},
		{structs.ClaimView{State: structs.ClaimPast, Step: structs.CallDetach, TargetPath: "/left"}, full, "[{stop done} {unmount skipped} {unstage skipped} {detach current} {release ahead}]"},
	} {
		claim := report.Claim(empty, test.claim)
		skipped := skippedSteps(empty, claim, []structs.LeftoverView{{Paths: []string{"/left"}}}, nil)
		assert.Equal(t, test.want, fmt.Sprint(stepsOf(claim, test.plugin, skipped)))
	}
}
