package live

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/volclaim/volclaim/cmd/volclaim/internal/cli"
	"github.com/volclaim/volclaim/internal/admin/api"
)

const maxTokenBytes = 1024

// ReadToken returns the token in a file, without what an editor puts around it.
func ReadToken(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", fmt.Errorf("reading the token: %w", err)
	}
	defer func() { _ = file.Close() }()
	text, err := io.ReadAll(io.LimitReader(file, 2*maxTokenBytes))
	if err != nil {
		return "", fmt.Errorf("reading the token: %w", err)
	}
	token := strings.Trim(string(text), "\ufeff \t\r\n")
	if strings.ContainsFunc(token, func(r rune) bool { return r < '!' || r > '~' }) {
		return "", fmt.Errorf("the token in %q must be one word of ASCII characters, saved as ASCII or UTF-8", path)
	}
	if len(token) < api.MinTokenBytes || len(token) > maxTokenBytes {
		return "", fmt.Errorf(`the token in %q must have %d to %d characters; "openssl rand -hex 16" makes one`, path, api.MinTokenBytes, maxTokenBytes)
	}
	return token, nil
}

// OwnToken returns the token in a file that only its owner may read, and makes the file if there is none.
func OwnToken(path string) (string, error) {
	token, err := ReadToken(path)
	if !errors.Is(err, fs.ErrNotExist) {
		return token, err
	}
	token = rand.Text()
	if err := cmp.Or(os.MkdirAll(filepath.Dir(path), 0o700), cli.ReplaceFile(path, []byte(token+"\n"))); err != nil {
		return "", fmt.Errorf("making the token: %w", err)
	}
	return token, nil
}
