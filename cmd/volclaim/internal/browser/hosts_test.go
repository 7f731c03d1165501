package browser

import (
	"context"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim"
	"github.com/volclaim/volclaim/admin"
	"github.com/volclaim/volclaim/cmd/volclaim/internal/cli/clitest"
	"github.com/volclaim/volclaim/cmd/volclaim/internal/daemon"
	"github.com/volclaim/volclaim/cmd/volclaim/internal/live"
	"github.com/volclaim/volclaim/fsm"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

func (b *browser) signIn(name, token string) {
	b.t.Helper()
	b.waitFor(`Sign in\s(?s:.*)Your name`)
	eval[string](b, `document.getElementById("name").value = ""`)
	b.click("//input[@name='name']")
	b.press(name + keyTab + token + keyEnter)
}

func TestARealServerWithAnAgentOverHTTPS(t *testing.T) {
	b, program := startBrowser(t), clitest.Of(daemon.Commands)
	t.Chdir(t.TempDir())
	program.Printed(t, "cert", "server", "127.0.0.1")
	program.Printed(t, "cert", "node", "n1")
	const own = "certs/server-127.0.0.1.pem"
	server := program.Start(t, "server", "--dir=s1", "--agents=127.0.0.1:0", "--http=127.0.0.1:0",
		"--tls-ca=certs/ca.pem", "--tls-cert="+own, "--http-cert="+own)
	url := server.Await(t, `https://\S+`)
	token, err := live.ReadToken("s1/operator.token")
	require.NoError(t, err)

	b.open(url)
	b.signIn("ann", "not the token")
	b.waitFor(`That is not this server's token`)
	b.signIn("ann", token)
	b.waitFor(`No node has joined yet(?s:.*)volclaim agent`)

	agents := strings.TrimPrefix(server.Await(t, `agents at [^,]+`), "agents at ")
	program.Start(t, "agent", "--dir=n1", "--server="+agents, "--tls-ca=certs/ca.pem", "--tls-cert=certs/node-n1.pem")
	b.waitFor(`1 of 1\s+nodes ready`)
	b.open(url + "/node?id=n1")
	b.waitFor(`This node has no plugin`)

	// The sign-in lapses while a form is being filled in.
	b.click(linkTo("Servers"))
	b.click(linkTo("Start maintenance"))
	b.click("//input[@name='vouch']")
	b.press(keyTab + `a "new" switch`)
	require.NoError(t, b.send(http.MethodDelete, "/cookie", object{}, new(any)))
	b.waitFor(`You are no longer signed in`)
	b.press(keyEnter)
	b.signIn("bob", token)
	b.click("//input[@name='vouch']")
	b.press(keyTab + keyEnter)
	b.waitFor(`bob: “a "new" switch”(?s:.*)The command was applied`)
	call[any](b, "/refresh", object{})
	require.NotContains(t, eval[string](b, "document.body.innerText"), "The command was applied")

	b.click("//button[.='Sign out']")
	b.waitFor(`Sign in\s(?s:.*)Your name`)
}

// startGuest returns a guest on a log in memory, with one node. It reaches no leader while cutOff is set.
func startGuest(t *testing.T, cutOff *atomic.Bool) *volclaim.Guest {
	machine := fsm.New()
	var mu sync.Mutex
	var index uint64
	guest, err := volclaim.NewGuest(volclaim.GuestConfig{
		FSM: machine,
		Barrier: func(context.Context) error {
			if cutOff.Load() {
				return volclaim.ErrNotLeader
			}
			return nil
		},
		Propose: func(_ context.Context, entry []byte) ([]state.Outcome, error) {
			mu.Lock()
			defer mu.Unlock()
			index++
			return machine.ApplyAt(index, entry)
		},
	})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, guest.Close()) })
	_, err = guest.Apply(t.Context(), structs.RaiseFormat{Level: structs.FormatLevel})
	require.NoError(t, err)
	_, err = guest.Apply(t.Context(), structs.UpsertNode{ID: "n1"})
	require.NoError(t, err)
	return guest
}

func TestAGuestUnderAPrefix(t *testing.T) {
	const token = "0123456789abcdef"
	b, guest, mux := startBrowser(t), startGuest(t, new(atomic.Bool)), http.NewServeMux()
	for prefix, cfg := range map[string]admin.Config{"/storage": {Guest: guest, Token: token}, "/read-only": {Guest: guest}} {
		handler, err := admin.NewHandler(cfg)
		require.NoError(t, err)
		mux.Handle(prefix+"/", http.StripPrefix(prefix, handler))
	}
	host := httptest.NewServer(mux)
	defer host.Close()

	b.open(host.URL + "/storage/node?id=n1")
	b.signIn("ann", token)
	b.click(linkTo("Drain"))
	b.click("//button[starts-with(., 'Drain')]")
	b.waitFor(`The command was applied`)
	b.click(linkTo("Servers"))
	b.waitFor(`the host has the list of servers`)

	b.open(host.URL + "/read-only/node?id=n1")
	b.click("//summary")
	b.waitFor(`volclaim node undrain n1 --address=` + regexp.QuoteMeta(host.URL) + `/read-only\s`)
	require.Zero(t, eval[int](b, `document.querySelectorAll("a[href^=decide]").length`))
}
