package scenario

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/volclaim/volclaim/internal/sim/rig"
	"github.com/volclaim/volclaim/structs"
)

// Play plays the scenario to its end or its first failure. timeline may be nil.
// Afterwards, [rig.Rig.Unfired] has the warnings.
func (s *Scenario) Play(r *rig.Rig, timeline *Timeline) error {
	for i, statement := range s.statements {
		timeline.Statement(r.Elapsed(), statement.text)
		err := statement.Play(r)
		if err == nil && i == len(s.statements)-1 {
			err = broken(r.Check(true))
		}
		timeline.Flush()
		if err != nil {
			return fmt.Errorf("%s:%d: %s: %w", s.name, statement.line, Printable(statement.text), err)
		}
	}
	return nil
}

// Play plays one statement, and checks the promises. A refusal that was not
// expected is a [*structs.Refusal] in the error.
func (s Statement) Play(r *rig.Rig) error {
	// A line that asks for a refusal cannot pass by mistake, and may name
	// something unknown on purpose.
	for _, n := range s.names {
		if err := r.Known(n.kind, n.text); err != nil && s.refusal == "" {
			return err
		}
	}
	err := s.do(r)
	if violation := r.Check(false); violation != nil {
		return broken(violation)
	}
	refusal, refused := errors.AsType[*structs.Refusal](err)
	switch {
	case refused && refusal.Reason == s.refusal:
		return nil
	case refused && s.refusal != "":
		return fmt.Errorf("wanted it refused as %s, found it refused as %s: %s", string(s.refusal), string(refusal.Reason), refusal.Message)
	case refused:
		return fmt.Errorf("wanted it accepted, found it refused as %s: %w", string(refusal.Reason), err)
	case err == nil && s.refusal != "":
		return fmt.Errorf("wanted it refused as %s, found it accepted", string(s.refusal))
	}
	return err
}

func broken(violation error) error {
	if violation == nil {
		return nil
	}
	return fmt.Errorf("a promise was broken: %s", violation.Error())
}

// Printable escapes what a terminal would act on, and what is not UTF-8.
func Printable(text string) string {
	var b strings.Builder
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		if piece := text[:size]; strconv.IsPrint(r) && r != utf8.RuneError {
			b.WriteString(piece)
		} else {
			b.WriteString(strings.Trim(strconv.Quote(piece), `"`))
		}
		text = text[size:]
	}
	return b.String()
}
