// Package redact removes secrets and mount flags from the text of a driver's
// errors, even where it has escaped, encoded or cut them.
package redact

import (
	"encoding/base64"
	"encoding/hex"
	"slices"
	"strings"
	"sync"
)

const (
	redacted = "[redacted]"

	// Any run of this many bytes from a sensitive value is removed, which
	// catches an echo that was cut short, wrapped or taken apart.
	fragmentBytes = 8

	// Values shorter than this, such as the flag "ro", turn up inside
	// ordinary words.
	distinctBytes = 4

	// Of a plugin's message, more is searched than shown, so that a value
	// which straddles the cut is found.
	shownBytes    = 1 << 10
	searchedBytes = 2 << 10

	// maxEscapeDepth is how many layers of escaping are seen through.
	maxEscapeDepth = 3

	// Enough for several maps of secrets at the size that CSI allows, 4 KiB.
	maxConfidedBytes = 16 << 10
)

// Confided remembers the latest sensitive values that a plugin was given. It may
// echo one in any later error: after the secret has changed, in a call for
// another volume, or in a probe.
type Confided struct {
	mu     sync.Mutex
	values []string // oldest first
	size   int
}

// Remember adds the values of one call.
func (c *Confided) Remember(secrets map[string]string, flags []string) {
	values := flagParts(flags)
	for _, secret := range secrets {
		values = append(values, secret)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, value := range values {
		if len(value) < distinctBytes {
			continue
		}
		value = value[:min(len(value), maxConfidedBytes/4)]
		if i := slices.Index(c.values, value); i >= 0 {
			c.values = slices.Delete(c.values, i, i+1)
			c.size -= len(value)
		}
		c.values = append(c.values, value)
		c.size += len(value)
	}
	for c.size > maxConfidedBytes {
		c.size -= len(c.values[0])
		c.values = slices.Delete(c.values, 0, 1)
	}
}

// Redactor returns a function that removes from a plugin's text the given
// secrets and flags, and those that are remembered. It also cuts the text to
// about a kilobyte.
func (c *Confided) Redactor(secrets map[string]string, flags []string) func(string) string {
	n := needles{fragments: map[string]bool{}}
	for _, secret := range secrets {
		n.addEncodings(secret)
	}
	for _, part := range flagParts(flags) {
		if len(part) < distinctBytes {
			n.words = append(n.words, foldASCII(part))
		} else {
			n.addEncodings(part)
		}
	}
	c.mu.Lock()
	remembered := slices.Clone(c.values)
	c.mu.Unlock()
	for _, value := range remembered {
		n.addEncodings(value)
	}
	return n.redact
}

// flagParts returns the flags, the options of a flag that lists several, and the
// value of each key=value.
func flagParts(flags []string) []string {
	var parts []string
	for _, flag := range flags {
		for _, option := range append(strings.Split(flag, ","), flag) {
			_, value, _ := strings.Cut(option, "=")
			parts = append(parts, strings.TrimSpace(option), strings.Trim(value, `"' `))
		}
	}
	slices.Sort(parts)
	return slices.DeleteFunc(slices.Compact(parts), func(part string) bool { return part == "" })
}

// needles are what to look for, in lower case.
type needles struct {
	fragments map[string]bool // of up to fragmentBytes, found anywhere
	words     []string        // found only where they stand alone
}

func (n *needles) add(value string) {
	value = foldASCII(value)
	size := min(len(value), fragmentBytes)
	for i := 0; size > 0 && i+size <= len(value); i++ {
		n.fragments[value[i:i+size]] = true
	}
}

func (n *needles) addEncodings(value string) {
	n.add(value)
	n.add(strings.TrimSpace(value)) // a secret read from a file ends in a newline
	if len(value) < distinctBytes {
		return
	}
	n.add(hex.EncodeToString([]byte(value)))
	// Within a longer text, such as user:password, a value can begin at any of
	// the three offsets of a base64 group.
	for offset := range 3 {
		rest := []byte(value[offset:])
		for _, encoding := range []*base64.Encoding{base64.RawStdEncoding, base64.RawURLEncoding} {
			if whole := encoding.EncodeToString(rest)[:len(rest)*8/6]; len(whole) >= distinctBytes {
				n.add(whole)
			}
		}
	}
}

func (n *needles) redact(message string) string {
	hidden := make([]bool, min(len(message), searchedBytes))
	n.search(newReading(message[:len(hidden)]), maxEscapeDepth, hidden)

	var out strings.Builder
	for i := range min(len(message), shownBytes) {
		if !hidden[i] {
			out.WriteByte(message[i])
		} else if i == 0 || !hidden[i-1] {
			out.WriteString(redacted)
		}
	}
	if len(message) > shownBytes {
		out.WriteString("…")
	}
	return out.String()
}

// search hides what it finds in r, and in every way of unescaping r.
func (n *needles) search(r reading, depth int, hidden []bool) {
	text := foldASCII(r.text)
	hide := func(from, to int) {
		for i := r.origin[from].from; i < r.origin[to-1].to; i++ {
			hidden[i] = true
		}
	}
	for from := range len(text) {
		for to := from + 1; to <= min(from+fragmentBytes, len(text)); to++ {
			if n.fragments[text[from:to]] {
				hide(from, to)
			}
		}
		for _, word := range n.words {
			to := from + len(word)
			if strings.HasPrefix(text[from:], word) && !inWord(text, from-1) && !inWord(text, to) {
				hide(from, to)
			}
		}
	}
	if depth == 0 {
		return
	}
	for _, e := range escapings {
		if next := r.unescape(e); next.text != r.text {
			n.search(next, depth-1, hidden)
		}
	}
}

func inWord(text string, i int) bool {
	return i >= 0 && i < len(text) && ('a' <= text[i] && text[i] <= 'z' || '0' <= text[i] && text[i] <= '9')
}

// foldASCII lowers the case and, unlike strings.ToLower, moves no byte.
func foldASCII(s string) string {
	b := []byte(s)
	for i, c := range b {
		if 'A' <= c && c <= 'Z' {
			b[i] = c - 'A' + 'a'
		}
	}
	return string(b)
}
