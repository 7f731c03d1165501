package browser

import (
	"context"
	"flag"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/cmd/volclaim/internal/demo"
	"github.com/volclaim/volclaim/cmd/volclaim/internal/live"
)

var pictures = flag.String("pictures", "", "save a picture of each page in this directory")

// startDemo serves the demo. Its port is open at once, and answers when the incidents are set up.
// stop fails the test if the simulated storage has seen a promise broken.
func startDemo(t *testing.T) (url string, stop func()) {
	listener, err := live.Endpoint{Address: "127.0.0.1:0"}.Listen()
	require.NoError(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	dir := t.TempDir()
	var serving sync.WaitGroup
	serving.Go(func() { assert.NoError(t, demo.Serve(ctx, dir, listener, t.Output())) })
	stop = func() {
		cancel()
		serving.Wait()
	}
	t.Cleanup(stop)
	return listener.URL(), stop
}

func linkTo(text string) string { return fmt.Sprintf("//a[starts-with(., '%s')]", text) }

func TestAnOperatorFindsAStuckClaimAndMovesItsVolume(t *testing.T) {
	b := startBrowser(t)
	url, stop := startDemo(t)

	b.open(url)
	b.waitFor(`8 claims are stuck(?s:.*)Node "n3" is down(?s:.*)6 claims(?s:.*)keeps failing to detach`)
	b.click(linkTo("shop/orders-db"))
	b.waitFor(`orders-db-2 on n4\s+waiting(?s:.*)Root cause: node-down`)

	// The form is filled in by keyboard, and the page updates itself meanwhile.
	b.tabTo(".remedies .primary")
	b.press(keyEnter)
	b.waitFor(`orders-db-2 on n4\s+waiting no longer waits for node-down(?s:.*)switched off or cut off from storage`)
	b.tabTo("[name=vouch]")
	b.press(" " + keyTab + "I pulled ")
	b.waitForUpdate()
	b.press("the <plug>" + keyEnter)
	b.waitFor(`The command was applied`)

	b.open(url + "/volume?namespace=shop&id=orders-db")
	b.waitFor(`orders-db-2 on n4\s+mounted(?s:.*)I pulled the <plug>`)

	// This time, the page that is open sees the volume move by itself.
	b.click(linkTo("Overview"))
	b.waitFor(`2 claims are stuck`)
	b.click(linkTo("I detached it by hand"))
	b.decide("it shows as detached")
	b.waitFor(`analytics-2 on n6\s+mounted`)

	b.press("/med")
	b.waitForUpdate()
	b.press("ia" + keyEnter)
	b.waitFor(`Search for media`)
	b.click(linkTo("shop/media"))
	b.click(linkTo("Detach the stray"))
	b.decide("nothing has it open")
	b.click(linkTo("Overview"))
	b.waitFor(`Nothing is stuck(?s:.*)\b0\s+findings`)

	b.open(url + "/volumes")
	b.click("//input[@name='label']")
	b.press("backup=daily" + keyEnter)
	b.waitFor(`External ID\s+Verdict\s+shop/catalog(?s:.*)93%`)
	b.click(linkTo("Snapshots"))
	b.click("//tr[@data-key='shop/catalog-monday']" + linkTo("Roll back"))
	b.decide("a bad import")
	b.waitFor(`From snapshot\s+shop/catalog-monday`)

	b.click(linkTo("Servers"))
	b.click("//tr[@data-key='s3']" + linkTo("Remove"))
	b.waitFor(`That leaves 2 voters`)
	b.click("//input[@name='vouch']")
	b.press(keyTab + "it is being retired" + keyEnter)
	b.waitFor(`Entries behind`)
	require.NotContains(t, eval[string](b, `document.querySelector("table").innerText`), "s3")
	b.click(linkTo("Overview"))
	b.waitFor(`Nothing is stuck`)
	require.Empty(t, b.errors())

	stop()
	b.waitFor(`The server does not answer(?s:.*)Nothing is stuck`)
}

// decide fills in the form and sends it.
func (b *browser) decide(why string) {
	b.t.Helper()
	b.click("//input[@name='vouch']")
	b.press(keyTab + why + keyEnter)
	b.waitFor(`The command was applied`)
}

// waitForUpdate waits until the page has updated itself.
func (b *browser) waitForUpdate() {
	b.t.Helper()
	const footer = `document.getElementById("as-of").innerText`
	before := eval[string](b, footer)
	require.EventuallyWithT(b.t, func(t *assert.CollectT) {
		var now string
		require.NoError(t, b.send(http.MethodPost, "/execute/sync", script(footer), &now))
		assert.NotEqual(t, before, now)
	}, patience, pause)
}

func TestEveryPageFitsItsScreen(t *testing.T) {
	b := startBrowser(t)
	url, _ := startDemo(t)
	b.open(url)
	b.waitFor(`The create for volume "shop/report-1"`)
	pages := map[string]string{
		"overview": "", "volumes": "volumes", "volume": "volume?namespace=shop&id=orders-db", "mounted": "volume?namespace=shop&id=users-db",
		"creating": "volume?namespace=shop&id=report-1", "claims": "claims", "nodes": "nodes", "node": "node?id=n3",
		"plugins": "plugins", "plugin": "plugin?id=disks", "servers": "servers", "history": "history", "search": "search?q=vol-",
		"snapshots": "snapshots", "classes": "classes", "allocations": "allocations",
		"cause":  eval[string](b, `document.querySelector("a[href^=cause]").getAttribute("href")`),
		"decide": eval[string](b, `document.querySelector("a[href^=decide]").getAttribute("href")`),
	}
	for name, address := range pages {
		b.open(url + "/" + address)
		for _, screen := range []struct {
			width  int
			scheme string
		}{{1200, "light"}, {360, "dark"}} {
			b.emulate(screen.width, 700, screen.scheme)
			assert.LessOrEqual(t, eval[int](b, "document.documentElement.scrollWidth"), screen.width, name)
			assert.True(t, eval[bool](b, `document.querySelector(".top nav a:last-child").getBoundingClientRect().right <= innerWidth`), name)
			if *pictures != "" {
				path := filepath.Join(*pictures, fmt.Sprintf("%s-%d.png", name, screen.width))
				require.NoError(t, os.WriteFile(path, b.picture(), 0o600))
			}
		}
	}
	require.Empty(t, b.errors())
}
