package datadir

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// Trouble says why a write to the directory would fail, without making one.
func Trouble(dir string) error {
	err := unix.Access(dir, unix.W_OK)
	var disk unix.Statfs_t
	if err == nil && unix.Statfs(dir, &disk) == nil {
		free := disk.Bavail
		if os.Geteuid() == 0 {
			free = disk.Bfree
		}
		// A file system that counts no blocks or inodes has no limit on them.
		if (disk.Blocks > 0 && free == 0) || (disk.Files > 0 && disk.Ffree == 0) {
			err = unix.ENOSPC
		}
	}
	if err != nil {
		return fmt.Errorf("%s cannot be written: %w", dir, err)
	}
	return nil
}
