//go:build !linux

package drivertest

import (
	"errors"

	"github.com/reconcile/reconcile/plugins/internal/proc"
)

var errPlatform = errors.New("the conformance suite runs on Linux only")

func openProcess(int) (*proc.Handle, error) { return nil, errPlatform }
func hasExited(*proc.Handle) bool           { return true }
func writeProgram(string, string) error     { return errPlatform }
func makeFIFO(string) error                 { return errPlatform }
func tell(string, string) bool              { return false }
