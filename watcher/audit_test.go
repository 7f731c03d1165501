package watcher

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/structs"
)

const auditInterval = 10 * time.Minute

// auditor answers audits with what the test last gave it.
type auditor struct {
	driver
	asked atomic.Int32

	mu        sync.Mutex
	inventory structs.Inventory
	err       error
}

func (a *auditor) Inventory(context.Context, structs.PluginRequest) (structs.Inventory, error) {
	a.asked.Add(1)
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.inventory, a.err
}

func (a *auditor) answer(inventory structs.Inventory, err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.inventory, a.err = inventory, err
}

// list takes each disk as its ID, followed by the machines that it is attached to.
func (a *auditor) list(disks ...string) {
	inventory := structs.Inventory{ListsAttachments: true}
	for _, disk := range disks {
		words := strings.Fields(disk)
		inventory.Disks = append(inventory.Disks, structs.InventoryItem{ExternalID: words[0], AttachedTo: words[1:]})
	}
	a.answer(inventory, nil)
}

// audited has the volume v mounted on n, and its first audit just behind it.
func audited(h *host, d driver) *auditor {
	a := new(auditor)
	h.configure = func(cfg *Config) { a.driver, cfg.ControllerDriver = cfg.ControllerDriver.(driver), a }
	a.list("v n")
	h.lead(d)
	h.place("p", "v", "n")
	pass(firstAuditDelay + time.Second)
	return a
}

func (h *host) findings() (all []string) {
	for f := range tables.Of(h.snapshot()).Findings().All {
		all = append(all, strings.TrimSpace(fmt.Sprint(f.Kind, " ", f.ExternalID, " ", f.ExternalNodeID)))
	}
	return all
}

func TestAFindingTakesTwoAuditsAndOneEntry(t *testing.T) {
	for want, disks := range map[string][]string{
		"stray-attachment v other": {"v n other", "v other", "not-ours n other"},
		"missing-disk v":           {},
	} {
		bubble(t, func(t *testing.T, h *host) {
			a := audited(h, healthy)
			a.list(disks...)
			assert.Zero(t, h.entries(func() { pass(auditInterval) }))
			assert.Equal(t, 1, h.entries(func() { pass(auditInterval) }))
			assert.Equal(t, []string{want}, h.findings())
			assert.Zero(t, h.entries(func() { pass(3 * time.Hour) }))
			assert.Empty(t, h.callsOf(structs.CallDetach))

			a.list("v n")
			assert.Equal(t, 1, h.entries(func() { pass(3 * auditInterval) }))
			assert.Empty(t, h.findings())
		})
	}
}

func TestOneOddListingChangesNothing(t *testing.T) {
	bubble(t, func(t *testing.T, h *host) {
		a := audited(h, healthy)
		a.list("v n other")
		pass(2 * auditInterval)
		assert.Zero(t, h.entries(func() {
			for _, odd := range [][]string{{}, {"v other"}, {"v n other third"}, {}} {
				a.list(odd...)
				pass(auditInterval)
				a.list("v n other")
				pass(auditInterval)
			}
		}))
	})
}

func TestACallBetweenTwoAuditsStartsTheCountAgain(t *testing.T) {
	bubble(t, func(t *testing.T, h *host) {
		a := audited(h, healthy)
		a.list("v n m")
		pass(auditInterval)
		h.place("p", "v", "m")
		synctest.Wait()
		h.end("v@m")
		pass(auditInterval)
		assert.Empty(t, h.findings())
		pass(auditInterval)
		assert.Equal(t, []string{"stray-attachment v m"}, h.findings())
	})
}

func TestTheAttachThatAStrayMakesFailDoesNotHideIt(t *testing.T) {
	bubble(t, func(t *testing.T, h *host) {
		a := audited(h, failing(structs.CallAttach))
		a.list("v other")
		pass(2 * auditInterval)
		assert.Equal(t, []string{"stray-attachment v other"}, h.findings())
	})
}

func TestAMissingAttachmentIsRepairedOnce(t *testing.T) {
	bubble(t, func(t *testing.T, h *host) {
		a := audited(h, healthy)
		a.list("v")
		pass(auditInterval)
		assert.Len(t, h.calls(), 2)
		pass(auditInterval)
		a.list("v n")
		pass(time.Hour)
		assert.Equal(t, []structs.Call{structs.CallAttach, structs.CallMount, structs.CallAttach, structs.CallMount}, h.kinds())
		h.expect("v@n", structs.ClaimMounted)
	})
}

func TestAuditsGoOnInMaintenance(t *testing.T) {
	bubble(t, func(t *testing.T, h *host) {
		a := audited(h, healthy)
		h.commit(structs.StartMaintenance{Decision: h.decision()})
		a.list("v other")
		assert.Equal(t, 1, h.entries(func() { pass(5 * auditInterval) }))
		assert.Equal(t, []string{"stray-attachment v other"}, h.findings())
		assert.Len(t, h.calls(), 2)
	})
}

func TestAListingThatSaysNothingChangesNothing(t *testing.T) {
	for _, err := range []error{errors.New("boom"), errors.ErrUnsupported, nil} {
		bubble(t, func(t *testing.T, h *host) {
			a := audited(h, healthy)
			a.list("v n other")
			pass(2 * auditInterval)
			a.answer(structs.Inventory{Disks: []structs.InventoryItem{{ExternalID: "v"}}}, err)
			assert.Zero(t, h.entries(func() { pass(time.Hour) }))
			assert.Equal(t, err != nil && !errors.Is(err, errors.ErrUnsupported), strings.Contains(h.log.String(), "an audit failed"))
		})
	}
}

func TestFindingsAreBoundedAndWellFormed(t *testing.T) {
	bubble(t, func(t *testing.T, h *host) {
		a := audited(h, healthy)
		disk := "v n bad\xff " + strings.Repeat("x", 1<<16)
		for i := range maxFindingsPerPlugin + 10 {
			disk += fmt.Sprint(" m", i)
		}
		a.list(disk)
		pass(3 * auditInterval)
		assert.Len(t, h.findings(), maxFindingsPerPlugin)
		assert.Contains(t, h.log.String(), "left_out=12")
	})
}

func TestEachAuditSaysWhatCameOfIt(t *testing.T) {
	l := listing{Inventory: structs.Inventory{Disks: make([]structs.InventoryItem, 2)}}
	partial := l
	partial.silent = map[string]bool{"n": true}
	for want, got := range map[structs.Audit]structs.Audit{
		{Outcome: structs.AuditComplete, Disks: 2}:                l.summary("", answer{}, 0),
		{Outcome: structs.AuditPartial, Disks: 2, SilentNodes: 1}: partial.summary("", answer{}, 0),
		{Outcome: structs.AuditFailed, Error: "no route"}:         listing{}.summary("", failure(errors.New("no route")), 0),
		{Outcome: structs.AuditUnsupported}:                       listing{}.summary("", failure(errors.ErrUnsupported), 0),
		{Outcome: structs.AuditNone}:                              new(audits).lastOf(""),
	} {
		assert.Equal(t, want, got)
	}
}
