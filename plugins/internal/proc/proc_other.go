//go:build !linux

package proc

import (
	"context"
	"errors"
	"io"
	"net"
	"syscall"
)

var errPlatform = errors.New("tasks run on Linux only")

// Handle names one process. There are none on this system.
type Handle struct{ PID int }

// Peer fails on this system.
func Peer(*net.UnixConn) (*Handle, error) { return nil, errPlatform }

// Lock fails on this system.
func Lock(context.Context, string) (io.Closer, error) { return nil, errPlatform }

// Close fails on this system.
func (*Handle) Close() error { return errPlatform }

// Signal fails on this system.
func (*Handle) Signal(syscall.Signal) error { return errPlatform }

// Wait fails on this system.
func (*Handle) Wait(context.Context) error { return errPlatform }

// Reap finds no child on this system.
func (*Handle) Reap() (status syscall.WaitStatus, ok bool) { return status, false }
