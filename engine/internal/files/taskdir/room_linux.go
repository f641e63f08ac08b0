package taskdir

import (
	"errors"
	"fmt"
	"os"

	"github.com/docker/go-units"
	"golang.org/x/sys/unix"
)

// maxReserve is the most that a tree leaves free for the store, the logs and the tasks.
const maxReserve = 64 << 20

// CheckRoom returns an error that matches ENOSPC if writing size bytes would all but fill dir's disk.
func CheckRoom(dir string, size int64) error {
	var disk unix.Statfs_t
	// A file system that counts no blocks has no limit on them.
	if unix.Statfs(dir, &disk) != nil || disk.Blocks == 0 {
		return nil
	}
	reserve := min(disk.Blocks*uint64(disk.Bsize)/20, maxReserve)
	if disk.Bavail*uint64(disk.Bsize) < uint64(size)+reserve {
		return fmt.Errorf("%w: it does not fit beside the %s that are kept free", unix.ENOSPC, units.BytesSize(float64(reserve)))
	}
	return nil
}

// SyncDisk syncs all that is on dir's file system. For many files that is far quicker than one by one.
func SyncDisk(dir string) error {
	folder, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(unix.Syncfs(int(folder.Fd())), folder.Close())
}
