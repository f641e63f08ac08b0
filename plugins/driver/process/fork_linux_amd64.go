//go:build !purego

package process

import "syscall"

// rawFork is vfork: the child borrows the parent's memory and stack until it
// execs, which saves copying the page tables.
func rawFork() (pid uintptr, errno syscall.Errno)
