// Package scenario reads scenario files and plays them on a [rig.Rig]. The
// format is described in docs/testing.md.
package scenario

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"unicode/utf16"

	"github.com/volclaim/volclaim/internal/sim/rig"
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
	do      action
}

type action func(*rig.Rig) error

// ReadFile parses a file.
func ReadFile(path string) (*Scenario, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, errors.New(Printable(err.Error()))
	}
	data, err := io.ReadAll(io.LimitReader(f, MaxFileBytes+1))
	if err = errors.Join(err, f.Close()); err != nil {
		return nil, errors.New(Printable(err.Error()))
	}
	return Parse(path, data)
}

// Parse parses a scenario. Its error names every malformed line.
func Parse(name string, data []byte) (*Scenario, error) {
	s := &Scenario{name: Printable(name)}
	if len(data) > MaxFileBytes {
		return nil, fmt.Errorf("%s: the file is over the limit of %d bytes", s.name, MaxFileBytes)
	}
	var faults []error
	number := 0
	for line := range strings.SplitSeq(decode(data), "\n") {
		number++
		statement, err := ParseLine(line)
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

// decode undoes what editors do to a text: UTF-16, byte-order marks, line endings.
func decode(data []byte) string {
	text := string(data)
	for mark, order := range map[string]binary.ByteOrder{"\xff\xfe": binary.LittleEndian, "\xfe\xff": binary.BigEndian} {
		if bytes.HasPrefix(data, []byte(mark)) {
			units := make([]uint16, len(data)/2)
			for i := range units {
				units[i] = order.Uint16(data[2*i:])
			}
			text = string(utf16.Decode(units))
		}
	}
	return strings.NewReplacer("\ufeff", "", "\r\n", "\n", "\r", "\n").Replace(strings.TrimSuffix(text, "\x1a"))
}

// ParseLine parses one line. A blank one gives the zero statement.
func ParseLine(line string) (Statement, error) {
	if len(line) > maxLineBytes {
		return Statement{}, fmt.Errorf("the line is over the limit of %d bytes", maxLineBytes)
	}
	line, _, _ = strings.Cut(line, "#")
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
	a.read(form)
	if refused && !form.commits {
		a.fail("it commits no command, so it cannot be refused")
	} else if refused {
		s.refusal = oneOf(a, "reason", strings.TrimSpace(reason), reasons)
	}
	if a.err == nil {
		s.do = form.build(a)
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
	// option with a value and "name" for a flag; those with a "!" are required.
	args, options string

	commits bool
	build   func(*args) action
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

func unknown(what, word string, valid []string) error {
	if len(valid) == 0 {
		return fmt.Errorf("unexpected %.80q: it takes no %s", word, what)
	}
	folded := strings.ToLower(word[:min(len(word), 80)])
	nearest := slices.MinFunc(valid, func(a, b string) int { return distance(folded, a) - distance(folded, b) })
	return fmt.Errorf("unknown %s %.80q; did you mean %q?", what, word, nearest)
}

// distance counts the insertions, deletions, changes and swaps from a to b.
func distance(a, b string) int {
	d := make([][]int, len(a)+1)
	for i := range d {
		d[i] = make([]int, len(b)+1)
		for j := range d[i] {
			if i == 0 || j == 0 {
				d[i][j] = i + j
				continue
			}
			d[i][j] = 1 + min(d[i-1][j], d[i][j-1], d[i-1][j-1])
			if a[i-1] == b[j-1] {
				d[i][j] = d[i-1][j-1]
			} else if i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1] {
				d[i][j] = min(d[i][j], d[i-2][j-2]+1)
			}
		}
	}
	return d[len(a)][len(b)]
}
