package volclaim_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim"
	"github.com/volclaim/volclaim/structs"
)

func TestAFollowerKnowsTheLeadersAudits(t *testing.T) {
	_, follower, _ := newSite(t).trio(steady, func(cfg *volclaim.ServerConfig) { cfg.AuditInterval = 10 * time.Millisecond })
	follower.read()
	eventually(t, "an audit", func() bool {
		audits, err := follower.Audits(bounded(t))
		return err == nil && len(audits) == 1 && audits[0].Outcome == structs.AuditComplete && !audits[0].At.IsZero()
	})
}

func TestAPluginThatModifiesIsUsableAtLevel2(t *testing.T) {
	s := newSite(t).open(ofLastRelease, holding)
	plugin := structs.UpsertPlugin{ID: "new", Features: structs.PluginFeatures{Create: true, Modify: true}}
	s.apply(plugin)
	view, _ := s.read().Plugin("new")
	require.Equal(t, structs.PluginFeatures{Create: true}, view.Plugin.Features)
}
