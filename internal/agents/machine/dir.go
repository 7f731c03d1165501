package machine

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
)

// Dir is the agent's own directory. Its methods take the names of files in it.
type Dir interface {
	List() ([]string, error)

	// Read fails with [io/fs.ErrNotExist] for a file that is missing.
	Read(name string) ([]byte, error)

	// Replace leaves either the old file or the new one, whenever the machine stops.
	// An empty file can be made on a full disk.
	Replace(name string, data []byte) error

	// Overwrite changes bytes that the file has already, which works on a full disk. They
	// outlast the process at once. They outlast a reboot once this or a later write is durable.
	Overwrite(name string, offset int, data []byte, durable bool) error

	// Rename and Remove are durable, and work on a full disk.
	Rename(from, to string) error
	Remove(name string) error

	Close() error
}

// realDir is locked, so that no second agent uses it.
type realDir struct{ *os.File }

// OpenDir is the real [Machine].OpenDir.
func OpenDir(path string) (Dir, error) {
	if err := os.MkdirAll(path, 0o700); err != nil {
		return nil, err
	}
	dir, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	if err := lock(dir); err != nil {
		return nil, errors.Join(fmt.Errorf("cannot lock %q, which another agent may be using: %w", path, err), dir.Close())
	}
	return realDir{dir}, nil
}

func (d realDir) Close() error { return errors.Join(unlock(d.File), d.File.Close()) }

func (d realDir) path(name string) string { return filepath.Join(d.Name(), name) }

func (d realDir) List() (names []string, _ error) {
	entries, err := os.ReadDir(d.Name())
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names, err
}

func (d realDir) Read(name string) ([]byte, error) { return os.ReadFile(d.path(name)) }

func (d realDir) Replace(name string, data []byte) error {
	next, err := os.OpenFile(d.path("."+name+".new"), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = next.Write(data)
	if err := errors.Join(err, next.Sync(), next.Close()); err != nil {
		return errors.Join(err, os.Remove(next.Name()))
	}
	return d.Rename(filepath.Base(next.Name()), name)
}

func (d realDir) Overwrite(name string, offset int, data []byte, durable bool) error {
	file, err := os.OpenFile(d.path(name), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = file.WriteAt(data, int64(offset))
	if err == nil && durable {
		err = syncData(file)
	}
	return errors.Join(err, file.Close())
}

func (d realDir) Rename(from, to string) error {
	return errors.Join(os.Rename(d.path(from), d.path(to)), d.Sync())
}

func (d realDir) Remove(name string) error { return errors.Join(os.Remove(d.path(name)), d.Sync()) }
