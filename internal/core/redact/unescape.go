package redact

import (
	"encoding/json"
	"html"
	"net/url"
	"regexp"
	"strconv"
	"strings"
)

// An escaping is a way in which a plugin may disguise a value that it echoes.
// They are undone one at a time, since a secret can itself look escaped.
type escaping struct {
	sequence *regexp.Regexp
	decode   func(string) string
}

var escapings = []escaping{
	{ // Go, JSON, protobuf text and the mount table
		regexp.MustCompile(`(?s)(?:\\u[[:xdigit:]]{4})+|\\(?:U[[:xdigit:]]{8}|x[[:xdigit:]]{2}|[0-7]{3}|.)`),
		decodeBackslash,
	},
	{regexp.MustCompile(`%[[:xdigit:]]{2}`), decodeURL},    // a URL's path
	{regexp.MustCompile(`%[[:xdigit:]]{2}|\+`), decodeURL}, // its query
	{regexp.MustCompile(`&#?\w+;`), html.UnescapeString},
	{regexp.MustCompile(`'\\''|'"'"'`), decodeQuote}, // the shell
	{regexp.MustCompile(`''`), decodeQuote},          // SQL and YAML
	{regexp.MustCompile(`""`), decodeQuote},          // CSV
}

func decodeQuote(s string) string { return s[:1] }

func decodeBackslash(s string) string {
	text, err := strconv.Unquote(`"` + s + `"`)
	// Only JSON knows surrogate pairs.
	if err == nil || json.Unmarshal([]byte(`"`+s+`"`), &text) == nil {
		return text
	}
	return s[1:]
}

func decodeURL(s string) string {
	text, _ := url.QueryUnescape(s) // the patterns admit valid escapes only
	return text
}

// A reading is a message with some escapes undone.
type reading struct {
	text   string
	origin []span // for each byte of text, where in the message it came from
}

type span struct{ from, to int }

func newReading(message string) reading {
	r := reading{text: message, origin: make([]span, len(message))}
	for i := range r.origin {
		r.origin[i] = span{i, i + 1}
	}
	return r
}

func (r reading) unescape(e escaping) reading {
	var text strings.Builder
	var origin []span
	done := 0
	for _, match := range e.sequence.FindAllStringIndex(r.text, -1) {
		from, to := match[0], match[1]
		decoded := e.decode(r.text[from:to])
		text.WriteString(r.text[done:from] + decoded)
		origin = append(origin, r.origin[done:from]...)
		for range len(decoded) {
			origin = append(origin, span{r.origin[from].from, r.origin[to-1].to})
		}
		done = to
	}
	text.WriteString(r.text[done:])
	return reading{text.String(), append(origin, r.origin[done:]...)}
}
