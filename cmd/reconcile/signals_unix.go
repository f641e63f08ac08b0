//go:build unix

package main

import "syscall"

const (
	// stopSignal does what `reconcile stop` does. It lets a service manager tell a stop
	// of the engine from its restart.
	stopSignal = syscall.SIGUSR1

	resizeSignal = syscall.SIGWINCH
)
