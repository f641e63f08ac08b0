//go:build unix

package main

import (
	"errors"
	"io/fs"
	"os"
	"syscall"
)

// copyOwner gives a file the owner of another, if this user may.
func copyOwner(f *os.File, from fs.FileInfo) error {
	if stat, ok := from.Sys().(*syscall.Stat_t); ok {
		if err := f.Chown(int(stat.Uid), int(stat.Gid)); !errors.Is(err, fs.ErrPermission) {
			return err
		}
	}
	return nil
}
