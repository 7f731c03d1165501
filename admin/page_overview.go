package admin

import (
	"encoding/json"
	"net/url"
	"slices"

	"github.com/volclaim/volclaim/internal/admin/api"
	"github.com/volclaim/volclaim/internal/admin/report"
	"github.com/volclaim/volclaim/structs"
)

type overview struct {
	api.Status
	StuckCauses, OtherCauses []api.Cause
	Concerns                 []api.Concern
	MoreCauses, MoreConcerns int

	Mounted, ReadyNodes, AllNodes int
}

func (h *handler) overviewPage(p *page) error {
	s, err := h.status(p.request.Context(), p.snap, p.CutOff, p.params.all)
	o := overview{Status: s, Mounted: s.Claims[structs.ClaimMounted], ReadyNodes: s.Nodes[structs.NodeReady]}
	for _, n := range s.Nodes {
		o.AllNodes += n
	}
	if !p.params.all {
		o.MoreCauses, o.MoreConcerns = max(0, len(s.Causes)-shownCauses), max(0, len(s.Attention)-shownCauses)
	}
	o.Concerns = s.Attention[:len(s.Attention)-o.MoreConcerns]
	for _, cause := range s.Causes[:len(s.Causes)-o.MoreCauses] {
		if cause.Stuck {
			o.StuckCauses = append(o.StuckCauses, cause)
		} else {
			o.OtherCauses = append(o.OtherCauses, cause)
		}
	}
	p.show("overview", s.Headline(), o)
	return err
}

// causeURL also names the first of the cause's volumes, so that the page can follow them once it has gone.
func causeURL(c api.Cause) string {
	volumes := volumesOf(c.Oldest)
	for {
		names, _ := json.Marshal(volumes) // They are plain strings.
		address := "cause?" + url.Values{"id": {c.ID}, "volumes": {string(names)}}.Encode()
		if len(address) <= maxLinkBytes || len(volumes) == 1 {
			return address
		}
		volumes = volumes[:len(volumes)/2]
	}
}

// maxLinkBytes is well within what proxies pass on.
const maxLinkBytes = 2000

func causePage(p *page) error {
	s, err := report.Status(p.snap, shownCauseClaims)
	if err != nil {
		return err
	}
	if i := slices.IndexFunc(s.Causes, func(c api.Cause) bool { return c.ID == p.params.id }); i >= 0 {
		p.Source = causeURL(s.Causes[i])
		p.show("cause", s.Causes[i].Title, s.Causes[i])
		return nil
	}
	var volumes []structs.VolumeKey
	if json.Unmarshal([]byte(p.Param("volumes")), &volumes) != nil || len(volumes) == 0 || len(volumes) > shownCauseClaims {
		return failure(api.ReasonNotFound, "no claim waits for a cause with that ID")
	}
	var now []api.Claim
	for _, key := range volumes {
		view, _ := p.snap.Volume(key)
		now = append(now, report.Volume(p.snap, view).Claims...)
	}
	p.show("cause-gone", "This cause has gone", firstOf(now, shownCauseClaims, func(c api.Claim) bool { return c.Verdict != api.Fine }))
	return nil
}
