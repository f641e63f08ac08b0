package taskdir

import (
	"io/fs"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

var engineUID = os.Geteuid()

func writable() error { return nil }

func ownedBy(info fs.FileInfo, owner Owner) bool {
	if owner.UID < 0 {
		owner.UID = engineUID
	}
	stat, ok := info.Sys().(*syscall.Stat_t)
	return ok && int(stat.Uid) == owner.UID && (owner.GID < 0 || int(stat.Gid) == owner.GID)
}

func ownerOf(info fs.FileInfo) Owner {
	if stat, ok := info.Sys().(*syscall.Stat_t); ok {
		return Owner{int(stat.Uid), int(stat.Gid)}
	}
	return Engine
}

// startWriteback is a hint: the sync that follows reports any failure.
func startWriteback(file *os.File) {
	_ = unix.SyncFileRange(int(file.Fd()), 0, 0, unix.SYNC_FILE_RANGE_WRITE)
}

// isGuest reports whether a user needs leave to use the engine's files.
func isGuest(user Owner) bool { return user.UID > 0 && user.UID != engineUID }

func isInMemory(dir string) bool {
	var stat unix.Statfs_t
	return unix.Statfs(dir, &stat) == nil && (stat.Type == unix.TMPFS_MAGIC || uint32(stat.Type) == unix.RAMFS_MAGIC)
}
