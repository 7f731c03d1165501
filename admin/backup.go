package admin

import (
	"cmp"
	"errors"
	"net/http"
	"strings"

	"github.com/volclaim/volclaim"
	"github.com/volclaim/volclaim/fsm"
	"github.com/volclaim/volclaim/internal/admin/action"
	"github.com/volclaim/volclaim/internal/admin/api"
	"github.com/volclaim/volclaim/internal/admin/report"
	"github.com/volclaim/volclaim/structs"
)

const maxRestoreBytes = 16 << 30

func (h *handler) serveBackup(w http.ResponseWriter, r *http.Request, operator string) error {
	if _, err := parseParams(r); err != nil {
		return err
	}
	snap, err := h.read(r.Context(), leaderTimeout, volclaim.ReadOptions{})
	if err != nil {
		return err
	}
	h.cfg.Logger.Info("an operator is taking a backup", "operator", operator, "index", snap.Index())
	w.Header().Set("Content-Type", "application/octet-stream")
	w.Header().Set("Content-Disposition", `attachment; filename="volclaim-`+snap.Time().Format("20060102-150405")+`.backup"`)
	if err := fsm.WriteSnapshot(w, snap); err != nil {
		// The status is sent already. Only a broken connection can still tell the
		// client that it does not have a whole backup.
		panic(http.ErrAbortHandler)
	}
	return nil
}

// downloadBackup serves the page's button, and shows a failure as a page.
func (h *handler) downloadBackup(w http.ResponseWriter, r *http.Request) {
	unread := readForm(w, r)
	who := h.accessToChange(r)
	if errors.Is(who.noRead, api.ReasonUnauthorized) {
		h.askToSignIn(w, r, signInForm{Next: "servers"})
		return
	}
	err := cmp.Or(unread, who.noChange)
	if err == nil {
		err = h.serveBackup(w, r, who.operator)
	}
	if err != nil {
		h.servePage(w, r, who, params{}, func(p *page) error {
			p.Source = "" // An update would replace the message.
			return failure(asFailure(err).Reason, "no backup was taken: %s", asFailure(err).Message)
		})
	}
}

// BackupShell returns the command that takes a backup.
func (p *page) BackupShell() string { return action.Backup().Shell(0, "--address="+p.Address()) }

func (h *handler) serveRestore(w http.ResponseWriter, r *http.Request, operator string) error {
	q, err := parseParams(r, "why")
	if err != nil {
		return err
	}
	if h.cfg.Server == nil {
		return failure(api.ReasonNoServer, "volclaim runs on its host's raft here, so a backup is restored through the host")
	}
	if strings.TrimSpace(q.why) == "" || len(q.why) > structs.MaxTextBytes {
		return failure(structs.ReasonInvalid, `a restore needs a reason of at most %d bytes, in the parameter "why"`, structs.MaxTextBytes)
	}
	backup := limitBody(w, r, maxRestoreBytes)
	err = h.cfg.Server.RestoreInMaintenance(r.Context(), backup, structs.Decision{By: operator, Why: q.why})
	h.cfg.Logger.Info("an operator sent a backup to restore", "operator", operator, "why", q.why, "outcome", outcomeOf(err))
	if err != nil {
		return err
	}
	snap, err := h.engine.Read(r.Context(), volclaim.ReadOptions{Local: true})
	if err != nil {
		return err
	}
	api.Write(w, http.StatusOK, report.AsOf(snap))
	return nil
}
