package cli

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"unicode/utf16"

	"github.com/spf13/cobra"
)

// Printer writes what was read from someone's files. Every line passes through
// [Visible], so no ID or error can move the cursor, forge a line or reorder one.
type Printer struct {
	// Bar is nil unless standard error is a terminal.
	Bar *ProgressBar

	w       io.Writer
	pending bytes.Buffer // whole lines
	err     error
}

// NewPrinter returns the printer of a command's answer.
func NewPrinter(cmd *cobra.Command) *Printer {
	return &Printer{w: cmd.OutOrStdout(), Bar: newProgressBar(cmd.ErrOrStderr())}
}

// NewAside returns a printer to standard error, for previews and questions.
func NewAside(cmd *cobra.Command) *Printer { return &Printer{w: cmd.ErrOrStderr()} }

// Err returns the first error in writing.
func (p *Printer) Err() error { return p.err }

// Line prints one line.
func (p *Printer) Line(format string, args ...any) {
	fmt.Fprintln(p, Visible(fmt.Sprintf(format, args...)))
}

// Write takes whole lines that are safe to print already, such as a timeline's.
func (p *Printer) Write(lines []byte) (int, error) {
	p.pending.Write(lines)
	if p.Bar != nil || p.pending.Len() > 32<<10 { // with a bar, someone is watching
		p.Flush()
	}
	return len(lines), p.err
}

// Compact returns value as JSON, to be part of a line.
func (p *Printer) Compact(value any) string { return p.encode(value, "") }

// Document prints value as indented JSON.
func (p *Printer) Document(value any) {
	for line := range strings.SplitSeq(p.encode(value, "  "), "\n") {
		p.Line("%s", line)
	}
}

func (p *Printer) encode(value any, indent string) string {
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", indent)
	p.err = cmp.Or(p.err, encoder.Encode(value))
	return strings.TrimSuffix(text.String(), "\n")
}

// Flush writes what is pending.
func (p *Printer) Flush() {
	p.Bar.Clear()
	if p.err == nil && p.pending.Len() > 0 {
		_, p.err = p.w.Write(p.pending.Bytes())
	}
	p.pending.Reset()
}

// Finish ends a command, given its error in reading the source, if any.
func (p *Printer) Finish(err error) error {
	p.Flush()
	switch {
	case errors.Is(err, context.Canceled):
		return Exit(Failed, errors.New("interrupted"))
	case err != nil:
		return Exit(Misused, errors.New(Visible(err.Error())))
	case p.err != nil:
		return Exit(Failed, fmt.Errorf("writing the output: %w", p.err))
	}
	return nil
}

// Visible escapes all that does not print: control characters, those that steer
// bidirectional text, and the invisible. It does so as JSON does, so JSON keeps
// its meaning. Bytes that are not UTF-8 become U+FFFD.
func Visible(text string) string {
	var b strings.Builder
	b.Grow(len(text))
	for _, r := range text {
		if strconv.IsPrint(r) {
			b.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&b, `\u%04x`, unit)
		}
	}
	return b.String()
}
