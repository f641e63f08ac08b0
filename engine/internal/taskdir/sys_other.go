//go:build !linux

package taskdir

import (
	"errors"
	"io/fs"
	"os"
)

func writable() error { return errors.New("task directories can be written on Linux only") }

func ownedBy(fs.FileInfo, Owner) bool { return true }

func startWriteback(*os.File) {}

func isGuest(Owner) bool { return false }

func share(*os.Root, Owner) error { return writable() }
