package remote

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/cmd/volclaim/internal/cli"
	"github.com/volclaim/volclaim/cmd/volclaim/internal/cli/clitest"
	"github.com/volclaim/volclaim/internal/admin/action"
	"github.com/volclaim/volclaim/internal/admin/api"
	"github.com/volclaim/volclaim/structs"
)

var program = clitest.Of(Commands, Group)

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
	clitest.UseServer(t, server.URL)
	return requests
}

func TestAPrintedCommandSendsWhatItStandsFor(t *testing.T) {
	requests := recordCommands(t)
	const odd = "-it's $a \"b\"/\n\u202e"
	volume := structs.VolumeKey{Namespace: "-n s", ID: odd}
	other := structs.VolumeKey{Namespace: "default", ID: "-other"}
	for _, command := range []structs.Command{
		structs.FenceNode{ID: odd}, structs.FenceMachine{Node: "n", ExternalNodeID: odd}, structs.FenceMachine{Node: "n", ExternalNodeID: "i", Terminated: true},
		structs.DeleteNode{ID: "n"}, structs.DeleteNode{ID: "n", Terminated: true, Incarnation: 10}, structs.DrainNode{ID: "n"}, structs.DrainNode{ID: "n", Draining: true},
		structs.ForceRelease{Volume: volume}, structs.ForceRelease{Volume: volume, Node: odd, Detached: true}, structs.Repair{Volume: volume, Node: "n"},
		structs.DetachStray{Volume: volume, Node: "n"}, structs.DetachStray{Volume: volume, ExternalNodeID: "i"},
		structs.Pause(volume), structs.Resume(volume), structs.Deregister{Volume: volume}, structs.Deregister{Volume: volume, Force: &structs.Decision{}},
		structs.DeleteVolume{Volume: volume}, structs.DeleteVolume{Volume: volume, Registered: true, Gone: true},
		structs.DeleteSnapshot{Snapshot: structs.SnapshotKey(volume), Gone: true}, structs.StartMaintenance{}, structs.EndMaintenance{},
		structs.RenameVolume{Volume: volume, To: other}, structs.RenameVolume{Volume: volume, To: other, Swap: true}, structs.AllowCreate{Plugin: odd},
		structs.RollBackVolume{Volume: volume, Snapshot: structs.SnapshotKey(other)}, structs.RollBackVolume{Volume: volume, Snapshot: structs.SnapshotKey(volume), KeepAs: other},
		structs.AllowCreate{Volume: volume}, structs.EndMaintenance{NoOtherNodes: true}, structs.GiveUpMounts{Node: odd, Plugin: "p", ExternalID: odd},
		structs.SetAllocationStatus{ID: "a", Status: structs.AllocationComplete}, structs.RaiseFormat{Level: 2},
	} {
		a, known := action.Of(command)
		require.True(t, known, command)
		program.Printed(t, clitest.Pasted(t, a.Shell(7, "--dry-run"))...)
		request := <-requests
		assert.Equal(t, []structs.CommandJSON{{Command: command}}, request.Commands)
		assert.Equal(t, a.Vouch != "", request.AsOf == 7, command)
	}
}

func TestFlagsBecomeCommands(t *testing.T) {
	requests := recordCommands(t)
	file := clitest.File(t, []byte("\ufeff[{\"type\": \"CollectPlugins\",\r\n\"command\": {}}]\r\n"))
	for line, want := range map[string]structs.Command{
		"volume register prod/db --plugin p --external-id e --mode ReadOnlyMany --block --mount-flag a,b --topology zone=a,rack=1 --topology zone=b --context k=v=w": structs.Register{
			Namespace: "prod", ID: "db", Plugin: "p", ExternalID: "e", Capabilities: []structs.Capability{{Mode: structs.MultiNodeReaderOnly, Block: true}},
			MountFlags: structs.MountFlags{"a,b"}, Topologies: []structs.Topology{{"zone": "a", "rack": "1"}, {"zone": "b"}}, Context: map[string]string{"k": "v=w"},
		},
		"allocation place db-2 --node n2 --volume db --stop db-1 --read-only --owner 70:71": structs.Plan{Stop: []string{"db-1"}, Place: []structs.Placement{{
			Allocation: structs.Allocation{ID: "db-2", Node: "n2"}, Volumes: []structs.VolumeRequest{{Namespace: "default", ID: "db", ReadOnly: true, Owner: &structs.Owner{UID: 70, GID: 71}}},
		}}},
		"plugin settle-time p 45m": structs.SetSettleTime{Plugin: "p", SettleTime: 45 * time.Minute},
		"apply " + file:            structs.CollectPlugins{},
	} {
		program.Printed(t, append(strings.Fields(line), "--dry-run")...)
		assert.Equal(t, want, (<-requests).Commands[0].Command)
	}
	assert.Contains(t, program.Printed(t, "apply", file, "--dry-run"), "\n  collect plugins\n")
}

func TestBadArgumentsSendNothing(t *testing.T) {
	requests := recordCommands(t)
	for line, want := range map[string]string{
		"volume force-release db": "either --node or --all-nodes", "node fence n1 --machine=": "is empty", "status --address=": "is empty",
		"volume lst --json": `did you mean "list"`, "volume expand db --size 10XB": "not a size", "volume expand db --size 9999999PiB": "too large",
		"node fence n1 --as-of 0x10": "log index", "volume create db --plugin p --parameter hush": "KEY=VALUE", "node drain \xff": "not UTF-8",
		"allocation place a --node n --volume v --owner postgres": "--owner",
		"apply " + clitest.File(t, []byte("{}")):                  "not a list of commands", "events a b": "at most 1",
		"apply " + clitest.File(t, []byte("[\n{},\n]")): "line 3",
	} {
		_, message := program.Refused(t, strings.Fields(line)...)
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

func TestAFailureToConnectIsJSONToo(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }))
	defer server.Close()
	clitest.UseServer(t, server.URL)
	output, _ := program.Exited(t, cli.Failed, "status", "--json")
	require.Equal(t, api.ReasonUnreachable, clitest.Parsed[api.Error](t, output).Reason)
	output, _ = program.Refused(t, "status", "--json", "--token-file", filepath.Join(t.TempDir(), "missing"))
	require.Equal(t, structs.ReasonInvalid, clitest.Parsed[api.Error](t, output).Reason)
}

func TestAMisuseIsJSONToo(t *testing.T) {
	recordCommands(t)
	for _, line := range []string{
		"volume list --bogus --json", "volume create --json", "volume create db --json", "volume lst --json",
		"volume list --node a --node b --json", "cluster recover --json --dir " + t.TempDir(),
	} {
		output, _ := program.Refused(t, strings.Fields(line)...)
		assert.Equal(t, structs.ReasonInvalid, clitest.Parsed[api.Error](t, output).Reason, line)
	}
	output, _ := program.Refused(t, "volume", "explain", "--", "db", "--json")
	require.Empty(t, output)
}
