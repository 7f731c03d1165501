package remote

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/volclaim/volclaim/internal/core/query"
	"github.com/volclaim/volclaim/structs"
)

// labelsOf returns the command that labels a record, with no labels yet.
func labelsOf(kind query.Kind, name string) structs.SetLabels {
	if kind == query.KindVolume {
		return structs.SetLabels{Volume: keyOf(name)}
	}
	if kind == query.KindSnapshot {
		return structs.SetLabels{Snapshot: structs.SnapshotKey(keyOf(name))}
	}
	return structs.SetLabels{Allocation: name}
}

func newLabelCommand(kind query.Kind) *cobra.Command {
	cmd := naming(kind, fmt.Sprintf("label %s [KEY=VALUE...]", strings.ToUpper(string(kind))), "Set or remove labels, and leave the others as they are")
	cmd.Args = cobra.MinimumNArgs(1)
	remove := cmd.Flags().StringArray("remove", nil, "remove the label `KEY`; may be repeated")
	return changing(cmd, func(args []string) (_ structs.Command, err error) {
		if len(args) == 1 && len(*remove) == 0 {
			return nil, misuse("give KEY=VALUE, or --remove=KEY")
		}
		c := labelsOf(kind, args[0])
		c.Remove = *remove
		c.Set, err = parsePairs("label", args[1:])
		return c, err
	})
}

// labeling lets a verb that adds a record label it in the same step.
func labeling(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().StringArray("label", nil, "give it the label `KEY=VALUE`; may be repeated")
	return cmd
}

// withLabels returns a command, followed by the labels that [labeling] was given for what it adds.
func (r *session) withLabels(adding structs.Command) ([]structs.Command, error) {
	pairs, _ := r.cmd.Flags().GetStringArray("label") // most verbs lack the flag
	if len(pairs) == 0 {
		return []structs.Command{adding}, nil
	}
	labels := labelsOf(query.Kind(r.cmd.Parent().Name()), r.cmd.Flags().Arg(0))
	var err error
	labels.Set, err = parsePairs("--label", pairs)
	return []structs.Command{adding, labels}, err
}
