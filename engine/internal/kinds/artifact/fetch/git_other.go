//go:build !linux

package fetch

import (
	"errors"
	"os"
	"os/exec"
)

func isolate(*exec.Cmd) {}

func inMemory([]byte) (*os.File, error) { return nil, errors.ErrUnsupported }
