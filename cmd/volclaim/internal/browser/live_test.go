package browser

import (
	"fmt"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/admin"
	"github.com/volclaim/volclaim/structs"
)

func TestAnUpdateLeavesTheOperatorsPlaceAlone(t *testing.T) {
	const token = "0123456789abcdef"
	var cutOff atomic.Bool
	b, guest := startBrowser(t), startGuest(t, &cutOff)
	apply := func(commands ...structs.Command) {
		_, err := guest.Apply(t.Context(), commands...)
		require.NoError(t, err)
	}
	shared := []structs.Capability{{Mode: structs.MultiNodeMultiWriter}}
	apply(structs.UpsertPlugin{ID: "nfs"}, structs.Register{ID: "share", Plugin: "nfs", ExternalID: "export", Capabilities: shared})
	for i := range 8 {
		node, allocation := fmt.Sprint("n", i), fmt.Sprint("web-", i)
		apply(structs.UpsertNode{ID: node}, structs.UpsertNodePlugin{Plugin: "nfs", Node: node, ExternalNodeID: node, Healthy: true},
			structs.UpsertAllocation{ID: allocation, Node: node},
			structs.Adopt{Allocation: allocation, Volume: structs.VolumeRequest{ID: "share"}, TargetPath: "/mnt/" + allocation})
	}
	handler, err := admin.NewHandler(admin.Config{Guest: guest, Token: token})
	require.NoError(t, err)
	host := httptest.NewServer(handler)
	defer host.Close()
	b.emulate(1200, 500, "light")
	b.open(host.URL + "/volume?id=share")
	b.signIn("ann", token)

	// The claim with the focus and the selection is overtaken by one that needs attention.
	b.waitFor(`web-0 on(?s:.*)web-7 on`)
	require.NotContains(t, eval[string](b, "location.href"), "key")
	b.tabTo(`a[href="node?id=n0"]`)
	eval[any](b, `(path => getSelection().setBaseAndExtent(path, 1, path, 10))(document.querySelector("article code").firstChild)`)
	apply(structs.UpsertNode{ID: "n7", Down: true})
	b.waitFor(`web-7 on(?s:.*)web-0 on`)
	require.Equal(t, "n0", eval[string](b, "document.activeElement.innerText"))
	require.Equal(t, "mnt/web-0", eval[string](b, "getSelection().toString()"))

	// Text that is selected holds still, although its age goes on.
	eval[any](b, `getSelection().selectAllChildren(document.querySelector("article time"))`)
	age := eval[string](b, "getSelection().toString()")
	b.waitForUpdate()
	require.NotEmpty(t, age)
	require.Equal(t, age, eval[string](b, "getSelection().toString()"))

	const buttons = `document.querySelectorAll("a[href^=decide]").length`
	inView := func(banner string) bool {
		eval[any](b, "scrollTo(0, document.body.scrollHeight)")
		return eval[bool](b, fmt.Sprintf(`scrollY > 500 && (box => box.top >= 0 && box.height > 0)(document.querySelector(%q).getBoundingClientRect())`, banner))
	}
	require.NotZero(t, eval[int](b, buttons))
	cutOff.Store(true)
	b.waitFor(`This server cannot tell`)
	require.True(t, inView("[data-key=cut-off]"))
	require.Contains(t, eval[string](b, "document.title"), "This server cannot tell")
	require.Zero(t, eval[int](b, buttons))

	// With no answer at all the buttons stay, and not even the keyboard can use them.
	cutOff.Store(false)
	b.waitFor(`Pause…`)
	host.Close()
	b.waitFor(`The server does not answer`)
	require.True(t, inView("#offline"))
	b.tabTo("a[href^=decide]")
	b.press(keyEnter)
	require.Equal(t, "/volume", eval[string](b, "location.pathname"))
}
