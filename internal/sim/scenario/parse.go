// Package scenario reads scenario files and plays them on a [rig.Rig]. The
// format is described in docs/testing.md.
package scenario

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/volclaim/volclaim/internal/sim/rig"
	"github.com/volclaim/volclaim/internal/sim/spelling"
	"github.com/volclaim/volclaim/structs"
)

// Limits on a file.
const (
	MaxFileBytes = 4 << 20
	maxLineBytes = 64 << 10
	maxErrors    = 20
)

// Scenario is a parsed file.
type Scenario struct {
	name       string
	statements []Statement
}

// Statement is one line.
type Statement struct {
	line    int
	text    string
	refusal structs.Reason // the one that is expected, if any
	names   []name         // those that the scenario must have brought in by now
	do      action
}

// name is a thing that a statement speaks of.
type name struct {
	kind rig.Kind
	text string
}

type action func(*rig.Rig) error

// ReadFile parses a file.
func ReadFile(path string) (*Scenario, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, errors.New(Printable(err.Error()))
	}
	defer func() { _ = f.Close() }() // it was only read
	return Read(path, f)
}

// Read parses a stream, which messages call name.
func Read(name string, r io.Reader) (*Scenario, error) {
	data, err := io.ReadAll(io.LimitReader(r, MaxFileBytes+1))
	if err != nil {
		return nil, errors.New(Printable(err.Error()))
	}
	return Parse(name, data)
}

// Parse parses a scenario. Its error names every malformed line.
func Parse(name string, data []byte) (*Scenario, error) {
	s := &Scenario{name: Printable(name)}
	if len(data) > MaxFileBytes {
		return nil, fmt.Errorf("%s: the file is over the limit of %d bytes", s.name, MaxFileBytes)
	}
	text, _, err := transform.String(unicode.BOMOverride(transform.Nop), string(data))
	if err != nil {
		return nil, fmt.Errorf("%s:1: %w", s.name, err)
	}
	var faults []error
	number := 0
	for line := range strings.SplitSeq(plainLines.Replace(text), "\n") {
		number++
		statement, err := parseLine(fmt.Sprintf("%s:%d: ", s.name, number), line)
		switch {
		case err != nil && len(faults) == maxErrors:
			return nil, errors.Join(append(faults, fmt.Errorf("%s: and more", s.name))...)
		case err != nil:
			faults = append(faults, fmt.Errorf("%s:%d: %w", s.name, number, err))
		case statement.do != nil:
			statement.line = number
			s.statements = append(s.statements, statement)
		}
	}
	if len(faults) == 0 && len(s.statements) == 0 {
		faults = append(faults, fmt.Errorf("%s:1: the file has no statement", s.name))
	}
	if len(faults) > 0 {
		return nil, errors.Join(faults...)
	}
	return s, nil
}

// plainLines undoes what editors do to lines. A byte-order mark is left inside
// a text when two files are joined, and DOS ends a file with Ctrl-Z.
var plainLines = strings.NewReplacer("\r\n", "\n", "\r", "\n", "\ufeff", "", "\x1a", "")

var colorCode = regexp.MustCompile(`^[^#]*\x1b\[[0-9;]*m`)

// ParseLine parses one line. A blank one gives the zero statement.
func ParseLine(line string) (Statement, error) { return parseLine("", line) }

// parseLine parses the line that messages place at origin.
func parseLine(origin, line string) (Statement, error) {
	if len(line) > maxLineBytes {
		return Statement{}, fmt.Errorf("the line is over the limit of %d bytes", maxLineBytes)
	}
	if colorCode.MatchString(line) {
		return Statement{}, errors.New("the line has a terminal's color codes in it; copy it as plain text")
	}
	line, _, _ = strings.Cut(line, "#")
	if strings.Contains(line, "\x00") {
		return Statement{}, errors.New("the line has a NUL byte, as UTF-16 with no byte-order mark does; save it as UTF-8")
	}
	if !utf8.ValidString(line) {
		return Statement{}, errors.New("the line is not valid UTF-8; save the file as UTF-8")
	}
	s := Statement{text: strings.Join(strings.Fields(line), " ")}
	body, reason, refused := strings.Cut(s.text, "=>")
	if !strings.HasPrefix(strings.ToLower(body), "expect explain ") { // which ends in free text
		body = strings.ReplaceAll(body, ", ", ",")
	}
	words := strings.Fields(body)
	if len(words) == 0 && !refused {
		return Statement{}, nil
	}

	form, a, err := match(statements, "statement", words)
	if err == nil && form.name == "expect" {
		form, a, err = match(expectations, "expectation", words[1:])
		form.name = "expect " + form.name
	}
	if err != nil {
		return s, err
	}
	a.label = origin + Printable(s.text)
	a.read(form)
	if refused && !form.commits {
		a.fail("it commits no command, so it cannot be refused")
	} else if refused {
		s.refusal = oneOf(a, "reason", strings.TrimSpace(reason), reasons)
	}
	if a.err == nil {
		s.do, s.names = form.build(a), a.names(form)
	}
	if a.err != nil {
		return s, fmt.Errorf("%s: %w", form.name, a.err)
	}
	return s, nil
}

// form is the grammar of one statement.
type form struct {
	name string

	// args names the words that must come first. options holds "name=" for an
	// option with a value and "name" for a flag; those with a "!" are required,
	// and those with a "*" may be repeated.
	args, options string

	commits bool

	// introduces says that the first word may be a new name, and foresees that
	// the options may name things that do not exist.
	introduces, foresees bool

	build func(*args) action
}

func match(forms map[string]form, what string, words []string) (form, *args, error) {
	known := func() []string { return slices.Sorted(maps.Keys(forms)) }
	if len(words) == 0 {
		return form{}, nil, fmt.Errorf("the %s is missing: want one of %s", what, strings.Join(known(), ", "))
	}
	name := strings.ToLower(words[0])
	f, ok := forms[name]
	if !ok {
		return form{}, nil, unknown(what, words[0], known())
	}
	f.name = name
	return f, &args{words: words[1:]}, nil
}

// unknown suggests a valid word if one is close, and otherwise lists them all.
func unknown(what, word string, valid []string) error {
	if len(valid) == 0 {
		return fmt.Errorf("unexpected %.80q: it takes no %s", word, what)
	}
	if nearest, likely := spelling.Nearest(word, valid); likely {
		return fmt.Errorf("unknown %s %.80q; did you mean %q?", what, word, nearest)
	}
	return fmt.Errorf("unknown %s %.80q: want one of %s", what, word, strings.Join(valid, ", "))
}
