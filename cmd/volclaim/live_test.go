package main

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/internal/admin/action"
	"github.com/volclaim/volclaim/internal/admin/api"
	"github.com/volclaim/volclaim/internal/test/testlog"
	"github.com/volclaim/volclaim/structs"
)

// useServer points the live commands at a server of the test's, and away from the user's settings.
func useServer(t *testing.T, address string) {
	t.Setenv("VOLCLAIM_ADDR", address)
	t.Setenv("VOLCLAIM_OPERATOR", "on-call")
	t.Setenv("VOLCLAIM_TOKEN_FILE", "")
	t.Setenv("VOLCLAIM_CA_FILE", "")
}

// ongoing is a command that runs until the test ends, and must then succeed.
type ongoing struct{ testlog.Buffer }

func startOngoing(t *testing.T, args ...string) *ongoing {
	o, done := new(ongoing), make(chan int, 1)
	ctx, cancel := context.WithCancel(context.WithoutCancel(t.Context()))
	go func() { done <- execute(ctx, args, o, o) }()
	t.Cleanup(func() {
		cancel()
		assert.Zero(t, <-done, o.String())
	})
	return o
}

func (o *ongoing) await(t *testing.T, pattern string) (match string) {
	t.Helper()
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		match = regexp.MustCompile(pattern).FindString(o.String())
		assert.NotEmpty(t, match, o.String())
	}, 2*time.Minute, 20*time.Millisecond)
	return match
}

// pasted returns the arguments that a shell makes of a printed command.
func pasted(t *testing.T, line string) []string {
	if _, err := exec.LookPath("bash"); err != nil {
		t.Skip("needs bash")
	}
	out, err := exec.CommandContext(t.Context(), "bash", "-c", `volclaim() { printf '%s\0' "$@"; }; `+line).Output()
	require.NoError(t, err)
	return strings.Split(strings.TrimSuffix(string(out), "\x00"), "\x00")
}

