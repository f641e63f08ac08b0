//go:build !linux

package taskdir

import (
	"errors"
	"io/fs"
	"net"
	"os"
)

func writable() error { return errors.New("task directories can be written on Linux only") }

func ownedBy(fs.FileInfo, Owner) bool { return true }

func ownerOf(fs.FileInfo) Owner { return Engine }

func startWriteback(*os.File) {}

func isGuest(Owner) bool { return false }

func setWriters(*os.File, guests, bool) error { return writable() }

func setReaders(*os.File, fs.FileMode, guests) error { return writable() }

func hasReaders(*os.File, fs.FileMode, guests) (bool, error) { return false, errNoACL }

func permits(*os.File, *rights, fs.FileMode) (bool, error) { return true, nil }

func listenIn(*os.Root, string) (*net.UnixListener, error) { return nil, writable() }

func move(_, _ *os.Root, _ string) error { return writable() }

func isInMemory(string) bool { return false }
