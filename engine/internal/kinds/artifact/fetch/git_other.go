//go:build !linux

package fetch

import "os/exec"

func isolate(*exec.Cmd) {}
