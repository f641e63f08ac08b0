//go:build !unix

package challenge

import "os/exec"

// cancelAsGroup has no process groups to use on this system.
func cancelAsGroup(*exec.Cmd) {}
