package offline

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/volclaim/volclaim/cmd/volclaim/internal/nomad"
	"github.com/volclaim/volclaim/fsm/replay"
	"github.com/volclaim/volclaim/internal/core/codec"
)

const (
	standardInput = "standard input"
	maxInputBytes = 32 << 30
)

// withSource calls read with the path that a SOURCE argument stands for. For "-" that
// is a private copy of standard input, since zip archives and logs are not read in order.
func withSource(cmd *cobra.Command, source string, read func(path string) error) error {
	if source != "-" {
		return read(source)
	}
	dir, err := os.MkdirTemp("", "volclaim-")
	if err != nil {
		return fmt.Errorf("keeping a copy of %s: %w", standardInput, err)
	}
	defer func() { _ = os.RemoveAll(dir) }()
	path := filepath.Join(dir, "input")
	if err := copyInput(cmd.Context(), cmd.InOrStdin(), path); err != nil {
		return err
	}
	err = read(path)
	if err != nil && strings.Contains(err.Error(), strconv.Quote(path)) {
		return errors.New(strings.ReplaceAll(err.Error(), strconv.Quote(path), standardInput))
	}
	return err
}

func copyInput(ctx context.Context, input io.Reader, path string) error {
	copied := make(chan error, 1)
	go func() { // a read of a pipe cannot be interrupted
		file, err := os.Create(path)
		if err != nil {
			copied <- err
			return
		}
		size, err := io.Copy(file, io.LimitReader(input, maxInputBytes+1))
		switch {
		case err == nil && size == 0:
			err = errors.New("it is empty")
		case size > maxInputBytes:
			err = fmt.Errorf("it is over the limit of %d GiB", maxInputBytes>>30)
		}
		copied <- cmp.Or(err, file.Close())
	}()
	select {
	case <-ctx.Done():
		return ctx.Err()
	case err := <-copied:
		if err != nil {
			return fmt.Errorf("reading %s: %w", standardInput, err)
		}
		return nil
	}
}

// withReplay calls read with a replay of a SOURCE argument, which must be volclaim's own.
func withReplay(cmd *cobra.Command, source string, cfg replay.Config, read func(*replay.Replay) error) error {
	return withSource(cmd, source, func(path string) error {
		if nomad.Recognize(path) {
			return fmt.Errorf("%q is neither a raft directory nor a backup of volclaim. Unpack it if it is one; "+
				"if it is Nomad's state, it has no history, but `volclaim explain` reads it", path)
		}
		r, err := replay.Open(cmd.Context(), path, cfg)
		if err != nil {
			return withWrappingHint(err)
		}
		defer func() { _ = r.Close() }() // it was only read
		return withWrappingHint(read(r))
	})
}

// withWrappingHint adds to an error about data that is foreign, not just damaged.
func withWrappingHint(err error) error {
	if errors.Is(err, codec.ErrForeign) {
		return fmt.Errorf("%w. Give a raft directory or a backup of volclaim, or to explain, a snapshot of Nomad's. "+
			"If a host wraps volclaim's data in its own, read it with package fsm/replay and unwrap functions", err)
	}
	return err
}

// indexFlag is a log index. Unlike an ordinary number flag, it does not take a
// leading zero for octal: people copy indexes from padded columns.
type indexFlag struct {
	value uint64
	given bool
}

func (f *indexFlag) Set(text string) error {
	value, err := strconv.ParseUint(text, 10, 64)
	if err != nil {
		value, err = strconv.ParseUint(text, 0, 64) // as in 0x10 or 5_120
	}
	if err != nil {
		return errors.New("an index is a whole number, zero or more")
	}
	*f = indexFlag{value, true}
	return nil
}

func (f *indexFlag) String() string { return strconv.FormatUint(f.value, 10) }
func (f *indexFlag) Type() string   { return "INDEX" }

// end returns the index at which a command with this as its --to flag stops.
func (f *indexFlag) end(r *replay.Replay) (uint64, error) {
	switch {
	case !f.given:
		return r.LastIndex(), nil
	case f.value > r.LastIndex():
		return 0, fmt.Errorf("--to %d is past the end: the last index is %d", f.value, r.LastIndex())
	}
	return f.value, nil
}
