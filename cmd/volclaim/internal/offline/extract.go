package offline

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/volclaim/volclaim/cmd/volclaim/internal/cli"
	"github.com/volclaim/volclaim/cmd/volclaim/internal/extract"
	"github.com/volclaim/volclaim/cmd/volclaim/internal/history"
	"github.com/volclaim/volclaim/fsm/replay"
)

type extractOptions struct {
	to               indexFlag
	output           string
	anonymize, force bool
}

func newExtractCommand() *cobra.Command {
	var opts extractOptions
	cmd := &cobra.Command{
		Use:   "extract SOURCE VOLUME",
		Short: "Turn a volume's incident into a scenario or a Go test",
		Long: `Extract writes a small scenario that leads to the state that a volume is in: the
nodes, plugins and allocations that matter to it, the calls that failed, and
expectations for its claims. It holds no mount flag, context, secret reference or
error text.

The scenario is played before it is written. If it does not reproduce the claims'
states and obstacles, it is written all the same, and the exit status is 1.

SOURCE is a stopped server's raft directory, a backup, or "-" for one on standard
input. VOLUME is an ID, or NAMESPACE/ID.`,
		Example: `  volclaim extract /var/lib/orchestrator/raft prod/db > db.scenario
  volclaim extract monday.backup db --anonymize --output stuck_db_test.go`,
		Args: cobra.ExactArgs(2),
		RunE: opts.run,
	}
	cmd.Flags().Var(&opts.to, "to", "end in the state after the entry at this index")
	cmd.Flags().StringVarP(&opts.output, "output", "o", "", "write to this `FILE`; one that ends in _test.go gets a Go test")
	cmd.Flags().BoolVar(&opts.force, "force", false, "replace the file if it exists")
	cmd.Flags().BoolVar(&opts.anonymize, "anonymize", false, "replace every name")
	return cmd
}

func (opts *extractOptions) run(cmd *cobra.Command, args []string) error {
	isTest := strings.HasSuffix(opts.output, "_test.go")
	if strings.HasSuffix(opts.output, ".go") && !isTest {
		return errors.New("the name of a Go test must end in _test.go")
	}
	out := cli.NewPrinter(cmd)
	var result extract.Result
	err := withReplay(cmd, args[0], replay.Config{Progress: out.Bar.Update}, func(r *replay.Replay) error {
		to, err := opts.to.end(r)
		if err != nil {
			return err
		}
		result, err = extract.Extract(cmd.Context(), r, extract.Request{Volume: history.Name(args[1]), To: to, Anonymize: opts.anonymize})
		return err
	})
	switch {
	case err != nil:
	case isTest:
		err = opts.write(result.GoTest(opts.output))
	case opts.output != "" && opts.output != "-":
		err = opts.write(result.Text)
	default:
		fmt.Fprint(out, result.Text)
	}
	if err := out.Finish(err); err != nil {
		return err
	}

	if result.Mismatch != nil {
		return cli.Exit(cli.Failed, fmt.Errorf("the scenario does not reproduce the incident, and needs work by hand: %s", cli.Visible(result.Mismatch.Error())))
	}
	if result.Idle {
		fmt.Fprintln(cmd.ErrOrStderr(), "Nothing uses the volume or waits for it, so the scenario has little to tell. For an incident that is over, give --to.")
	}
	return nil
}

func (opts *extractOptions) write(text string) error {
	if err := os.MkdirAll(filepath.Dir(opts.output), 0o777); err != nil {
		return err
	}
	flags := os.O_WRONLY | os.O_CREATE | os.O_EXCL
	if opts.force {
		flags = os.O_WRONLY | os.O_CREATE | os.O_TRUNC
	}
	file, err := os.OpenFile(opts.output, flags, 0o666)
	if errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("%q exists; give another name, or --force to replace it", opts.output)
	}
	if err != nil {
		return err
	}
	_, err = file.WriteString(text)
	return errors.Join(err, file.Close())
}
