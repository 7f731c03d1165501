package cli

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestProgressBar(t *testing.T) {
	assert.Nil(t, newProgressBar(new(bytes.Buffer)))
	file, err := os.Create(filepath.Join(t.TempDir(), "log"))
	require.NoError(t, err)
	assert.Nil(t, newProgressBar(file))
	require.NoError(t, file.Close())

	var screen bytes.Buffer
	now := time.Unix(0, 0)
	out := &Printer{w: &screen, Bar: startProgressBar(&screen, func() time.Time { return now })}
	out.Bar.Update("log", 1, 10)
	assert.Empty(t, screen.String(), "short work shows none")

	now = now.Add(time.Second)
	out.Bar.Update("log", 5, 10)
	out.Bar.Update("log", 6, 10) // too soon after
	out.Line("a line")
	const bar = "reading the log      [===============               ]  50%"
	assert.Equal(t, "\r"+bar+"\r"+strings.Repeat(" ", len(bar))+"\ra line\n", screen.String())
}

func TestProgressOfUnknownLengthStaysOnOneLine(t *testing.T) {
	var terminal strings.Builder
	now := time.Now()
	bar := startProgressBar(&terminal, func() time.Time { return now })
	bar.Say("too early to be seen")
	now = now.Add(time.Second)
	bar.Say("a\nb" + strings.Repeat("x", 200))
	bar.Clear()
	require.Equal(t, `a\u000ab`+strings.Repeat("x", 71)+"\r"+strings.Repeat(" ", 79)+"\r", terminal.String())
}
