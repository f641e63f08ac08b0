//go:build !linux

package control

import (
	"errors"
	"net"
)

var errNeedsLinux = errors.New("an engine runs on Linux only")

func peerUID(*net.UnixConn) (int, error) { return 0, errNeedsLinux }

func spareAddress(string) (*net.UnixAddr, int, error) { return nil, 0, errNeedsLinux }
