//go:build !linux

package driver

import "errors"

func redirectOutput(string) error { return errors.New("tasks run on Linux only") }
