// Package daemon has the commands that run a server or an agent, and make their certificates.
package daemon

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"regexp"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// Commands returns server, agent and cert.
func Commands() []*cobra.Command {
	return []*cobra.Command{asService(newServerCommand()), asService(newAgentCommand()), newCertCommand()}
}

// asService fits a command for a supervisor: its flags can come from the environment, and SIGHUP does not kill it.
func asService(cmd *cobra.Command) *cobra.Command {
	cmd.Long += `

Each flag can also come from the environment: --tls-ca from VOLCLAIM_TLS_CA, and so on.`
	run := cmd.RunE
	cmd.PreRunE = func(cmd *cobra.Command, _ []string) error { return flagsFromEnvironment(cmd.Flags()) }
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		// There is nothing to reload, as certificates are reread when they are used. The signal
		// is caught and not ignored, or the programs that an agent runs would ignore it too.
		hangUps := make(chan os.Signal, 1)
		signal.Notify(hangUps, syscall.SIGHUP)
		defer signal.Stop(hangUps)
		return run(cmd, args)
	}
	return cmd
}

// flagsFromEnvironment sets each flag that the command line does not, if its variable is not empty.
func flagsFromEnvironment(flags *pflag.FlagSet) error {
	var errs []error
	flags.VisitAll(func(f *pflag.Flag) {
		variable := "VOLCLAIM_" + strings.ToUpper(strings.ReplaceAll(f.Name, "-", "_"))
		value := strings.TrimSpace(os.Getenv(variable))
		if f.Changed || value == "" {
			return
		}
		if err := flags.Set(f.Name, asFlag(f, value)); err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", variable, err))
		}
	})
	return errors.Join(errs...)
}

// asFlag allows for how settings are written in a file: a list with spaces, and a switch as systemd spells it.
func asFlag(f *pflag.Flag, value string) string {
	switch f.Value.Type() {
	case "stringSlice":
		return strings.Trim(commas.ReplaceAllString(value, ","), ",")
	case "bool":
		return cmp.Or(switches[strings.ToLower(value)], value)
	}
	return value
}

var (
	commas   = regexp.MustCompile(`\s*,\s*`)
	switches = map[string]string{"yes": "true", "on": "true", "no": "false", "off": "false"}
)
