package remote

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/volclaim/volclaim/internal/admin/action"
	"github.com/volclaim/volclaim/internal/admin/api"
	"github.com/volclaim/volclaim/structs"
)

func newApplyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "apply FILE", Short: "Apply any commands from a JSON file, all or none", Args: cobra.ExactArgs(1),
		Long: `Apply sends the commands in FILE, which is a JSON list such as

  [{"type": "SetPolicy", "command": {"fence_after": 300000000000}}]

The types are those of the Go package structs. It always previews and asks.`,
	}
	c := newConsent(cmd).addAsOf(cmd)
	return connected(cmd, func(r *session, args []string) error {
		commands, err := readCommands(args[0])
		if err != nil {
			return err
		}
		a := action.Action{Title: "Apply " + api.Count(len(commands), "command"), Effect: "All take effect, or none.", Vouch: "What they state is true."}
		for _, command := range commands {
			a.Parts = append(a.Parts, command.String())
			if one, _ := action.Of(command); one.Vouch != "" {
				a.Vouch += " " + one.Vouch
			}
		}
		result, sent, err := r.send(c, a, commands)
		if err != nil || !sent {
			return err
		}
		return answer(r, result, nil, func() { r.out.Line("%s.", applied(result)) })
	})
}

func readCommands(path string) ([]structs.Command, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, misuse("%v", err)
	}
	defer func() { _ = file.Close() }()
	text, err := io.ReadAll(io.LimitReader(file, api.MaxRequestBytes+1))
	if err != nil {
		return nil, misuse("%v", err)
	}
	if len(text) > api.MaxRequestBytes {
		return nil, misuse("%q is larger than %s", path, api.Size(api.MaxRequestBytes))
	}
	var list []structs.CommandJSON
	text = bytes.TrimPrefix(text, []byte("\ufeff"))
	err = json.Unmarshal(text, &list)
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		err = fmt.Errorf("line %d: %w", 1+bytes.Count(text[:syntax.Offset], []byte("\n")), err)
	}
	if err != nil {
		return nil, misuse("%q is not a list of commands in JSON and UTF-8: %v", path, err)
	}
	commands := make([]structs.Command, len(list))
	for i, c := range list {
		commands[i] = c.Command
	}
	return commands, nil
}
