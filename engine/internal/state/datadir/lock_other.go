//go:build !linux

package datadir

import (
	"context"
	"errors"
	"os"
)

var errNeedsLinux = errors.New("this command needs Linux; validate, fmt, graph and render work here")

func lock(string) (*os.File, error) { return nil, errNeedsLinux }

// AwaitUnlocked fails here, where no engine runs.
func AwaitUnlocked(context.Context, string) error { return errNeedsLinux }

// Trouble says the same.
func Trouble(string) error { return errNeedsLinux }
