package volclaim

import (
	"context"
	"encoding/json"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/structs"
)

// auditsRequest is what one server sends to ask the leader for its audits, as JSON.
const auditsRequest = "audits"

// Audits returns the last audit of each plugin. An audit that finds nothing writes nothing to the log,
// so only the leader knows of it. A [Server] asks the leader until ctx ends. If that fails, and on
// a [Guest] that does not lead, the outcomes are [structs.AuditUnknown].
func (e *Engine) Audits(ctx context.Context) (_ []structs.Audit, err error) {
	ctx, leave := e.enter(ctx)
	defer leave(&err)
	if own, ok := e.log.(*ownLog); ok && !e.leadership.Load().lasts() {
		var audits []structs.Audit
		if response, err := own.node.ReadOnLeader(ctx, []byte(auditsRequest)); err == nil && json.Unmarshal(response, &audits) == nil {
			return audits, nil
		}
	}
	return e.ownAudits()
}

func (e *Engine) ownAudits() ([]structs.Audit, error) {
	snap, err := e.snapshot()
	if err != nil {
		return nil, err
	}
	t, audits := tables.Of(snap), []structs.Audit{}
	for p := range t.Plugins().All {
		audit := structs.Audit{Plugin: p.Spec.ID, Outcome: structs.AuditUnknown}
		if activity := t.Notifier.Activity(); activity != nil {
			audit = activity.LastAudit(p.Spec.ID)
		}
		audits = append(audits, audit)
	}
	return audits, nil
}

func (e *Engine) serveAudits() ([]byte, error) {
	audits, err := e.ownAudits()
	if err != nil {
		return nil, err
	}
	return json.Marshal(audits)
}
