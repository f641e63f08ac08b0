package main

import (
	"errors"
	"os"
	"path/filepath"
)

// writeWhole writes a file aside and renames it to path, so that no reader and no crash
// finds a part of it. It has mode 0600, unless prepare, which may be nil, changes that.
func writeWhole(path string, content []byte, prepare func(*os.File) error) error {
	f, err := os.CreateTemp(filepath.Dir(path), ".reconcile-*")
	if err != nil {
		return err
	}
	defer os.Remove(f.Name())
	_, err = f.Write(content)
	if err == nil && prepare != nil {
		err = prepare(f)
	}
	if err := errors.Join(err, f.Sync(), f.Close()); err != nil {
		return err
	}
	return os.Rename(f.Name(), path)
}
