// Package redact removes secrets and mount flags from the text of a driver's
// errors.
//
// It finds a whole value, as it is or quoted up to twice for Go, JSON, a URL or
// a shell. It does not find a part of a value, a value in another case, or one
// that is encoded in any other way, such as base64, hex or HTML.
package redact

import (
	"encoding/json"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

const (
	redacted = "[redacted]"

	// maxBytes is how much of a message is kept.
	maxBytes = 1 << 10

	// A flag shorter than this, such as "ro", turns up inside ordinary words,
	// so it is removed only where it stands alone.
	distinctBytes = 4
)

// Text returns the first kilobyte of message as valid UTF-8, with the secrets
// and the mount flags replaced. Each option of a flag that lists several counts
// as a value, and so does the second half of key=value.
func Text(message string, secrets, flags []string) string {
	// All values are marked before any is replaced, as they may overlap.
	hidden := make([]bool, min(len(message), maxBytes))
	hide := func(value string, inWords bool) {
		for _, form := range quoted(value) {
			for from := range hidden {
				to := from + len(form)
				if !strings.HasPrefix(message[from:], form) {
					continue
				}
				if !inWords && (inWord(message, from-1) || inWord(message, to)) {
					continue
				}
				for i := from; i < min(to, len(hidden)); i++ {
					hidden[i] = true
				}
			}
		}
	}
	for _, secret := range secrets {
		hide(secret, true)
		hide(strings.TrimSpace(secret), true) // one that was read from a file ends in a newline
	}
	for _, flag := range flags {
		hide(flag, len(flag) >= distinctBytes)
		for option := range strings.SplitSeq(flag, ",") {
			_, value, _ := strings.Cut(option, "=")
			for _, part := range []string{strings.TrimSpace(option), strings.Trim(value, `"' `)} {
				hide(part, len(part) >= distinctBytes)
			}
		}
	}

	var out strings.Builder
	for i := range hidden {
		if !hidden[i] {
			out.WriteByte(message[i])
		} else if i == 0 || !hidden[i-1] {
			out.WriteString(redacted)
		}
	}
	if len(message) > maxBytes {
		out.WriteString("…")
	}
	return strings.ToValidUTF8(out.String(), "\uFFFD")
}

// quoted returns value as it reads within quotes, and within quotes within
// quotes: a plugin often prints a request that has quoted its fields already.
func quoted(value string) []string {
	forms := []string{value}
	for range 2 {
		for _, form := range forms {
			inGo := strconv.Quote(form)
			inJSON, _ := json.Marshal(form) // a string cannot fail
			forms = append(forms,
				inGo[1:len(inGo)-1],
				string(inJSON[1:len(inJSON)-1]),
				url.QueryEscape(form),
				url.PathEscape(form),
				strings.ReplaceAll(form, `'`, `'\''`))
		}
		slices.Sort(forms)
		forms = slices.Compact(forms)
	}
	return forms
}

// inWord reports whether text has an ASCII letter or digit at i.
func inWord(text string, i int) bool {
	if i < 0 || i >= len(text) {
		return false
	}
	c := text[i]
	return 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9'
}
