//go:build !linux

package main

import (
	"errors"
	"net"
)

func dialIn(string, string) (net.Conn, error) {
	return nil, errors.New("network namespaces need Linux")
}
