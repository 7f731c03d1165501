package remote

import (
	"cmp"
	"strings"

	"github.com/spf13/cobra"

	"github.com/volclaim/volclaim/internal/admin/api"
	"github.com/volclaim/volclaim/structs"
)

func newClassCommand() *cobra.Command {
	create := &cobra.Command{
		Use: "create CLASS --plugin=PLUGIN", Short: "Add a class, or replace it; no volume changes", Args: cobra.ExactArgs(1),
		Example: `  volclaim class create fast --plugin=ebs --size=10GiB --parameter=type=gp3
  volclaim allocation place db-1 --node=n1 --volume=db --class=fast`,
	}
	s := newSpecFlags(create)
	size := create.Flags().String("size", "", "make its volumes at least `SIZE`, such as 10GiB")
	pairs := create.Flags().StringArray("parameter", nil, "pass `KEY=VALUE` to the plugin; may be repeated")
	create.MarkFlagsOneRequired("plugin")

	return noun("class", "List, add and delete recipes for volumes",
		listing("list", "List classes", "classes", "", table("CLASS,PLUGIN,SIZE,MODES,FILE SYSTEM", func(_ api.AsOf, c api.Class) []string {
			var modes []string
			for _, capability := range c.Capabilities {
				modes = append(modes, capability.String())
			}
			return []string{c.Name, c.Plugin, api.Size(c.Bytes), strings.Join(modes, ","), c.FSType}
		})),
		changing(create, func(args []string) (structs.Command, error) {
			v, specErr := s.spec(args[0])
			bytes, sizeErr := parseSize(*size)
			parameters, pairsErr := parsePairs("--parameter", *pairs)
			return structs.UpsertClass{
				Name: args[0], Plugin: v.Plugin, Bytes: bytes, Capabilities: v.Capabilities, Parameters: parameters,
				Topologies: v.Topologies, FSType: v.FSType, MountFlags: v.MountFlags, SecretRef: v.SecretRef,
			}, cmp.Or(specErr, sizeErr, pairsErr)
		}),
		changing(&cobra.Command{Use: "delete CLASS", Short: "Delete a class; no volume changes", Args: cobra.ExactArgs(1)},
			func(args []string) (structs.Command, error) { return structs.DeleteClass{Name: args[0]}, nil }),
	)
}
