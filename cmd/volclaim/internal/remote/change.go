package remote

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/volclaim/volclaim/cmd/volclaim/internal/cli"
	"github.com/volclaim/volclaim/cmd/volclaim/internal/live"
	"github.com/volclaim/volclaim/internal/admin/action"
	"github.com/volclaim/volclaim/internal/admin/api"
	"github.com/volclaim/volclaim/internal/core/query"
	"github.com/volclaim/volclaim/structs"
)

// consent holds the flags with which an operator decides.
type consent struct {
	why, asOf   string
	yes, dryRun bool
}

func newConsent(cmd *cobra.Command) *consent {
	c := new(consent)
	cmd.Flags().StringVar(&c.why, "why", "", "put `REASON` on record; a dangerous command needs one, and asks if it has none")
	cmd.Flags().BoolVarP(&c.yes, "yes", "y", false, "do not ask before a dangerous command")
	cmd.Flags().BoolVar(&c.dryRun, "dry-run", false, "show what would happen, and change nothing")
	return c
}

func (c *consent) addAsOf(cmd *cobra.Command) *consent {
	cmd.Flags().StringVar(&c.asOf, "as-of", "", "decide on the state at log `INDEX`, and be refused if that is stale")
	return c
}

// changing is [connected] for a verb that sends the one command that build makes of its arguments.
func changing(cmd *cobra.Command, build func(args []string) (structs.Command, error)) *cobra.Command {
	c := newConsent(cmd).addAsOf(cmd)
	return connected(cmd, func(r *session, args []string) error {
		command, err := build(args)
		if err != nil {
			return err
		}
		result, sent, err := r.sendOne(c, command)
		if err != nil || !sent {
			return err
		}
		switch c := command.(type) {
		case structs.Register:
			return r.answerWith(query.KindVolume, structs.Volume(c).Key(), result, applied(result))
		case structs.RenameVolume:
			return r.answerWith(query.KindVolume, c.To, result, applied(result))
		case structs.RegisterSnapshot:
			return r.answerWith(query.KindSnapshot, structs.VolumeKey(c.Snapshot), result, applied(result))
		}
		return answer(r, result, nil, func() { r.out.Line("%s.", applied(result)) })
	})
}

func (r *session) sendOne(c *consent, command structs.Command) (result structs.Result, sent bool, err error) {
	a, known := action.Of(command)
	if !known {
		a.Title = command.String()
	}
	commands, err := r.withLabels(command)
	if err != nil {
		return result, false, err
	}
	return r.send(c, a, commands)
}

// send applies commands, after a preview and a question if the action is dangerous.
// In a dry run it prints the preview, and sends nothing.
func (r *session) send(c *consent, a action.Action, commands []structs.Command) (result structs.Result, sent bool, err error) {
	request := api.Request{Why: c.why}
	request.AsOf, err = strconv.ParseUint(cmp.Or(c.asOf, "0"), 10, 64)
	if err != nil {
		return result, false, misuse("--as-of must be a log index, and is %q", c.asOf)
	}
	for _, command := range commands {
		request.Commands = append(request.Commands, structs.CommandJSON{Command: command})
	}
	// JSON would replace such bytes, and so name something else.
	if slices.ContainsFunc(r.cmd.Flags().Args(), func(arg string) bool { return !utf8.ValidString(arg) }) {
		return result, false, misuse("an argument is not UTF-8")
	}

	if c.dryRun || a.Vouch != "" {
		preview, err := live.Post[api.Preview](r.ctx, r.client, "preview", request)
		if c.dryRun {
			return result, false, answer(r, preview, err, func() { printPreview(r.out, a, preview) })
		}
		if err != nil {
			return result, false, err
		}
		if !c.yes {
			printPreview(r.aside, a, preview)
		}
		request.AsOf = cmp.Or(request.AsOf, preview.Index)
		request.Why, err = r.confirm(c)
		if err != nil {
			return result, false, err
		}
	}
	if drain, _ := commands[0].(structs.DrainNode); drain.Draining {
		preview, err := live.Post[api.Preview](r.ctx, r.client, "preview", request)
		if err != nil {
			return result, false, err
		}
		printBound(r.aside, preview)
	}
	result, err = live.Post[structs.Result](r.ctx, r.client, "commands", request)
	if _, answered := errors.AsType[*api.Error](err); err != nil && !answered && !errors.Is(err, syscall.ECONNREFUSED) {
		err = fmt.Errorf("%w; the command may have been applied, and is safe to repeat", err)
	}
	return result, true, err
}

