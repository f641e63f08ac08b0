//go:build !linux

package workload

import (
	"errors"
	"net"
)

func peerOf(*net.UnixConn) (pid, uid int, err error) { return 0, 0, errors.ErrUnsupported }

func checkPeerLives(*net.UnixConn) error { return errors.ErrUnsupported }

func isDrained(*net.UnixConn) (bool, error) { return false, errors.ErrUnsupported }
