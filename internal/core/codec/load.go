package codec

import (
	"cmp"
	"runtime"
	"slices"

	"github.com/volclaim/volclaim/internal/core/tables"
)

// loader turns a snapshot's frames into tables.
type loader struct {
	rows tables.Loader
	meta *tables.Meta

	// decoding has the frames that are being decoded, oldest first. Each function
	// waits for its frame, and adds the rows.
	decoding []func() error
}

// load takes the next frame, and decodes it on a goroutine of its own. Its error may be
// that of an earlier one.
func (l *loader) load(kind uint8, data []byte) error {
	if kind == frameMeta {
		return l.loadMeta(data)
	}
	section := sections[slices.Index(frameOrder, kind)-1]
	var add func(*tables.Loader)
	done := make(chan error, 1)
	go func() {
		var err error
		add, err = section.Decode(data, decoder.UnmarshalFirst)
		done <- err
	}()
	l.decoding = append(l.decoding, func() error {
		if err := <-done; err != nil {
			return corrupt("%v", err)
		}
		add(&l.rows)
		return nil
	})
	return l.await(2 * runtime.GOMAXPROCS(0))
}

func (l *loader) loadMeta(data []byte) error {
	l.meta = new(tables.Meta)
	if err := decoder.Unmarshal(data, l.meta); err != nil {
		return corrupt("its one meta row: %v", err)
	}
	if slices.ContainsFunc(l.meta.Forced, func(f *tables.Forced) bool { return f == nil || f.Action == "" }) {
		return corrupt("a malformed meta row")
	}
	return nil
}

// await waits until no more than so many frames are being decoded. After an error, none is.
func (l *loader) await(frames int) (err error) {
	for len(l.decoding) > frames {
		err, l.decoding = cmp.Or(err, l.decoding[0]()), l.decoding[1:]
		if err != nil {
			frames = 0
		}
	}
	return err
}

// finish returns the tables of a snapshot whose header gave that level. Every frame
// has been awaited, and the first was the meta row's.
func (l *loader) finish(level int) (*tables.Tables, error) {
	if l.meta.Level != level {
		return nil, corrupt("its header has format level %d, and its state %d", level, l.meta.Level)
	}
	t, hidden := l.rows.Tables(*l.meta)
	if hidden > 0 {
		return nil, corrupt("%d of its rows repeat the key of another", hidden)
	}
	return t, nil
}
