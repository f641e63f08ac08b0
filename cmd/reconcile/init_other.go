//go:build !linux

package main

import "errors"

func runAsInit() error { return errors.New("running as PID 1 needs Linux") }
