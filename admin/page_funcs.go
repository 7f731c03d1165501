package admin

import (
	"fmt"
	"html/template"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/volclaim/volclaim/internal/admin/api"
	"github.com/volclaim/volclaim/internal/core/query"
	"github.com/volclaim/volclaim/structs"
)

var templateFuncs = template.FuncMap{
	"count": api.Count, "number": api.Number, "size": api.Size, "fullness": api.Fullness, "usage": api.Usage,
	"name": name, "sentence": sentence, "tone": tone, "chain": chain, "volumesOf": volumesOf,
	"volumeURL": volumeURL, "matchURL": matchURL, "causeURL": causeURL,
	"minus": func(a, b int) int { return a - b },
	"clock": func(t time.Time) string { return t.UTC().Format("15:04:05") },
	"stamp": func(t time.Time) string { return t.UTC().Format("2006-01-02 15:04:05 UTC") },
}

// name returns a user's text as it is, or quoted if any of it would be invisible or
// would reorder the text around it. The template escapes the result.
func name(text any) string {
	s := fmt.Sprint(text)
	if strings.ContainsFunc(s, func(r rune) bool { return !strconv.IsPrint(r) }) {
		return strconv.Quote(s)
	}
	return s
}

// sentence makes an error's message read as a sentence.
func sentence(message string) string {
	first, size := utf8.DecodeRuneInString(message)
	text := string(unicode.ToUpper(first)) + message[size:]
	if strings.HasSuffix(text, ".") || strings.HasSuffix(text, "?") || strings.HasSuffix(text, "”") {
		return text
	}
	return text + "."
}

var tones = map[string]string{
	"ready": "good", "mounted": "good", "active": "good",
	"waiting": "busy", "starting": "busy", "creating": "busy",
	"paused": "warn", "deregistering": "warn", "deleting": "warn", "fenced": "warn",
	"down":           "bad",
	string(api.Fine): "good", string(api.UnderWay): "busy", string(api.Attention): "warn", string(api.Stuck): "bad", string(api.Unknown): "bad",
}

// tone returns the class that colours a status, a state or a verdict.
func tone(word any) string {
	if class, ok := tones[fmt.Sprint(word)]; ok {
		return class
	}
	return "idle"
}

// chain lists a blocker and those behind it, down to the root.
func chain(b *structs.Blocker) (all []*structs.Blocker) {
	for ; b != nil; b = b.Behind {
		all = append(all, b)
	}
	return all
}

// volumesOf returns the volumes of claims, each once.
func volumesOf(claims []api.Claim) (keys []structs.VolumeKey) {
	for _, claim := range claims {
		if !slices.Contains(keys, claim.Volume) {
			keys = append(keys, claim.Volume)
		}
	}
	return keys
}

func volumeURL(key structs.VolumeKey) string {
	return "volume?" + url.Values{"namespace": {key.Canonical().Namespace}, "id": {key.ID}}.Encode()
}

func matchURL(m query.Match) string {
	switch m.Kind {
	case query.KindVolume:
		return volumeURL(structs.VolumeKey{Namespace: m.Namespace, ID: m.ID})
	case query.KindSnapshot:
		return "snapshots?" + url.Values{"namespace": {m.Namespace}, "id": {m.ID}}.Encode()
	case query.KindAllocation:
		return "claims?allocation=" + url.QueryEscape(m.ID)
	case query.KindNode:
		return "node?id=" + url.QueryEscape(m.ID)
	case query.KindPlugin:
		return "plugin?id=" + url.QueryEscape(m.ID)
	}
	return "./"
}
