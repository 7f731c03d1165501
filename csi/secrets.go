package csi

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"unicode/utf8"

	"github.com/volclaim/volclaim/internal/core/redact"
	"github.com/volclaim/volclaim/structs"
)

// maxRecentValues bounds a [recentValues].
const maxRecentValues = 64

// secrets resolves a volume's secrets for a call, and remembers them and its flags.
func (c *Client) secrets(ctx context.Context, volume structs.VolumeKey, ref string, flags []string) (map[string]string, error) {
	c.recentFlags.add(flags)
	if ref == "" {
		return nil, nil
	}
	if c.config.Secrets == nil {
		return nil, futile(fmt.Errorf("the volume needs the secret %q, but Config.Secrets is not set", ref))
	}
	secrets, err := c.config.Secrets(ctx, volume, ref)
	if err != nil {
		err = fmt.Errorf("cannot resolve the secret %q: %q", ref, c.redactor(secrets, flags)(err.Error()))
		if ctx.Err() != nil {
			return nil, mark(err, structs.ErrNoEffect, ctx.Err())
		}
		return nil, unsent(err)
	}
	for key, value := range secrets {
		if !utf8.ValidString(key) || !utf8.ValidString(value) {
			return nil, futile(fmt.Errorf("the secret %q is not valid UTF-8, which CSI requires", ref))
		}
	}
	c.recentSecrets.add(slices.Collect(maps.Values(secrets)))
	return maps.Clone(secrets), nil
}

// redactor returns a function that removes from a plugin's text the given
// secrets and flags, and those of recent calls.
func (c *Client) redactor(secrets map[string]string, flags []string) func(string) string {
	return func(message string) string {
		return redact.Text(message, slices.AppendSeq(c.recentSecrets.list(), maps.Values(secrets)), append(c.recentFlags.list(), flags...))
	}
}

// recentValues holds the latest sensitive values that a plugin was sent. It may
// echo one in any later error: after the secret has changed, in a call for
// another volume, or in a probe.
type recentValues struct {
	mu     sync.Mutex
	values []string // oldest first, each once
}

func (r *recentValues) add(values []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, value := range values {
		// A shorter one would garble the errors of every other volume.
		if len(value) >= 4 {
			r.values = append(slices.DeleteFunc(r.values, func(old string) bool { return old == value }), value)
		}
	}
	r.values = slices.Delete(r.values, 0, max(0, len(r.values)-maxRecentValues))
}

func (r *recentValues) list() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.values)
}
