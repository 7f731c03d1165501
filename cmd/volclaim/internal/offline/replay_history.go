package offline

import (
	"fmt"
	"reflect"
	"strings"
	"time"

	"github.com/volclaim/volclaim/cmd/volclaim/internal/cli"
	"github.com/volclaim/volclaim/fsm/replay"
	"github.com/volclaim/volclaim/internal/admin/api"
	"github.com/volclaim/volclaim/structs"
)

// historyRecord is one item of a history.
type historyRecord struct {
	Kind  string `json:"kind"` // "entry", "snapshot" or "gap"
	Index uint64 `json:"index"`
	Term  uint64 `json:"term,omitempty"`

	// Through is the last index of a gap, and Unapplied says that entries with
	// no state follow it.
	Through   uint64 `json:"through,omitempty"`
	Unapplied bool   `json:"unapplied,omitempty"`

	// LogBegins is the index of the first entry that is left, in the gap before it.
	LogBegins uint64 `json:"log_begins,omitempty"`

	// At is the time of a snapshot's last entry. Volumes has the state of the
	// volume that was asked for, in a snapshot that no entries lead to.
	At      time.Time      `json:"at,omitzero"`
	Volumes []volumeReport `json:"volumes,omitempty"`

	Batches []batchRecord         `json:"batches,omitempty"`
	Events  []structs.ClaimEvent  `json:"events,omitempty"`
	Renames []structs.VolumeEvent `json:"renames,omitempty"`
}

type batchRecord struct {
	At       time.Time        `json:"at"`
	Commands []commandRecord  `json:"commands"`
	Result   string           `json:"result"` // "accepted", "refused" or "unknown"
	Refusal  *structs.Refusal `json:"refusal,omitempty"`
}

// commandRecord describes a command. The command itself is never encoded: it
// may hold mount flags, a volume's context or a secret's reference.
type commandRecord struct {
	Type string `json:"type"`
	Text string `json:"text"`
}

func gapRecord(before, after replay.Step, firstIndex uint64) historyRecord {
	gap := historyRecord{Kind: "gap", Index: before.Index + 1, Through: after.Index, Unapplied: !after.Snapshot}
	if !after.Snapshot {
		gap.Through--
	}
	if gap.Index < firstIndex {
		gap.LogBegins = firstIndex
	}
	return gap
}

func stepRecord(step replay.Step) historyRecord {
	if step.Snapshot {
		return historyRecord{Kind: "snapshot", Index: step.Index, Term: step.Term, At: step.State.Time()}
	}
	record := historyRecord{Kind: "entry", Index: step.Index, Term: step.Term, Events: step.Events, Renames: step.Renames}
	for i, batch := range step.Batches {
		b := batchRecord{At: batch.At, Commands: []commandRecord{}, Result: "unknown"}
		for _, command := range batch.Commands {
			b.Commands = append(b.Commands, commandRecord{reflect.TypeOf(command).Name(), command.String()})
		}
		if step.State != nil {
			b.Result, b.Refusal = "accepted", step.Outcomes[i].Refusal
		}
		if b.Refusal != nil {
			b.Result = "refused"
		}
		record.Batches = append(record.Batches, b)
	}
	return record
}

// historyWriter prints a history as it is replayed, and keeps none of it.
type historyWriter interface {
	write(historyRecord)
	end(at position, notes []string, failure error)
}

type textHistory struct {
	out   *cli.Printer
	width int // of an index
}

const historyTime = "2006-01-02T15:04:05.000Z"

func (h *textHistory) write(r historyRecord) {
	switch r.Kind {
	case "gap":
		gone := fmt.Sprintf("entries %d to %d are", r.Index, r.Through)
		if r.Index == r.Through {
			gone = fmt.Sprintf("entry %d is", r.Index)
		}
		if r.Unapplied {
			h.out.Line("(%s not in the log, so results are unknown until the next snapshot)", gone)
		} else {
			h.out.Line("(%s not in the log)", gone)
		}
		if r.LogBegins != 0 {
			h.out.Line("(the log begins at index %d)", r.LogBegins)
		}
	case "snapshot":
		h.out.Line("(snapshot at index %d)", r.Index)
		for _, v := range r.Volumes {
			reportPrinter{cli.Explainer{Printer: h.out, AsOf: api.AsOf{Index: r.Index}}}.volume(v)
		}
	}
	indent := strings.Repeat(" ", h.width+len(historyTime)+4)
	for _, batch := range r.Batches {
		lead := fmt.Sprintf("%*d  %s  ", h.width, r.Index, batch.At.Format(historyTime))
		if len(batch.Commands) == 0 {
			h.out.Line("%sno command, as for a read", lead)
		}
		for _, command := range batch.Commands {
			h.out.Line("%s%s", lead, command.Text)
			lead = indent
		}
		if refusal := batch.Refusal; refusal != nil {
			h.out.Line("%s-> refused as %s: %s", indent, string(refusal.Reason), refusal.Message)
		}
	}
	for _, e := range r.Renames {
		h.out.Line("%s-> %q has the disk that was %q", indent, e.Volume, e.From)
	}
	for _, e := range r.Events {
		now := string(e.State)
		if e.Leaving {
			now += " and leaving"
		}
		h.out.Line("%s-> claim of %q on %q at %q is %s", indent, e.Claim.Allocation, e.Claim.Volume, e.Node, now)
	}
}

func (h *textHistory) end(_ position, notes []string, _ error) {
	for _, note := range notes {
		h.out.Line("%s", note)
	}
}

// jsonHistory prints one JSON object, with a line for each step. It is complete
// even if the replay fails.
type jsonHistory struct {
	out  *cli.Printer
	held string // the last record, until it is known whether a comma follows
}

func newJSONHistory(out *cli.Printer) *jsonHistory {
	out.Line(`{"steps":[`)
	return &jsonHistory{out: out}
}

func (h *jsonHistory) write(r historyRecord) {
	if h.held != "" {
		h.out.Line("%s,", h.held)
	}
	h.held = h.out.Compact(r)
}

func (h *jsonHistory) end(at position, notes []string, failure error) {
	if h.held != "" {
		h.out.Line("%s", h.held)
	}
	rest := struct {
		position
		Notes []string `json:"notes,omitempty"`
		Error string   `json:"error,omitempty"`
	}{position: at, Notes: notes}
	if failure != nil {
		rest.Error = failure.Error()
	}
	h.out.Line("],%s", strings.TrimPrefix(h.out.Compact(rest), "{"))
}
