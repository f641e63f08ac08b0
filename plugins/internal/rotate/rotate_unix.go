//go:build unix

package rotate

import (
	"io/fs"
	"syscall"
)

const nonblock = syscall.O_NONBLOCK

// linked reports whether a file has a second name, which may be outside the folder.
func linked(info fs.FileInfo) bool {
	stat, ok := info.Sys().(*syscall.Stat_t)
	return ok && stat.Nlink > 1
}
