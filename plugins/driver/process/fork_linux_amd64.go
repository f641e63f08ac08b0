//go:build !purego

package process

import "syscall"

// rawFork is vfork with more clone flags: the child borrows the parent's memory and
// stack until it execs, which saves copying the page tables.
func rawFork(flags uintptr) (pid uintptr, errno syscall.Errno)
