package redact

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"html"
	"math/rand/v2"
	"net/url"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func redactSecret(secret, message string) string {
	return new(Confided).Redactor(map[string]string{"key": secret}, nil)(message)
}

func TestRedactSeesThroughEscapes(t *testing.T) {
	inner := func(quoted string) string { return quoted[1 : len(quoted)-1] }
	escapes := []func(string) string{
		func(s string) string { return s },
		func(s string) string { return inner(strconv.Quote(s)) },
		func(s string) string { return inner(strconv.QuoteToASCII(s)) },
		func(s string) string { quoted, _ := json.Marshal(s); return inner(string(quoted)) },
		func(s string) string { return strings.ReplaceAll(s, `'`, `'\''`) },
		url.QueryEscape,
		url.PathEscape,
		html.EscapeString,
	}
	alphabet := []string{"a", "Z", "7", "n", " ", `"`, "'", `\`, "%", "%41", "+", "&", "<", "/", "\n", "\x01", "é", "𝄞"}
	random := rand.New(rand.NewPCG(1, 2))
	for range 500 {
		secret := "x"
		for range 1 + random.IntN(12) {
			secret += alphabet[random.IntN(len(alphabet))]
		}
		secret += "y"
		echo := secret
		for range maxEscapeDepth {
			echo = escapes[random.IntN(len(escapes))](echo)
		}
		require.Equal(t, "(("+redacted+"))", redactSecret(secret, "(("+echo+"))"), "%q as %q", secret, echo)
	}
}

func TestRedactSecrets(t *testing.T) {
	const key = "-----BEGIN KEY-----\nMIIEvQIBADANBgkq\nhkiG9w0BAQEFAASC\n"
	for _, test := range []struct{ name, secret, message, want string }{
		{"unrelated", "hunter2", "volume is busy", "volume is busy"},
		{"empty", "", "volume is busy", "volume is busy"},
		{"short, in a word", "pw", "user:xpwx", "user:x[redacted]x"},
		{"other case", "Hunter2", "bad HUNTER2", "bad [redacted]"},
		{"trimmed", "abc12\n", "bad abc12.", "bad [redacted]."},
		{"cut short", "0123456789abcdef", "bad 012345678...", "bad [redacted]..."},
		{"one line of many", key, "at hkiG9w0BAQEFAASC: bad", "at [redacted]: bad"},
		{"mount table", "a b", `opts a\040b`, "opts [redacted]"},
		{"surrogates", "a𝄞", `bad a\ud834\udd1e`, "bad [redacted]"},
		{"hex", "hunter2", fmt.Sprintf("bad %X", "hunter2"), "bad [redacted]"},
		{"base64", "hunter", "bad " + base64.StdEncoding.EncodeToString([]byte("hunter")), "bad [redacted]"},
		{"basic auth", "hunter2-sesame", base64.StdEncoding.EncodeToString([]byte("bob:hunter2-sesame")), "Ym9iOmh1[redacted]"},
		{"across the cut", "hunter2", strings.Repeat(".", shownBytes-3) + "hunter2", strings.Repeat(".", shownBytes-3) + "[redacted]…"},
		{"huge", "hunter2", strings.Repeat("hunter2", 1<<20), "[redacted]…"},
	} {
		assert.Equal(t, test.want, redactSecret(test.secret, test.message), test.name)
	}
}

func TestRedactMountFlags(t *testing.T) {
	redact := new(Confided).Redactor(nil, []string{"ro", "pass=s3same", `user="bob",pin=42`})
	for message, want := range map[string]string{
		"mount -o ro,pass=s3same: wrong": "mount -o [redacted],[redacted]: wrong",
		"error: s3same is wrong":         "error: [redacted] is wrong",
		"bob has pin 42, not 421":        "[redacted] has pin [redacted], not 421",
		`options:\nro`:                   `options:\n[redacted]`,
	} {
		assert.Equal(t, want, redact(message))
	}
}

func TestConfidedKeepsTheLatestWithinItsBound(t *testing.T) {
	var c Confided
	c.Remember(map[string]string{"key": "forgotten"}, nil)
	for i := range 100 {
		c.Remember(map[string]string{"key": strings.Repeat(strconv.Itoa(i), 500)}, []string{"in-steady-use"})
	}
	assert.Equal(t, len(strings.Join(c.values, "")), c.size)
	assert.LessOrEqual(t, c.size, maxConfidedBytes)
	assert.Equal(t, "forgotten [redacted] [redacted]", c.Redactor(nil, nil)("forgotten in-steady-use 99999999"))
}

func FuzzRedact(f *testing.F) {
	f.Add(`pa"ss`, `\u00e9 %zz &#0; \`, `'\''`)
	f.Fuzz(func(t *testing.T, secret, before, after string) {
		got := redactSecret(secret, before+secret+after)
		for part := range strings.SplitSeq(strings.TrimSuffix(got, "…"), redacted) {
			if secret != "" {
				assert.NotContains(t, part, secret)
			}
		}
	})
}