func TestOperatingTheServedDemo(t *testing.T) {
	useServer(t, startOngoing(t, "demo", "--serve", "127.0.0.1:0").await(t, `http://127\.0\.0\.1:\d+`))
	remedy := func(prefix string) []string {
		line := regexp.MustCompile("volclaim " + prefix + ".*").FindString(printed(t, "status"))
		require.NotEmpty(t, line, prefix)
		return pasted(t, line)
	}
	backup := filepath.Join(t.TempDir(), "monday")

	t.Run("reading", func(t *testing.T) {
		output, _ := exited(t, exitFailed, "status", "--check")
		require.Contains(t, output, `STUCK: Node "n3" is down (6 claims on 3 volumes`)
		require.Contains(t, output, "Times count to ")
		for line, want := range map[string]string{
			"volume list --node n3": `shop/queue +active +2 +disks +vol-\w+ +- +node-down`, "volume explain shop/queue": `volclaim node fence n3 --as-of=\d+\n`,
			"claim list --stuck-for 1ms": `analytics-2 +n6 +waiting .* call-failing`, "claim explain queue-2": `waits for claim(?s:.*)waits for node-down`,
			"node list": `n3 +down`, "node explain n3": `node "n3": down for .*, 3 claims`, "allocation list --job queue": `queue-2 +shop +queue +n6`,
			"plugin list": `disks +1 of 1 +5 of 6`, "drift": `volclaim volume detach-stray shop/media`, "cluster members": `s3 .* healthy`,
		} {
			args := strings.Fields(line)
			assert.Regexp(t, want, printed(t, args...))
			assert.NotZero(t, parsed[api.AsOf](t, printed(t, append(args, "--json")...)).Index, line)
		}
		output, message := exited(t, exitFailed, "volume", "explain", "queue", "--json")
		require.Equal(t, api.ReasonNotFound, parsed[api.Error](t, output).Reason)
		require.Contains(t, message, `no volume "default/queue"; did you mean "shop/queue"?`)

		completed, _ := exited(t, 0, "__complete", "volume", "explain", "shop/q")
		require.Equal(t, "shop/queue\n:4\n", completed)
	})

	t.Run("backup", func(t *testing.T) {
		require.Contains(t, printed(t, "backup", backup), "6 nodes")
		require.Contains(t, printed(t, "explain", backup, "shop/queue"), "node-down")
		_, message := refused(t, "backup", backup)
		require.Contains(t, message, "needs a new file")
	})

	t.Run("a dangerous command asks", func(t *testing.T) {
		fence := remedy("node fence")
		for _, input := range []string{"", "\nyes\n", "it is off\ny\n", "it is off\n"} {
			giveInput(t, []byte(input))
			_, message := exited(t, exitFailed, fence...)
			require.Regexp(t, `(?s)affects 6 claims.*"queue-2".*You vouch for this.*nothing was changed`, message)
		}
		refused(t, append(fence, "--yes")...)
		require.Equal(t, 6, parsed[api.Preview](t, printed(t, append(fence, "--dry-run", "--json")...)).Affected)
		require.Empty(t, parsed[api.List[structs.ForcedAction]](t, printed(t, "forced-actions", "--json")).Items)

		index := parsed[api.AsOf](t, printed(t, "status", "--json")).Index
		events := startOngoing(t, "events", "shop/queue", fmt.Sprint("--after=", index))
		giveInput(t, []byte("it is off\r\nyes\r\n"))
		exited(t, 0, fence...)
		events.await(t, `claim of "queue-2" on node "n6" is mounted`)
		require.Regexp(t, `fence +- +n3 +on-call +it is off`, printed(t, "forced-actions"))
		require.Contains(t, printed(t, "leftovers"), "volclaim node terminate n3 --incarnation=")
	})

	t.Run("the other remedies work", func(t *testing.T) {
		printed(t, append(remedy("volume force-release shop/analytics"), "--yes", "--why=by hand")...)
		printed(t, append(remedy("volume detach-stray"), "--yes", "--why=unused")...)
		require.EventuallyWithT(t, func(c *assert.CollectT) {
			assert.Contains(c, printed(t, "claim", "explain", "analytics-2"), ": mounted")
			assert.Zero(c, parsed[api.Status](t, printed(t, "status", "--json")).DriftCount)
		}, time.Minute, 50*time.Millisecond)
		printed(t, "status", "--check")
	})

	t.Run("provisioning waits for storage", func(t *testing.T) {
		for _, step := range [][2]string{
			{"volume create db --plugin disks --size 1GiB", `volume "default/db" is ready, with 1 GiB`},
			{"volume expand db --size 1.5Gi", "with 1.5 GiB"},
			{"snapshot create monday --volume db", `snapshot "default/monday" is ready`},
			{"volume create copy --plugin disks --from-snapshot monday", "with 1.5 GiB"},
			{"volume create later --plugin disks --on-first-claim", "on its first claim"},
			{"snapshot list", "default/monday"},
			{"snapshot delete monday --yes --why old", "is gone"},
			{"volume delete db --yes --why old", "is gone"},
		} {
			require.Contains(t, printed(t, strings.Fields(step[0])...), step[1])
		}
	})

	t.Run("restore", func(t *testing.T) {
		whole, err := os.ReadFile(backup)
		require.NoError(t, err)
		_, message := refused(t, "restore", sourceFile(t, whole[:len(whole)/2]), "--yes", "--why=drill")
		require.Contains(t, message, "not a whole backup")
		printed(t, "restore", backup, "--yes", "--why=drill")
		require.Regexp(t, `In maintenance for \w+, by "on-call": "drill"`, printed(t, "status"))
		require.NotContains(t, printed(t, "volume", "list"), "default/copy")
	})
}

// recordCommands serves a stand-in that keeps the last request, and answers that nothing would change.
func recordCommands(t *testing.T) <-chan api.Request {
	requests := make(chan api.Request, 1)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var request api.Request
		assert.NoError(t, json.NewDecoder(r.Body).Decode(&request))
		requests <- request
		api.Write(w, http.StatusOK, api.Preview{})
	}))
	t.Cleanup(server.Close)
	useServer(t, server.URL)
	return requests
}

func TestAPrintedCommandSendsWhatItStandsFor(t *testing.T) {
	requests := recordCommands(t)
	const odd = "-it's $a \"b\"/\n\u202e"
	volume := structs.VolumeKey{Namespace: "-n s", ID: odd}
	for _, command := range []structs.Command{
		structs.FenceNode{ID: odd}, structs.FenceMachine{Node: "n", ExternalNodeID: odd}, structs.FenceMachine{Node: "n", ExternalNodeID: "i", Terminated: true},
		structs.DeleteNode{ID: "n"}, structs.DeleteNode{ID: "n", Terminated: true, Incarnation: 10}, structs.DrainNode{ID: "n"}, structs.DrainNode{ID: "n", Draining: true},
		structs.ForceRelease{Volume: volume}, structs.ForceRelease{Volume: volume, Node: odd, Detached: true}, structs.Repair{Volume: volume, Node: "n"},
		structs.DetachStray{Volume: volume, Node: "n"}, structs.DetachStray{Volume: volume, ExternalNodeID: "i"},
		structs.Pause(volume), structs.Resume(volume), structs.Deregister{Volume: volume}, structs.Deregister{Volume: volume, Force: &structs.Decision{}},
		structs.DeleteVolume{Volume: volume}, structs.DeleteVolume{Volume: volume, Registered: true, Gone: true},
		structs.DeleteSnapshot{Snapshot: structs.SnapshotKey(volume), Gone: true}, structs.StartMaintenance{}, structs.EndMaintenance{},
		structs.SetAllocationStatus{ID: "a", Status: structs.AllocationComplete}, structs.RaiseFormat{Level: 2},
	} {
		a, known := action.Of(command)
		require.True(t, known, command)
		printed(t, pasted(t, a.Shell(7, "--dry-run"))...)
		request := <-requests
		assert.Equal(t, []structs.CommandJSON{{Command: command}}, request.Commands)
		assert.Equal(t, a.Vouch != "", request.AsOf == 7, command)
	}
}

