package lineage

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/reconcile/reconcile/plugins/internal/proc"
)

// NewMark returns zero if a hard limit leaves no room for one.
func NewMark() Mark {
	var limit unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_LOCKS, &limit); err != nil || limit.Max != unix.RLIM_INFINITY {
		return 0
	}
	return (markBase + rand.N(markBase)) &^ scriptBits
}

// MarkOf returns zero for a process that has no mark, and with an error for one that it cannot read.
func MarkOf(pid int) (Mark, error) {
	var limit unix.Rlimit
	err := unix.Prlimit(pid, unix.RLIMIT_LOCKS, nil, &limit)
	if errors.Is(err, unix.EPERM) {
		limit.Cur, err = listedLimit(pid)
	}
	if m := Mark(limit.Cur); err == nil && m.Valid() {
		return m, nil
	}
	return 0, err
}

// listedLimit reads the soft RLIMIT_LOCKS of another user's process.
func listedLimit(pid int) (uint64, error) {
	var buf [2048]byte
	limits, err := proc.Read(pid, "limits", buf[:])
	if err != nil {
		return 0, err
	}
	_, rest, _ := bytes.Cut(limits, []byte("Max file locks"))
	soft, _, _ := bytes.Cut(bytes.TrimSpace(rest), []byte(" "))
	if string(soft) == "unlimited" {
		return unix.RLIM_INFINITY, nil
	}
	return strconv.ParseUint(string(soft), 10, 64)
}

// Of returns the lineage of a process. One that has gone or is hidden is an error, and never
// passes for a process of no task.
func Of(pid int) (Lineage, error) {
	if pid <= 0 { // which would mean this process
		return Lineage{}, proc.ErrNoProcess
	}
	m, err := MarkOf(pid)
	if err != nil {
		return Lineage{}, fmt.Errorf("reading the limits of pid %d: %w", pid, err)
	}
	session, err := unix.Getsid(pid)
	return Lineage{m.Task(), session}, os.NewSyscallError("getsid", err)
}
