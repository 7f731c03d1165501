package main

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

// printer writes what was read from someone's files. Every line passes through
// [visible], so no ID or error can move the cursor, forge a line or reorder one.
type printer struct {
	w       io.Writer
	bar     *progressBar
	pending bytes.Buffer // whole lines
	err     error
}

func newPrinter(cmd *cobra.Command) *printer {
	return &printer{w: cmd.OutOrStdout(), bar: newProgressBar(cmd.ErrOrStderr())}
}

func (p *printer) line(format string, args ...any) {
	fmt.Fprintln(p, visible(fmt.Sprintf(format, args...)))
}

// Write takes whole lines that are safe to print already, such as a timeline's.
func (p *printer) Write(lines []byte) (int, error) {
	p.pending.Write(lines)
	if p.bar != nil || p.pending.Len() > 32<<10 { // with a bar, someone is watching
		p.flush()
	}
	return len(lines), p.err
}

// compact returns value as JSON, to be part of a line.
func (p *printer) compact(value any) string { return p.encode(value, "") }

// document prints value as indented JSON.
func (p *printer) document(value any) {
	for line := range strings.SplitSeq(p.encode(value, "  "), "\n") {
		p.line("%s", line)
	}
}

func (p *printer) encode(value any, indent string) string {
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", indent)
	p.err = cmp.Or(p.err, encoder.Encode(value))
	return strings.TrimSuffix(text.String(), "\n")
}

func (p *printer) flush() {
	p.bar.clear()
	if p.err == nil && p.pending.Len() > 0 {
		_, p.err = p.w.Write(p.pending.Bytes())
	}
	p.pending.Reset()
}

// finish ends a command, given its error in reading the source, if any.
func (p *printer) finish(err error) error {
	p.flush()
	switch {
	case errors.Is(err, context.Canceled):
		return exitError{exitFailed, errors.New("interrupted")}
	case err != nil:
		return exitError{exitMisused, errors.New(visible(err.Error()))}
	case p.err != nil:
		return exitError{exitFailed, fmt.Errorf("writing the output: %w", p.err)}
	}
	return nil
}

// visible escapes all that does not print: control characters, those that steer
// bidirectional text, and the invisible. It does so as JSON does, so JSON keeps
// its meaning. Bytes that are not UTF-8 become U+FFFD.
func visible(text string) string {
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
