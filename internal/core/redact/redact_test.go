package redact

import (
	"encoding/json"
	"net/url"
	"strconv"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
)

func TestQuotedSecretsAreFound(t *testing.T) {
	const secret = "a \"b\" 'c' \\ & <d>/\n\x01é𝄞%41"
	inner := func(quoted string) string { return quoted[1 : len(quoted)-1] }
	quotings := map[string]func(string) string{
		"none":  func(s string) string { return s },
		"Go":    func(s string) string { return inner(strconv.Quote(s)) },
		"JSON":  func(s string) string { quoted, _ := json.Marshal(s); return inner(string(quoted)) },
		"shell": func(s string) string { return strings.ReplaceAll(s, `'`, `'\''`) },
		"query": url.QueryEscape,
		"path":  url.PathEscape,
	}
	for first, quote := range quotings {
		for second, again := range quotings {
			assert.Equal(t, "(([redacted]))", Text("(("+again(quote(secret))+"))", []string{secret}, nil), "%s, then %s", first, second)
		}
	}
}

func TestSecrets(t *testing.T) {
	dots := strings.Repeat(".", maxBytes-3)
	for _, test := range []struct {
		name          string
		secrets       []string
		message, want string
	}{
		{"unrelated", []string{"hunter2"}, "volume is busy", "volume is busy"},
		{"empty", []string{""}, "volume is busy", "volume is busy"},
		{"short, in a word", []string{"pw"}, "user:xpwx", "user:x[redacted]x"},
		{"read from a file", []string{"abc12\n"}, "bad abc12.", "bad [redacted]."},
		{"overlapping", []string{"abcd", "cdef"}, "bad abcdef.", "bad [redacted]."},
		{"across the cut", []string{"hunter2"}, dots + "hunter2", dots + "[redacted]…"},
		{"huge", []string{"hunter2"}, strings.Repeat("hunter2", 1<<20), "[redacted]…"},
		{"cut within a character", nil, dots + "𝄞", dots + "\uFFFD…"},
	} {
		assert.Equal(t, test.want, Text(test.message, test.secrets, nil), test.name)
	}
}

func TestMountFlags(t *testing.T) {
	flags := []string{"ro", "pass=s3same", `user="bob",pin=42`}
	for message, want := range map[string]string{
		"mount -o ro,pass=s3same: wrong": "mount -o [redacted],[redacted]: wrong",
		"error: s3same is wrong":         "error: [redacted] is wrong",
		"bob has pin 42, not 421":        "[redacted] has pin [redacted], not 421",
	} {
		assert.Equal(t, want, Text(message, nil, flags))
	}
}

func FuzzRedact(f *testing.F) {
	f.Add(`pa"ss`, `\u00e9 %zz &#0; \`, `'\''`)
	f.Fuzz(func(t *testing.T, secret, before, after string) {
		got := Text(before+secret+after, []string{secret}, nil)
		assert.True(t, utf8.ValidString(got))
		if secret == "" || !utf8.ValidString(secret) || strings.ContainsRune(secret, utf8.RuneError) {
			return // the replacement of broken UTF-8 could spell it
		}
		for part := range strings.SplitSeq(strings.TrimSuffix(got, "…"), redacted) {
			assert.NotContains(t, part, secret)
		}
	})
}
