//go:build !unix

package main

import "syscall"

// These never arrive.
const (
	stopSignal   = syscall.Signal(-1)
	resizeSignal = syscall.Signal(-2)
)
