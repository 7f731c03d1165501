// Package redact makes a driver's error fit to be logged and replicated.
package redact

import (
	"regexp"
	"strings"
)

// Flags removes mount flags from text.
func Flags(text string, flags []string) string {
	for _, flag := range flags {
		for _, option := range strings.Split(flag, ",") {
			_, value, _ := strings.Cut(option, "=")
			for _, part := range []string{option, value} {
				if len(part) >= 4 {
					text = strings.ReplaceAll(text, part, "[redacted]")
				} else if part != "" {
					text = regexp.MustCompile(`\b`+regexp.QuoteMeta(part)+`\b`).ReplaceAllString(text, "[redacted]")
				}
			}
		}
	}
	return text
}

// Clip returns text as valid UTF-8 of about limit bytes at most.
func Clip(text string, limit int) string {
	if len(text) > limit {
		text = text[:limit] + "…"
	}
	return strings.ToValidUTF8(text, "\uFFFD")
}
