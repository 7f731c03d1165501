package main

import (
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"

	"github.com/volclaim/volclaim/cmd/volclaim/internal/cli"
	"github.com/volclaim/volclaim/structs"
)

func version() string {
	if build, ok := debug.ReadBuildInfo(); ok && build.Main.Version != "" {
		return build.Main.Version
	}
	return "(unknown)"
}

func newVersionCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use: "version", Short: "Print the version, and the highest format level that it understands", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			out := cli.NewPrinter(cmd)
			if asJSON {
				out.Document(struct {
					Version     string `json:"version"`
					FormatLevel int    `json:"format_level"`
					Go          string `json:"go"`
				}{version(), structs.FormatLevel, runtime.Version()})
			} else {
				out.Line("volclaim %s, format level %d, built with %s", version(), structs.FormatLevel, runtime.Version())
			}
			return out.Finish(nil)
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}
