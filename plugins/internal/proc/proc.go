// Package proc holds on to Linux processes by something better than a pid, and
// keeps two of them from using one folder.
package proc

import "errors"

// ErrNoProcess says that a process does not exist, or no longer.
var ErrNoProcess = errors.New("no such process")
