package process

import (
	"os"

	"golang.org/x/sys/unix"
)

// LineageOf returns the lineage of a process, or an error if it has gone.
func LineageOf(pid int) (Lineage, error) {
	if pid <= 0 { // which would mean this process
		return Lineage{}, os.ErrProcessDone
	}
	// In this order, so that a process which has just gone does not pass for one with no mark.
	m := markOf(pid)
	session, err := unix.Getsid(pid)
	return Lineage{uint64(m.task()), session}, os.NewSyscallError("getsid", err)
}
