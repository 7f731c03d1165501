package agent

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/structs"
)

func TestBadConfigurationsAreNamed(t *testing.T) {
	journal := func(text string) func(*Config) {
		return func(c *Config) {
			require.NoError(t, os.WriteFile(filepath.Join(c.Dir, "journal.json"), []byte(text), 0o600))
		}
	}
	f := newFixture(t)
	for want, spoil := range map[string]func(*Config){
		"ID is empty":                func(c *Config) { c.Node = "" },
		"Servers is empty":           func(c *Config) { c.Servers = nil },
		"not a host and a port":      func(c *Config) { c.Servers = []string{"leader"} },
		"or InsecureAllowPlaintext":  func(c *Config) { c.InsecureAllowPlaintext = false },
		"would trust any server":     func(c *Config) { c.TLS = &tls.Config{InsecureSkipVerify: true} },
		"every public authority":     func(c *Config) { c.TLS = new(tls.Config) },
		"Dir is empty":               func(c *Config) { c.Dir = "" },
		"a Watchdog needs Stop":      func(c *Config) { c.Stop, c.Watchdog = nil, new(fakeWatchdog) },
		"and one is -1s":             func(c *Config) { c.CheckInterval = -time.Second },
		"need a Watchdog":            func(c *Config) { c.Lease = time.Second },
		"the mount root cannot be":   func(c *Config) { c.MountRoot = "/" },
		"is damaged":                 journal(`{"version": 1, "mou`),
		"only up to version 2":       journal(`{"version": 3}`),
		"left the watchdog running":  journal(`{"version": 1, "boot_id": "boot", "armed": true}`),
		"another agent may be using": func(c *Config) { f.cfg.Dir = c.Dir; f.start() },
	} {
		cfg := f.cfg
		cfg.Dir = t.TempDir()
		spoil(&cfg)
		_, err := Start(cfg)
		assert.ErrorContains(t, err, want)
	}
	_, err := Start(Config{})
	assert.Error(t, err)
}

func TestWaitMountedSaysWhatItWaitedFor(t *testing.T) {
	cfg := newFixture(t).cfg // whose hub never answers
	a, err := Start(cfg)
	require.NoError(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
	defer cancel()
	_, err = a.WaitMounted(ctx, "a1")
	assert.ErrorIs(t, err, context.DeadlineExceeded)
	assert.ErrorContains(t, err, "leader")

	_, err = a.WaitMounted(t.Context(), "")
	assert.ErrorIs(t, err, structs.ReasonInvalid)
	require.NoError(t, a.Close())
	_, err = a.WaitMounted(t.Context(), "a1")
	assert.ErrorIs(t, err, ErrClosed)
}

func TestErrorsThatTakeTurnsAreLoggedOnce(t *testing.T) {
	var text strings.Builder
	var w warner
	log := slog.New(slog.NewTextHandler(&text, nil))
	for port := range 10 {
		w.warn(log, "refused", fmt.Errorf("write tcp :%d: broken pipe", port))
		w.warn(log, "refused", errors.New("expired certificate"))
	}
	assert.Equal(t, 2, strings.Count(text.String(), "refused"))
	w.warn(log, "refused", nil)
	w.warn(log, "refused", errors.New("expired certificate"))
	assert.Equal(t, 3, strings.Count(text.String(), "refused"))
}