func TestFlagsBecomeCommands(t *testing.T) {
	requests := recordCommands(t)
	file := sourceFile(t, []byte("\ufeff[{\"type\": \"CollectPlugins\",\r\n\"command\": {}}]\r\n"))
	for line, want := range map[string]structs.Command{
		"volume register prod/db --plugin p --external-id e --mode ReadOnlyMany --block --mount-flag a,b --topology zone=a,rack=1 --topology zone=b --context k=v=w": structs.Register{
			Namespace: "prod", ID: "db", Plugin: "p", ExternalID: "e", Capabilities: []structs.Capability{{Mode: structs.MultiNodeReaderOnly, Block: true}},
			MountFlags: structs.MountFlags{"a,b"}, Topologies: []structs.Topology{{"zone": "a", "rack": "1"}, {"zone": "b"}}, Context: map[string]string{"k": "v=w"},
		},
		"allocation place db-2 --node n2 --volume db --stop db-1 --read-only": structs.Plan{Stop: []string{"db-1"}, Place: []structs.Placement{{
			Allocation: structs.Allocation{ID: "db-2", Node: "n2"}, Volumes: []structs.VolumeRequest{{Namespace: "default", ID: "db", ReadOnly: true}},
		}}},
		"plugin settle-time p 45m": structs.SetSettleTime{Plugin: "p", SettleTime: 45 * time.Minute},
		"apply " + file:            structs.CollectPlugins{},
	} {
		printed(t, append(strings.Fields(line), "--dry-run")...)
		assert.Equal(t, want, (<-requests).Commands[0].Command)
	}
	assert.Contains(t, printed(t, "apply", file, "--dry-run"), "\n  collect plugins\n")
}

func TestBadArgumentsSendNothing(t *testing.T) {
	requests := recordCommands(t)
	for line, want := range map[string]string{
		"volume force-release db": "either --node or --all-nodes", "node fence n1 --machine=": "is empty", "status --address=": "is empty",
		"volume lst --json": `did you mean "list"`, "volume expand db --size 10XB": "not a size", "volume expand db --size 9999999PiB": "too large",
		"node fence n1 --as-of 0x10": "log index", "volume create db --plugin p --parameter hush": "KEY=VALUE", "node drain \xff": "not UTF-8",
		"apply " + sourceFile(t, []byte("{}")): "not a list of commands", "events a b": "at most 1",
		"apply " + sourceFile(t, []byte("[\n{},\n]")): "line 3",
	} {
		_, message := refused(t, strings.Fields(line)...)
		assert.Contains(t, message, want)
		assert.Empty(t, requests)
	}
}

func TestParseSize(t *testing.T) {
	for text, want := range map[string]int64{"010": 10, "1kb": 1000, "500MB": 500e6, "1G": 1e9, "1Gi": 1 << 30, "1.5 GiB": 3 << 29, "7B": 7} {
		size, err := parseSize(text)
		require.NoError(t, err)
		assert.Equal(t, want, size, text)
	}
}

func TestProgressOfUnknownLengthStaysOnOneLine(t *testing.T) {
	var terminal strings.Builder
	now := time.Now()
	bar := startProgressBar(&terminal, func() time.Time { return now })
	bar.say("too early to be seen")
	now = now.Add(time.Second)
	bar.say("a\nb" + strings.Repeat("x", 200))
	bar.clear()
	require.Equal(t, `a\u000ab`+strings.Repeat("x", 71)+"\r"+strings.Repeat(" ", 79)+"\r", terminal.String())
}

func TestVersionAndCompletion(t *testing.T) {
	require.Contains(t, printed(t, "version"), fmt.Sprint("format level ", structs.FormatLevel))
	require.Equal(t, version(), parsed[struct{ Version string }](t, printed(t, "version", "--json")).Version)
	require.Contains(t, printed(t, "completion", "bash"), "__start_volclaim")
}
