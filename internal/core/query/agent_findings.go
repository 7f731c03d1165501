package query

import (
	"slices"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/internal/core/work"
	"github.com/volclaim/volclaim/structs"
)

// Finding is a finding in the form in which it is reported.
type Finding = tables.Finding

// ReplaceFindings returns the commands after which the findings of one kind are exactly
// those wanted: a node's, or with an empty node all. Of several with one key, the first counts.
func ReplaceFindings(snap tables.Carrier, node string, kind structs.FindingKind, wanted []Finding) []structs.Command {
	t := tables.Of(snap)
	var found, gone []Finding
	keys := map[Finding]bool{}
	for _, f := range wanted {
		if old := t.Finding(&f); !keys[f.Key()] && (old == nil || old.Node == f.Node && old.Detail != f.Detail) {
			found = append(found, f)
		}
		keys[f.Key()] = true
	}
	present := t.Findings()
	if node != "" {
		present = t.FindingsOnNode(node)
	}
	for f := range present.All {
		if f.Kind == kind && !keys[f.Key()] {
			gone = append(gone, *f)
		}
	}
	return reports(t, found, gone)
}

// DropOrphanedFindings returns the commands that remove the findings of some kinds whose
// nodes are deleted, and which no agent will therefore withdraw.
func DropOrphanedFindings(snap tables.Carrier, kinds []structs.FindingKind) []structs.Command {
	t := tables.Of(snap)
	var gone []Finding
	for f := range t.Findings().All {
		if slices.Contains(kinds, f.Kind) && t.Node(f.Node) == nil {
			gone = append(gone, *f)
		}
	}
	return reports(t, nil, gone)
}

func reports(t *tables.Tables, found, gone []Finding) (commands []structs.Command) {
	for some := range slices.Chunk(found, work.MaxFindings) {
		commands = append(commands, work.ReportFindings{AsOf: t.Index, Found: some})
	}
	for some := range slices.Chunk(gone, work.MaxFindings) {
		commands = append(commands, work.ReportFindings{AsOf: t.Index, Gone: some})
	}
	return commands
}