func printPreview(out *cli.Printer, a action.Action, p api.Preview) {
	printAction(out, a)
	out.Line("")
	affected := api.Count(p.Affected, "claim")
	if p.Incomplete {
		affected = "at least " + affected
	}
	out.Line("As of index %d, it affects %s.", p.Index, affected)
	for _, change := range p.Changes {
		out.Line("  %s", change)
	}
	if more := p.Affected - len(p.Changes); more > 0 {
		out.Line("  and %d more", more)
	}
	printBound(out, p)
	for _, warning := range p.Warnings {
		out.Line("WARNING: %s", warning)
	}
	if p.InMaintenance && p.Affected > 0 {
		out.Line("The calls to storage begin once maintenance ends.")
	}
	if p.InUse > 0 {
		out.Line("WARNING: that takes in %s in use, mounted for allocations that have not ended.", api.Count(p.InUse, "claim"))
	}
	printVouch(out, a)
}

func printAction(out *cli.Printer, a action.Action) {
	out.Line("%s. %s", a.Title, a.Effect)
	for _, part := range a.Parts {
		out.Line("  %s", part)
	}
}

func printVouch(out *cli.Printer, a action.Action) {
	if a.Vouch != "" {
		out.Line("")
		out.Line("You vouch for this: %s", a.Vouch)
	}
}

func printBound(out *cli.Printer, p api.Preview) {
	if p.BoundCount == 0 {
		return
	}
	out.Line("%s cannot leave it, as no other node reaches the disk:", api.Count(p.BoundCount, "volume"))
	for _, key := range p.Bound {
		out.Line("  %q", key)
	}
	if more := p.BoundCount - len(p.Bound); more > 0 {
		out.Line("  and %d more", more)
	}
}

var errNotConfirmed = errors.New("not confirmed, so nothing was changed")

// confirm asks for what the flags have not said, and returns the reason.
func (r *session) confirm(c *consent) (why string, err error) {
	why = strings.TrimSpace(c.why)
	if c.yes && why == "" {
		return "", misuse("with --yes, give the reason for the record with --why")
	}
	if c.yes {
		return why, nil
	}
	input := bufio.NewScanner(r.cmd.InOrStdin())
	if why == "" {
		why, err = r.ask(input, "Why? ")
		if err != nil {
			return "", err
		}
	}
	if why == "" {
		return "", fmt.Errorf("%w: the record needs a reason", errNotConfirmed)
	}
	reply, err := r.ask(input, `Type "yes" to go ahead: `)
	if err == nil && !strings.EqualFold(reply, "yes") {
		err = errNotConfirmed
	}
	return why, err
}

func (r *session) ask(input *bufio.Scanner, question string) (string, error) {
	r.aside.Flush()
	fmt.Fprint(r.cmd.ErrOrStderr(), question)
	// Nothing interrupts a read from a terminal, so it is left behind if the user gives up.
	answered := make(chan bool, 1)
	go func() { answered <- input.Scan() }()
	select {
	case <-r.ctx.Done():
		r.aside.Line("")
		return "", errNotConfirmed
	case ok := <-answered:
		if !ok {
			r.aside.Line("")
			return "", fmt.Errorf("%w: nobody answered (%w); a script gives --yes and --why", errNotConfirmed, cmp.Or(input.Err(), io.EOF))
		}
		return strings.TrimSpace(input.Text()), nil
	}
}

func applied(result structs.Result) string {
	if result.Unchanged {
		return "Nothing changed, as there was nothing to do"
	}
	return fmt.Sprint("Applied at index ", result.Index)
}
