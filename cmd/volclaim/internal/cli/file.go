package cli

import (
	"errors"
	"os"
	"path/filepath"
)

// ReplaceFile writes a file. One that exists keeps its owner and its mode, and a new one is for
// its owner alone. A reader, even after a crash, finds either what was there before or all of data.
func ReplaceFile(path string, data []byte) error {
	file, err := os.CreateTemp(filepath.Dir(path), "."+filepath.Base(path))
	if err != nil {
		return err
	}
	defer func() { _ = os.Remove(file.Name()) }() // It is gone if all went well.
	_, err = file.Write(data)
	if err := errors.Join(err, keepOwner(file, path), file.Sync(), file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), path)
}
